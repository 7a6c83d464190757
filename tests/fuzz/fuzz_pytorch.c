/* Both of PyTorch's containers, and the tensors in them. */
#include "formats/tensors/pytorch.h"
#include "support/tensor_sets.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Error err = {0};
    AUTO(Json) *numbers = json_new_object();
    AUTO(TensorSet) *tensors = pytorch_open(scratch_file("input", data, (int64_t)size), numbers, &err);
    check_opened_or_refused(tensors, &err);
    return 0;
}
