/* The plug-in holds its kernels several times over, and the driver picks one set or compiles the PTX. What a kernel can
 * do therefore depends on that choice, not on the GPU: in code for Turing, the tensor-core kernels are empty even on a
 * GPU that has the instructions. Every file is compiled for the same targets, so one kernel answers for all. */
#include "backend/cuda/context.h"

static __global__ void probe()
{
}

cudaError_t find_loaded_architecture(int *compiled_for)
{
    cudaFuncAttributes attributes = {};
    cudaError_t status = cudaFuncGetAttributes(&attributes, reinterpret_cast<const void *>(probe));
    *compiled_for = attributes.ptxVersion;
    return status;
}
