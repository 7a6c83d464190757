#include "support/tensor_sets.h"

#include "base/random.h"

static bool read_pattern(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    (void)self, (void)err;
    random_normals(out, index, first, count, 1);
    return true;
}

TensorSet patterned_tensors(const TensorInfo *infos, int count)
{
    return (TensorSet){.count = count, .infos = infos, .read = read_pattern};
}

float *read_whole_tensor(TensorSet *tensors, int index, int64_t piece)
{
    Error err;
    int64_t elements = tensor_elements(&tensors->infos[index]);
    float *values = NEW_ARRAY(float, elements + 1);
    for (int64_t done = 0; done < elements; done += piece)
        assert_ok(tensors->read(tensors, index, done, min64(piece, elements - done), values + done, &err), err);
    return values;
}

void assert_same_tensors(TensorSet *a, TensorSet *b)
{
    assert_int_equal(a->count, b->count);
    for (int i = 0; i < a->count; i++) {
        assert_string_equal(a->infos[i].name, b->infos[i].name);
        assert_int_equal(a->infos[i].rank, b->infos[i].rank);
        assert_memory_equal(a->infos[i].shape, b->infos[i].shape, a->infos[i].rank * sizeof(int64_t));
        AUTO_FREE float *left = read_whole_tensor(a, i, TENSOR_PIECE);
        AUTO_FREE float *right = read_whole_tensor(b, i, 1001);
        assert_memory_equal(left, right, tensor_elements(&a->infos[i]) * sizeof(float));
    }
}

void check_opened_or_refused(TensorSet *tensors, const Error *err)
{
    assert(tensors || (err->kind == ERROR_INPUT && err->message[0]));
    for (int i = 0; tensors && i < tensors->count; i++)
        free(read_whole_tensor(tensors, i, 7));
}
