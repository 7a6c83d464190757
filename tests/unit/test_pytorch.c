/* PyTorch's files. The two in tests/fuzz/seeds/pytorch were written by torch.save(), from b = arange(24.).reshape(4,
 * 6):
 *
 *     {"whole": b, "transposed": b.t(), "window": b[1:3, 2:5], "half": b[0].half(),
 *      "state": {0: {"step": 300, "rate": 0.5, "moment": Parameter(b[1].bfloat16())}}} */
#include "base/files.h"
#include "formats/tensors/pickle.h"
#include "formats/tensors/pytorch.h"
#include "support/tensor_sets.h"

static const char *const saved_files[] = {"tests/fuzz/seeds/pytorch/zip.bin", "tests/fuzz/seeds/pytorch/old.bin"};

/* Element (i, j) should be first + i * down + j * across. */
static void assert_ramp(TensorSet *tensors, const char *name, int rows, int cols, int first, int down, int across)
{
    int index = tensors_find(tensors, name);
    assert_true(index >= 0);
    assert_int_equal(tensor_elements(&tensors->infos[index]), rows * cols);
    for (int piece = 1; piece <= rows * cols; piece++) {
        AUTO_FREE float *values = read_whole_tensor(tensors, index, piece);
        for (int i = 0; i < rows; i++)
            for (int j = 0; j < cols; j++)
                assert_true(values[i * cols + j] == (float)(first + i * down + j * across));
    }
}

static void views_read_the_same_in_pieces_of_any_length(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(saved_files); i++) {
        Error err;
        AUTO(Json) *numbers = json_new_object();
        AUTO(TensorSet) *tensors = pytorch_open(source_path(saved_files[i]), numbers, &err);
        assert_ok(tensors, err);
        assert_int_equal(tensors->count, 5);
        assert_ramp(tensors, "whole", 4, 6, 0, 6, 1);
        assert_ramp(tensors, "transposed", 6, 4, 0, 1, 6);
        assert_ramp(tensors, "window", 2, 3, 8, 6, 1);
        assert_ramp(tensors, "half", 1, 6, 0, 0, 1);
        assert_ramp(tensors, "state.0.moment", 1, 6, 6, 0, 1);
        AUTO_FREE char *line = json_line(numbers);
        assert_string_equal(line, "{\"state.0.step\": 300, \"state.0.rate\": 0.5}");
    }
}

static void a_file_cut_anywhere_is_refused(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(saved_files); i++) {
        Error err;
        AUTO_FREE Buffer whole = {0};
        assert_ok(read_file(source_path(saved_files[i]), MIB, &whole, &err), err);
        for (int64_t length = whole.count - 1; length >= 4; length -= 7)
            assert_refused(pytorch_open(scratch_file("cut.bin", whole.items, length), NULL, &err), err, "cut short");
    }
}

#define APPEND(buffer, literal) buffer_append(buffer, literal, sizeof(literal) - 1)

/* An old container around `object`, with one storage "0" of four zeros. */
static const char *file_around(const Buffer *object)
{
    AUTO_FREE Buffer file = {0};
    APPEND(&file, "\x80\2\x8a\n\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\3.}.");
    buffer_append(&file, object->items, object->count);
    APPEND(&file, ".]U\0010a.");
    buffer_append(&file, (int64_t[3]){4}, 3 * sizeof(int64_t));
    return scratch_file("made.bin", file.items, file.count);
}

static void assert_object_refused(const Buffer *object, const char *words)
{
    Error err;
    assert_refused(pytorch_open(file_around(object), NULL, &err), err, words);
}

#define ASSERT_LITERAL_REFUSED(literal, words) \
    assert_object_refused(&(Buffer){.items = (literal), .count = sizeof(literal) - 1}, words)

/* {"w": tensor}, where `view` is its offset, shape and strides. */
#define TENSOR(class, key, view) \
    "U\1wctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\n" class "\nU\1" key "U\3cpuK\4NtQ" view "\x89NtRs"
#define FLOATS(view) "}" TENSOR("FloatStorage", "0", view)

static void a_tensor_must_lie_within_its_storage(void **state)
{
    (void)state;
    Error err;
    AUTO_FREE Buffer fits = {0};
    APPEND(&fits, FLOATS("K\1K\2\x85K\2\x85"));
    AUTO(TensorSet) *tensors = pytorch_open(file_around(&fits), NULL, &err);
    assert_ok(tensors, err);

    ASSERT_LITERAL_REFUSED(FLOATS("K\2K\2\x85K\2\x85"), "w does not fit in its storage of 4");
    ASSERT_LITERAL_REFUSED(FLOATS("K\0K\5\x85K\1\x85"), "does not fit");
    ASSERT_LITERAL_REFUSED(FLOATS("J\xff\xff\xff\xffK\1\x85K\1\x85"), "does not fit");
    ASSERT_LITERAL_REFUSED(FLOATS("K\3K\2\x85J\xff\xff\xff\xff\x85"), "does not fit");
    ASSERT_LITERAL_REFUSED(FLOATS("K\0J\0\0\0\x70\x85K\0\x85"), "does not fit");
    ASSERT_LITERAL_REFUSED(FLOATS("K\0K\3\x85\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f\x85"), "does not fit");
    ASSERT_LITERAL_REFUSED(FLOATS("K\0K\2\x85)"), "w is not a plain tensor");
    ASSERT_LITERAL_REFUSED(FLOATS("K\0))") TENSOR("FloatStorage", "0", "K\0))"), "two tensors named w");
    ASSERT_LITERAL_REFUSED("}" TENSOR("FloatStorage", "1", "K\0))"), "a storage that no tensor uses");
    ASSERT_LITERAL_REFUSED("}" TENSOR("CharStorage", "0", "K\0))"), "w is in a torch.CharStorage");
}

static void code_is_refused_by_name(void **state)
{
    (void)state;
    ASSERT_LITERAL_REFUSED("cos\nsystem\nU\4true\x85R", "asks for os.system");
    ASSERT_LITERAL_REFUSED("\x8c\10builtins\x8c\4eval\x93", "asks for builtins.eval");
    ASSERT_LITERAL_REFUSED("ctorch.storage\n_load_from_bytes\n", "asks for torch.storage._load_from_bytes");
    ASSERT_LITERAL_REFUSED("(ios\nsystem\n", "opcode 0x69");
    ASSERT_LITERAL_REFUSED("ctorch\nFloatStorage\n)R", "not a plain tensor");
}

static void another_kind_of_file_is_not_read_as_a_pickle(void **state)
{
    (void)state;
    Error err;
    assert_refused(pytorch_open(scratch_text("notes.txt", "The weights."), NULL, &err), err, "not a file that torch");
}

static void a_pickle_that_breaks_its_machine_is_refused(void **state)
{
    (void)state;
    ASSERT_LITERAL_REFUSED("t", "broken");
    ASSERT_LITERAL_REFUSED("N(\x85", "broken");
    ASSERT_LITERAL_REFUSED("}(Nu", "broken");
    ASSERT_LITERAL_REFUSED("h\1", "broken");
    ASSERT_LITERAL_REFUSED("Nr\xff\xff\xff\x7f", "broken");
}

static void limits_stop_a_pickle_that_never_ends(void **state)
{
    (void)state;
    ASSERT_LITERAL_REFUSED("]q\0h\0a", "nested more than 16");
    ASSERT_LITERAL_REFUSED("X\xff\xff\xff\x7f", "larger than 16");

    AUTO_FREE Buffer shared = {0};
    APPEND(&shared, "Nq\0");
    for (int level = 0; level < 12; level++)
        APPEND(&shared, "(h\0h\0h\0h\0h\0h\0h\0h\0tq\0\x86");
    assert_object_refused(&shared, "unfolds to more than");

    AUTO_FREE Buffer marks = {0};
    for (int i = 0; i <= PICKLE_MAX_VALUES; i++)
        APPEND(&marks, "(");
    assert_object_refused(&marks, "holds more than");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(views_read_the_same_in_pieces_of_any_length),
        cmocka_unit_test(a_file_cut_anywhere_is_refused),
        cmocka_unit_test(a_tensor_must_lie_within_its_storage),
        cmocka_unit_test(code_is_refused_by_name),
        cmocka_unit_test(another_kind_of_file_is_not_read_as_a_pickle),
        cmocka_unit_test(a_pickle_that_breaks_its_machine_is_refused),
        cmocka_unit_test(limits_stop_a_pickle_that_never_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
