/* The safetensors container and its shards. tests/python/test_convert.py compares them with PyTorch's. */
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/floats.h"
#include "base/words.h"
#include "formats/tensors/safetensors.h"
#include "store/checkpoint/tensor_files.h"
#include "support/tensor_sets.h"

enum { EXAMPLES = 5 };
static const TensorInfo *const examples = (const TensorInfo[EXAMPLES]){
    {.name = "matrix", .rank = 2, .shape = {3, 5}},
    {.name = "longer than a piece", .rank = 1, .shape = {TENSOR_PIECE + 3}},
    {.name = "\"é\"", .rank = 3, .shape = {2, 1, 7}},
    {.name = "empty", .rank = 2, .shape = {0, 4}},
    {.name = "scalar"},
};

static const char *written(const char *name, TensorSet *tensors, DType type, int64_t shard_bytes)
{
    Error err;
    const char *folder = scratch_path("%s", name);
    AUTO(Staging) *staging = staging_begin(disk_system(), folder, &err);
    assert_ok(staging && tensor_files_write_shards(staging, "model", tensors, type, shard_bytes, &err), err);
    assert_ok(staging_publish(staging, &err), err);
    return folder;
}

static void assert_round_trip(const char *name, int count, int64_t shard_bytes, const char *expected_file)
{
    Error err;
    TensorSet tensors = patterned_tensors(examples, count);
    const char *folder = written(name, &tensors, TYPE_F32, shard_bytes);
    assert_true(folder_has(folder, expected_file));
    AUTO(TensorSet) *back = tensor_files_open(folder, "model", &err);
    assert_ok(back, err);
    assert_same_tensors(&tensors, back);
}

static void tensors_come_back_as_written(void **state)
{
    (void)state;
    assert_round_trip("whole", EXAMPLES, GIB, "model.safetensors");
    assert_round_trip("sharded", EXAMPLES, 100, "model-00003-of-00003.safetensors");
    assert_round_trip("one too large", 1, 1, "model.safetensors");
    assert_round_trip("none", 0, GIB, "model.safetensors");
}

static void bf16_rounds_to_nearest_even(void **state)
{
    (void)state;
    assert_int_equal(bf16_of_float(1 + 0x1p-8F), 0x3f80);
    assert_int_equal(bf16_of_float(1 + 0x3p-8F), 0x3f82);
    assert_int_equal(bf16_of_float(nextafterf(1 + 0x1p-8F, 2)), 0x3f81);
    assert_int_equal(bf16_of_float(-0x1.fffffep127F), 0xff80);
    assert_true(isnan(float_of_bf16(bf16_of_float(float_of_bits(0x7f800001)))));
    assert_true(isnan(float_of_bf16(bf16_of_float(float_of_bits(0xffffffff)))));
}

static void every_f16_widens_exactly(void **state)
{
    (void)state;
    for (int half = 0; half < 1 << 16; half++) {
        int exponent = half >> 10 & 31, fraction = half & 1023;
        float size = exponent == 31 ? INFINITY : ldexpf(exponent ? 1024 + fraction : 2 * fraction, exponent - 25);
        if (exponent == 31 && fraction)
            assert_true(isnan(float_of_f16(half)));
        else
            assert_int_equal(bits_of_float(float_of_f16(half)), bits_of_float(half >> 15 ? -size : size));
    }
}

/* Single quotes in `header` stand for double ones. */
static const char *file_of(const char *name, const char *header, int64_t data_bytes)
{
    int64_t length = (int64_t)strlen(header);
    AUTO_FREE char *bytes = allocate(8 + length + data_bytes, 1);
    memcpy(bytes, &length, 8);
    for (int64_t i = 0; i < length; i++)
        bytes[8 + i] = header[i] == '\'' ? '"' : header[i];
    return scratch_file(name, bytes, 8 + length + data_bytes);
}

#define ENTRY(name, type, shape, offsets) "'" name "':{'dtype':'" type "','shape':" shape ",'data_offsets':" offsets "}"

static void a_header_that_lies_is_refused(void **state)
{
    (void)state;
    static const struct {
        const char *header;
        int64_t data_bytes;
        const char *words;
    } cases[] = {
        {"{" ENTRY("a", "F32", "[2,2]", "[0,16]") "}", 15, "tensor a: it ends at byte 16"},
        {"{" ENTRY("a", "F32", "[2,3]", "[0,16]") "}", 16, "needs 24 bytes"},
        {"{" ENTRY("a", "F16", "[2,2]", "[0,16]") "}", 16, "needs 8 bytes"},
        {"{" ENTRY("a", "F32", "[2,2]", "[16,0]") "}", 16, "[begin, end]"},
        {"{" ENTRY("a", "F32", "[2,2]", "[-16,0]") "}", 16, "[begin, end]"},
        {"{" ENTRY("a", "F32", "[0]", "[99999999999999999999,99999999999999999999]") "}", 0, "it ends at byte"},
        {"{" ENTRY("a", "F32", "[-2,-2]", "[0,16]") "}", 16, "impossible"},
        {"{" ENTRY("a", "F32", "[2.0,2]", "[0,16]") "}", 16, "impossible"},
        {"{" ENTRY("a", "F32", "[4611686018427387905,4]", "[0,16]") "}", 16, "impossible"},
        {"{" ENTRY("a", "F32", "[1,1,1,1,1,1,1,1,1]", "[0,4]") "}", 4, "at most 8"},
        {"{" ENTRY("a", "I8", "[4]", "[0,4]") "}", 4, "its type is I8"},
        {"{" ENTRY("a", "F32", "[2]", "[0,8]") "," ENTRY("b", "F32", "[2]", "[4,12]") "}", 12, "a and b overlap"},
        {"{" ENTRY("a", "F32", "[2]", "[0,8]") "," ENTRY("a", "F32", "[2]", "[8,16]") "}", 16, "byte 0 of the data"},
        {"{" ENTRY("a", "F32", "[2]", "[0,8]") "}", 9, "byte 8 of the data"},
        {"{'a':1}", 0, "no dtype"},
        {"[]", 0, "JSON object"},
        {"{'a':", 0, "broken JSON"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Error err;
        const char *path = file_of("lie.safetensors", cases[i].header, cases[i].data_bytes);
        assert_refused(safetensors_open(path, &err), err, cases[i].words);
        assert_contains(err.message, path);
    }
}

static void what_is_no_weights_file_is_refused(void **state)
{
    (void)state;
    Error err;
    assert_refused(tensor_file_open(scratch_text("a.safetensors", ""), &err), err, "cut short");
    assert_refused(tensor_file_open(scratch_text("a.safetensors", "<!DOCTYPE html>"), &err), err, "not a safetensors");
    const char *pointer = scratch_text("a.safetensors", "version https://git-lfs.github.com/spec/v1\nsize 5\n");
    assert_refused(tensor_file_open(pointer, &err), err, "git lfs pull");
    const char *pipe = scratch_path("pipe.safetensors");
    assert_int_equal(mkfifo(pipe, 0600), 0);
    assert_refused(tensor_file_open(pipe, &err), err, "not a plain file");
    const char *huge = scratch_file("huge.safetensors", &(int64_t){17 * MIB}, 8);
    assert_int_equal(truncate(huge, 18 * MIB), 0);
    assert_refused(tensor_file_open(huge, &err), err, "limit");
}

static void an_index_must_agree_with_its_shards(void **state)
{
    (void)state;
    file_of("outside.safetensors", "{" ENTRY("a", "F32", "[1]", "[0,4]") "}", 4);
    file_of("indexed/1.safetensors", "{" ENTRY("a", "F32", "[1]", "[0,4]") "}", 4);
    file_of("indexed/2.safetensors", "{" ENTRY("a", "F32", "[1]", "[0,4]") "," ENTRY("b", "F32", "[0]", "[4,4]") "}",
            4);
    AUTO_FREE char *absolute = string_format("{\"a\": \"%s\"}", scratch_path("outside.safetensors"));
    const char *cases[][2] = {
        {"{\"a\": \"../outside.safetensors\"}", "not a file of its own folder"},
        {absolute, "not a file of its own folder"},
        {"{\"a\": 1}", "not a file of its own folder"},
        {"{\"a\": \"3.safetensors\"}", "3.safetensors: No such file"},
        {"{\"a\": \"1.safetensors\", \"b\": \"1.safetensors\"}", "tensor b in 1.safetensors, which does not hold it"},
        {"{\"a\": \"1.safetensors\", \"b\": \"2.safetensors\"}", "holds the tensor a, which"},
        {"[]", "no weight_map"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Error err;
        AUTO_FREE char *index = string_format("{\"weight_map\": %s}", cases[i][0]);
        scratch_text("indexed/model.safetensors.index.json", index);
        assert_refused(tensor_files_open(scratch_path("indexed"), "model", &err), err, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tensors_come_back_as_written),       cmocka_unit_test(bf16_rounds_to_nearest_even),
        cmocka_unit_test(every_f16_widens_exactly),           cmocka_unit_test(a_header_that_lies_is_refused),
        cmocka_unit_test(what_is_no_weights_file_is_refused), cmocka_unit_test(an_index_must_agree_with_its_shards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
