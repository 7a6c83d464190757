#include "store/model/generation_config.h"

#include "base/files.h"
#include "base/words.h"
#include "models/config.h"
#include "store/checkpoint/tensor_files.h"

enum { MAX_BYTES = 16 * MIB };

static const char EOS_KEY[] = "eos_token_id", BOS_KEY[] = "bos_token_id";

static const char *const SPECIAL_IDS[] = {BOS_KEY, START_KEY, EOS_KEY, "pad_token_id", NULL};

/* The decoding keys that config.json used to hold, with transformers' defaults. */
static const char OLD_KEYS[] =
    "{\"max_length\": 20, \"min_length\": 0, \"do_sample\": false, \"early_stopping\": false, \"num_beams\": 1,"
    "\"temperature\": 1, \"top_k\": 50, \"top_p\": 1, \"typical_p\": 1, \"repetition_penalty\": 1,"
    "\"length_penalty\": 1, \"no_repeat_ngram_size\": 0, \"encoder_no_repeat_ngram_size\": 0,"
    "\"encoder_repetition_penalty\": 1, \"num_return_sequences\": 1, \"num_beam_groups\": 1, \"diversity_penalty\": 0,"
    "\"epsilon_cutoff\": 0, \"eta_cutoff\": 0, \"remove_invalid_values\": false, \"bad_words_ids\": null,"
    "\"forced_bos_token_id\": null, \"forced_eos_token_id\": null, \"exponential_decay_length_penalty\": null,"
    "\"suppress_tokens\": null, \"begin_suppress_tokens\": null}";

static bool read_eos(const Json *file, const char *path, Json *config, Error *err)
{
    if (!json_get(file, EOS_KEY) || json_same(json_get(file, EOS_KEY), json_get(config, EOS_KEY)))
        return true;
    ConfigReader reader = {file, .err = err};
    AUTO_FREE Ids ends = {0};
    config_ids(&reader, EOS_KEY, (int)min64(max64(json_as_integer(json_get(config, "vocab_size"), 1), 1), INT32_MAX),
               &ends);
    if (reader.failed)
        return error_in(err, "%s", path);
    json_set(config, EOS_KEY, json_clone(json_get(file, EOS_KEY)));
    return true;
}

/* The token from which transformers' decoders start. */
static const Json *start_of(const Json *generation)
{
    return json_get(generation, json_get(generation, START_KEY) ? START_KEY : BOS_KEY);
}

void generation_config_read_ids(const char *folder, const Json *stored, Json *config, Reporter *reporter)
{
    AUTO_FREE char *path = path_join(folder, GENERATION_CONFIG);
    Error err;
    AUTO(Json) *file = path_exists(path) ? json_read_object(path, MAX_BYTES, &err) : json_new_object();
    if (!file || !read_eos(file, path, config, &err))
        report_warning(reporter, "%s; the config's own %s is used", err.message, EOS_KEY);
    const Json *start = start_of(start_of(file) ? file : stored);
    if (start && json_has(config, START_KEY) && !json_get(stored, START_KEY))
        json_set(config, START_KEY, json_clone(start));
}

void generation_config_fit_ids(Json *generation, Model *model, const Json *overwrite)
{
    for (const char *const *key = SPECIAL_IDS; *key; key++) {
        const Json *id = json_get(generation, *key);
        if (!id || json_has(overwrite, *key) || json_same(id, json_get(model->config, *key)))
            json_remove(generation, *key);
    }
    int64_t start = json_as_integer(json_get(generation, json_has(model->config, START_KEY) ? START_KEY : BOS_KEY), -1);
    if (start >= 0 && start < model->vocabulary)
        model->generation_start = (int32_t)start;
}

bool generation_config_matters(const char *key, const Json *value)
{
    static const char *const neutral[] = {"_",       "pawl_",    "use_cache",  "cache_",         "output_",
                                          "return_", "compile_", "assistant_", "num_assistant_", "target_lookbehind",
                                          NULL};
    if (matches_any(starts_with, key, neutral) || matches_any(equal, key, SPECIAL_IDS))
        return false;
    AUTO(Json) *defaults = json_literal(OLD_KEYS);
    const Json *usual = json_get(defaults, key);
    if (json_is_number(value) && json_is_number(usual))
        return json_as_real(value, 0) != json_as_real(usual, 0);
    return value && json_as_bool(value, true); /* every flag is off by default */
}

Json *generation_config_read(const char *folder, const Json *config)
{
    AUTO_FREE char *path = folder ? path_join(folder, GENERATION_CONFIG) : NULL;
    Json *generation = path ? json_read_object(path, MAX_BYTES, &(Error){0}) : NULL;
    if (generation) {
        if (json_has(config, START_KEY))
            json_set(generation, START_KEY, json_clone(start_of(generation)));
        json_remove_all(generation, LIST_OF(EOS_KEY, "transformers_version", "_from_model_config"));
        return generation;
    }
    /* Old configs list every default, and their max_length of 20 was nobody's choice. */
    generation = json_new_object();
    AUTO(Json) *keys = json_literal(OLD_KEYS);
    for (JsonMember m = json_first(keys); m.key; m = json_next(m))
        if (generation_config_matters(m.key, json_get(config, m.key)))
            json_set(generation, m.key, json_clone(json_get(config, m.key)));
    return generation;
}

/* The keys are sorted, so that the bytes do not depend on whether a run was resumed. */
bool generation_config_write(Staging *staging, const Json *config, const Json *generation, Error *err)
{
    AUTO(Json) *file = json_new_object();
    for (const char *const *key = SPECIAL_IDS; *key; key++)
        if (json_get(config, *key))
            json_set(file, *key, json_clone(json_get(config, *key)));
    AUTO_FREE const char **keys = NEW_ARRAY(const char *, json_length(generation) + 1);
    int64_t count = 0;
    for (JsonMember m = json_first(generation); m.key; m = json_next(m))
        keys[count++] = m.key;
    qsort(keys, count, sizeof *keys, compare_strings);
    for (int64_t i = 0; i < count; i++)
        json_set(file, keys[i], json_clone(json_get(generation, keys[i])));
    return add_json_file(staging, GENERATION_CONFIG, file, err);
}

void generation_config_forget_ids(Json *generation)
{
    json_remove_all(generation, SPECIAL_IDS);
    json_remove_all(generation,
                    LIST_OF("bad_words_ids", "force_words_ids", "forced_bos_token_id", "forced_eos_token_id",
                            "sequence_bias", "suppress_tokens", "begin_suppress_tokens"));
}
