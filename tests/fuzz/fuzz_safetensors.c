#include "formats/tensors/safetensors.h"
#include "support/tensor_sets.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Error err = {0};
    AUTO(TensorSet) *tensors = safetensors_open(scratch_file("input", data, (int64_t)size), &err);
    check_opened_or_refused(tensors, &err);
    return 0;
}
