#include "formats/tensors.h"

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
