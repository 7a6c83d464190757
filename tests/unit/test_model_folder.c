/* Opening models that have no weights, and reading back our own folders. Folders that others wrote are the subject of
 * tests/python/test_convert.py. */
#include "base/words.h"
#include "store/model/folder.h"
#include "support/tensor_sets.h"

static Json *parsed(const char *text)
{
    Error err;
    Json *json;
    assert_ok(json_parse(text, (int64_t)strlen(text), &json, NULL, &err), err);
    return json;
}

static StoredModel *opened(ModelRequest request)
{
    Error err;
    StoredModel *stored = stored_model_open(&request, NULL, &err);
    assert_ok(stored, err);
    return stored;
}

static bool says(const StoredModel *stored, const char *key)
{
    assert_int_equal(json_kind(json_get(stored->model->config, key)), JSON_BOOL);
    return json_as_bool(json_get(stored->model->config, key), false);
}

/* 3 special ids, 256 bytes and 10 sentinels. */
static const char *byte_tokenizer(void)
{
    scratch_text("bytes/tokenizer_config.json", "{\"tokenizer_class\": \"ByT5Tokenizer\", \"extra_ids\": 10}");
    return scratch_path("bytes");
}

static void a_tokenizer_sizes_a_preset_but_not_a_stored_config(void **state)
{
    (void)state;
    AUTO(StoredModel) *preset = opened((ModelRequest){.name = "t5-tiny", .tokenizer = byte_tokenizer()});
    assert_null(preset->weights);
    assert_null(preset->folder);
    assert_int_equal(preset->model->vocabulary, 384);

    AUTO(Json) *overwrite = parsed("{\"vocab_size\": 300}");
    AUTO(StoredModel) *typed =
        opened((ModelRequest){.name = "t5-tiny", .tokenizer = byte_tokenizer(), .overwrite = overwrite});
    assert_int_equal(typed->model->vocabulary, 300);

    const char *config =
        scratch_text("own/config.json", "{\"model_type\": \"t5\", \"vocab_size\": 1000, \"eos_token_id\": 2}");
    AUTO(StoredModel) *own = opened((ModelRequest){.name = config, .tokenizer = byte_tokenizer()});
    assert_int_equal(own->model->vocabulary, 1000);
    assert_int_equal(own->model->ends.items[0], 1);
}

static void an_adopted_tokenizer_sizes_the_embedding(void **state)
{
    (void)state;
    Error err;
    ModelRequest request = {.name = "t5-tiny"};
    AUTO(StoredModel) *stored = opened(request);
    assert_ok(stored_model_adopt(stored, &request, tokenizer_load(byte_tokenizer(), &err), &err), err);
    assert_int_equal(stored->model->vocabulary, 384);

    AUTO(Json) *overwrite = parsed("{\"vocab_size\": 200}");
    request.overwrite = overwrite;
    AUTO(StoredModel) *small = opened(request);
    assert_refused(stored_model_adopt(small, &request, tokenizer_load(byte_tokenizer(), &err), &err), err,
                   "269 ids, but vocab_size is only 200");
}

static void a_config_alone_tells_the_head_and_its_scale(void **state)
{
    (void)state;
    static const struct {
        const char *keys;
        bool tied, scaled;
    } cases[] = {
        {"\"t5\"", true, true},
        {"\"t5\", \"tie_word_embeddings\": false", false, false},
        {"\"t5\", \"scale_decoder_outputs\": false", true, false},
        {"\"t5\", \"scale_decoder_outputs\": false, \"transformers_version\": \"5.17.0\"", false, false},
        {"\"mt5\"", false, false},
        {"\"mt5\", \"tie_word_embeddings\": true, \"transformers_version\": \"5.17.0\"", false, false},
        {"\"mt5\", \"tie_word_embeddings\": true, \"transformers_version\": \"4.57.6\"", true, true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_FREE char *text = string_format("{\"model_type\": %s}", cases[i].keys);
        scratch_text("alone/config.json", text);
        AUTO(StoredModel) *stored = opened((ModelRequest){.name = scratch_path("alone"), .without_weights = true});
        assert_int_equal(says(stored, "tie_word_embeddings"), cases[i].tied);
        assert_int_equal(says(stored, "scale_decoder_outputs"), cases[i].scaled);
    }
}

static void a_folder_without_weights_says_so(void **state)
{
    (void)state;
    Error err;
    Transcript transcript = transcript_new();
    scratch_text("flax/config.json", "{\"model_type\": \"t5\"}");
    scratch_text("flax/flax_model.msgpack", "");
    AUTO(StoredModel) *stored =
        stored_model_open(&(ModelRequest){.name = scratch_path("flax")}, &transcript.reporter, &err);
    assert_ok(stored, err);
    assert_null(stored->weights);
    assert_contains(transcript.text, "holds no weights");
    ModelRequest request = {.name = "t5-tiny", .checkpoint_path = scratch_path("flax")};
    assert_refused(stored_model_open(&request, NULL, &err), err, "holds no weights");
}

static void every_kind_of_head_comes_back_as_written(void **state)
{
    (void)state;
    for (int kind = 0; kind < 8; kind++) {
        Error err;
        AUTO(Json) *overwrite = parsed("{\"vocab_size\": 300, \"d_model\": 7, \"d_ff\": 5, \"d_kv\": 2}");
        json_set(overwrite, "tie_word_embeddings", json_new_bool(kind & 1));
        json_set(overwrite, "scale_decoder_outputs", json_new_bool(kind & 2));
        json_set(overwrite, "model_type", json_new_string(kind & 4 ? "mt5" : "t5"));
        AUTO(StoredModel) *made =
            opened((ModelRequest){.name = "t5-tiny", .tokenizer = byte_tokenizer(), .overwrite = overwrite});
        AUTO(TensorSet) *weights = model_initial_weights(made->model, 1);
        const char *folder = scratch_path("head-%d", kind);
        AUTO(Staging) *staging = staging_begin(disk_system(), folder, &err);
        assert_ok(staging && model_folder_write(staging, made->model, made->tokenizer, NULL, weights, TYPE_F32, &err),
                  err);
        assert_ok(staging_publish(staging, &err), err);

        for (int without_weights = 0; without_weights < 2; without_weights++) {
            AUTO(StoredModel) *back = opened((ModelRequest){.name = folder, .without_weights = without_weights});
            assert_non_null(back->tokenizer);
            AUTO_FREE char *before = json_line(made->model->config);
            AUTO_FREE char *after = json_line(back->model->config);
            assert_string_equal(before, after);
            if (!without_weights)
                assert_same_tensors(weights, back->weights);
        }
    }
}

static void names_are_told_apart_without_a_server(void **state)
{
    (void)state;
    assert_int_equal(model_source("t5-v1_1-base"), SOURCE_PRESET);
    assert_int_equal(model_source("google/t5-v1_1-base"), SOURCE_HUB);
    assert_int_equal(model_source("t5-small"), SOURCE_HUB);
    assert_int_equal(model_source("t5-v1.1-base"), SOURCE_FOLDER);
    assert_int_equal(model_source("t5-v1.1-base@main"), SOURCE_HUB);
    assert_int_equal(model_source(scratch_path("gone")), SOURCE_FOLDER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tokenizer_sizes_a_preset_but_not_a_stored_config),
        cmocka_unit_test(an_adopted_tokenizer_sizes_the_embedding),
        cmocka_unit_test(a_config_alone_tells_the_head_and_its_scale),
        cmocka_unit_test(a_folder_without_weights_says_so),
        cmocka_unit_test(every_kind_of_head_comes_back_as_written),
        cmocka_unit_test(names_are_told_apart_without_a_server),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
