#include "formats/tensors/tensors.h"

#include <stdio.h>

#include "base/checksum.h"
#include "base/words.h"

int64_t tensor_elements(const TensorInfo *info)
{
    int64_t elements = 1;
    for (int axis = 0; axis < info->rank; axis++)
        elements *= info->shape[axis];
    return elements;
}

int tensors_find(const TensorSet *tensors, const char *name)
{
    for (int i = 0; i < tensors->count; i++)
        if (equal(tensors->infos[i].name, name))
            return i;
    return -1;
}

bool tensor_shapes_equal(const TensorInfo *a, const TensorInfo *b)
{
    return a->rank == b->rank && memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0;
}

ShapeText shape_text(const TensorInfo *info)
{
    ShapeText shape = {"["};
    char *end = shape.text + 1;
    for (int axis = 0; axis < info->rank; axis++)
        end += sprintf(end, "%s%" PRId64, axis ? ", " : "", info->shape[axis]);
    *end = ']';
    return shape;
}

static bool checksum_tensor(TensorSet *tensors, int index, int64_t elements, uint64_t *value, Error *err)
{
    AUTO(Checksum) *checksum = checksum_new();
    AUTO_FREE float *piece = NEW_ARRAY(float, TENSOR_PIECE);
    for (int64_t done = 0; done < elements; done += TENSOR_PIECE) {
        int64_t count = min64(TENSOR_PIECE, elements - done);
        if (!tensors->read(tensors, index, done, count, piece, err))
            return false;
        checksum_add(checksum, piece, count * (int64_t)sizeof *piece);
    }
    *value = checksum_value(checksum);
    return true;
}

/* By checksums, since a set may hold only one tensor at a time. */
static bool compare_start(TensorSet *tensors, int a, int b, int64_t elements, bool *same, Error *err)
{
    uint64_t of_a, of_b;
    if (!checksum_tensor(tensors, a, elements, &of_a, err) || !checksum_tensor(tensors, b, elements, &of_b, err))
        return false;
    *same = of_a == of_b;
    return true;
}

bool tensors_compare(TensorSet *tensors, int a, int b, bool *same, Error *err)
{
    int64_t elements = tensor_elements(&tensors->infos[a]);
    *same = tensor_shapes_equal(&tensors->infos[a], &tensors->infos[b]);
    if (*same && !compare_start(tensors, a, b, min64(elements, TENSOR_PIECE), same, err))
        return false;
    return !*same || compare_start(tensors, a, b, elements, same, err);
}
