/* mesh-transformer-jax's containers. test_mesh_transformer_jax.py checks what they mean. */
#include "base/files.h"
#include "base/words.h"
#include "compat/mtj/mtj.h"
#include "formats/records/records.h"
#include "formats/tensors/npz.h"
#include "formats/tfrecord.h"
#include "models/model.h"
#include "support/record_checks.h"
#include "support/tensor_sets.h"

static const char CONFIG[] = "{\"layers\": 2, \"d_model\": 24, \"n_heads\": 4, \"n_vocab\": 44, \"seq\": 8,"
                             " \"pe\": \"rotary\", \"norm\": \"layernorm\"}";

static Model *small_model(void)
{
    Error err;
    AUTO(Json) *theirs = NULL;
    assert_ok(json_parse(CONFIG, sizeof CONFIG - 1, &theirs, NULL, &err), err);
    AUTO(Json) *config = mtj_model_config(theirs, "config", &err);
    Model *model = config ? model_new(config, HEAD_INIT_SCALED, "config", &err) : NULL;
    assert_ok(model, err);
    return model;
}

static void write_shards(const char *folder, const Model *model, TensorSet *weights, int shards, DType type)
{
    Error err;
    AUTO(Staging) *staging = staging_begin(disk_system(), folder, &err);
    assert_ok(staging && mtj_write(staging, model->config, weights, shards, type, &err) &&
                  staging_publish(staging, &err),
              err);
}

static void split_tensors_merge_the_same_in_pieces_of_any_length(void **state)
{
    (void)state;
    Error err;
    AUTO(Model) *model = small_model();
    AUTO(TensorSet) *initial = model_initial_weights(model, 1);
    TensorSet weights = patterned_tensors(initial->infos, initial->count);
    write_shards(scratch_path("four"), model, &weights, 4, TYPE_F32);
    AUTO(TensorSet) *merged = mtj_weights_open(scratch_path("four"), &err);
    assert_ok(merged, err);
    assert_int_equal(merged->count, weights.count);
    for (int i = 0; i < merged->count; i++) {
        AUTO_FREE float *wanted =
            read_whole_tensor(&weights, tensors_find(&weights, merged->infos[i].name), TENSOR_PIECE);
        for (int64_t piece = 1; piece < 3000; piece = 5 * piece + 2) {
            AUTO_FREE float *found = read_whole_tensor(merged, i, piece);
            assert_memory_equal(found, wanted, tensor_elements(&merged->infos[i]) * sizeof(float));
        }
    }
}

/* Inference narrows a tensor to its stored type, which a sum does not fit in. */
static void only_sums_leave_bf16(void **state)
{
    (void)state;
    Error err;
    AUTO(Model) *model = small_model();
    AUTO(TensorSet) *weights = model_initial_weights(model, 1);
    write_shards(scratch_path("narrow"), model, weights, 2, TYPE_BF16);
    AUTO(TensorSet) *merged = mtj_weights_open(scratch_path("narrow"), &err);
    assert_ok(merged, err);
    for (const TensorInfo *info = merged->infos; info < merged->infos + merged->count; info++)
        assert_int_equal(info->stored_type, ends_with(info->name, "wte.weight") || ends_with(info->name, "fc_out.bias")
                                                ? TYPE_F32
                                                : TYPE_BF16);
}

static void an_unpublished_checkpoint_leaves_nothing(void **state)
{
    (void)state;
    Error err;
    AUTO(Model) *model = small_model();
    AUTO(TensorSet) *weights = model_initial_weights(model, 1);
    Staging *staging = staging_begin(disk_system(), scratch_path("dropped/step_0"), &err);
    assert_ok(staging && mtj_write(staging, model->config, weights, 1, TYPE_F32, &err), err);
    staging_close(staging);
    assert_false(staging_has_leftovers(scratch_path("dropped")));
}

static bool fill_up(void *room, const void *bytes, int64_t count, Error *err)
{
    (void)bytes;
    return (*(int64_t *)room -= count) >= 0 || failure(err, "the disk is full");
}

static void a_failed_write_gives_its_cause(void **state)
{
    (void)state;
    TensorInfo info = {.rank = 1, .shape = {20}};
    for (int64_t size = 0; size < 250; size += 10) {
        Error err;
        int64_t room = size;
        AUTO(ZipWriter) *zip = zip_writer_new((ByteSink){fill_up, &room});
        assert_false(npz_write(zip, 0, &info, (float[20]){0}, &err) && zip_finish(zip, &err));
        assert_string_equal(err.message, "the disk is full");
    }
}

static Buffer seed(const char *name)
{
    Error err;
    Buffer contents = {0};
    assert_ok(read_file(source_path(name), MIB, &contents, &err), err);
    return contents;
}

static void an_npz_cut_anywhere_is_refused(void **state)
{
    (void)state;
    Error err;
    AUTO_FREE Buffer whole = seed("tests/fuzz/seeds/npz/three.npz");
    AUTO_FREE NpzArrays arrays = {0};
    for (int64_t length = 0; length < whole.count; length++)
        assert_refused(npz_list(scratch_file("cut.npz", whole.items, length), &arrays, &err), err, "cut.npz");
    assert_ok(npz_list(scratch_file("whole.npz", whole.items, whole.count), &arrays, &err), err);
    assert_int_equal(arrays.count, 3);
}

/* The vectors of RFC 3720, appendix B.4, and the usual check value. */
static void the_checksum_is_crc32c(void **state)
{
    (void)state;
    uint8_t zeros[32] = {0}, rising[32];
    for (int i = 0; i < 32; i++)
        rising[i] = i;
    const struct {
        const void *bytes;
        int64_t count;
        uint32_t crc;
    } cases[] = {{zeros, 32, 0x8a9136aa}, {rising, 32, 0x46dd794e}, {"123456789", 9, 0xe3069283}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint32_t rotated = tfrecord_checksum(cases[i].bytes, cases[i].count) - 0xa282ead8;
        assert_int_equal(rotated << 15 | rotated >> 17, cases[i].crc);
    }
}

static bool reads_without_fault(const char *path, const RecordOptions *options)
{
    Error err;
    AUTO(RecordReader) *reader = records_open(path, options, &err);
    Record record;
    RecordStatus status = reader ? RECORD_OK : RECORD_BROKEN;
    while (status == RECORD_OK)
        status = records_next(reader, &record, &err);
    return status == RECORD_END;
}

static void any_changed_byte_of_tfrecords_is_noticed(void **state)
{
    (void)state;
    AUTO_FREE Buffer five = seed("tests/fuzz/seeds/tfrecords/five");
    RecordOptions options = {.gives_ids = true};
    const char *path = scratch_file("five", five.items, five.count);
    for (options.whole_batches = 6; options.whole_batches > 1; options.whole_batches--)
        assert_int_equal(check_records(path, &options, 1), 5 / options.whole_batches * options.whole_batches);
    options.whole_batches = 3;
    assert_true(reads_without_fault(path, &options));
    for (int64_t i = 0; i < five.count; i++) {
        five.items[i] ^= 4;
        path = scratch_file("changed.tfrecords", five.items, five.count);
        assert_false(reads_without_fault(path, &options));
        check_records(path, &options, 1);
        five.items[i] ^= 4;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(split_tensors_merge_the_same_in_pieces_of_any_length),
        cmocka_unit_test(only_sums_leave_bf16),
        cmocka_unit_test(an_unpublished_checkpoint_leaves_nothing),
        cmocka_unit_test(a_failed_write_gives_its_cause),
        cmocka_unit_test(an_npz_cut_anywhere_is_refused),
        cmocka_unit_test(the_checksum_is_crc32c),
        cmocka_unit_test(any_changed_byte_of_tfrecords_is_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
