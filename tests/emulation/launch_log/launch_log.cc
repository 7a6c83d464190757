/* Makes pawl, linked with the plug-in as nvcc built it, print each launch as a line of JSON instead of running it. So a
 * step of any size takes a moment, and its kernels have the names and arguments that they have on a GPU. Copies are
 * still made. The linker sends calls of NAME to __wrap_NAME, and the rest of CUDA is the emulation's. */
#include <algorithm>
#include <cstdio>
#include <cublasLt.h>

#include "emulation/emulation.h"

extern "C" {
#include "backend/gpu.h"
extern const GpuPlugIn pawl_gpu_plug_in;
}

namespace
{

/* nvcc's constructors fill it, before or after this file's would run. */
std::map<const void *, std::string> &kernel_names()
{
    static std::map<const void *, std::string> names;
    return names;
}

/* When its turn comes, so that a replayed graph prints too. */
cudaError_t log_launch(cudaStream_t stream, std::string line)
{
    return emulation::enqueue_launch(stream, [printed = std::move(line)] { puts(printed.c_str()); });
}

/* Only the cubin knows an argument's size. It lies on the stack, so the most that it may take can be read. */
std::string in_hex(const void *argument)
{
    constexpr int MOST_BYTES = 4096;
    std::string text;
    for (const uint8_t *byte = static_cast<const uint8_t *>(argument), *end = byte + MOST_BYTES; byte < end; byte++)
        text += {"0123456789abcdef"[*byte / 16], "0123456789abcdef"[*byte % 16]};
    return text;
}

} // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the names are the linker's and nvcc's
extern "C" {

Backend *__wrap_gpu_backend_open(GpuRequest request, Error *err)
{
    return pawl_gpu_plug_in.open(request, err);
}

/* No result is computed, so none could pass. */
bool __wrap_self_test_device(Backend *, Error *)
{
    return true;
}

bool __wrap_self_test_op(Backend *, const Op *, Error *)
{
    return true;
}

cudaError_t __real_cudaGetDeviceProperties(cudaDeviceProp *properties, int device);
cudaError_t __wrap_cudaGetDeviceProperties(cudaDeviceProp *properties, int device)
{
    cudaError_t status = __real_cudaGetDeviceProperties(properties, device);
    properties->multiProcessorCount = 132; /* an H100's */
    return status;
}

/* Beyond its first megabyte, fresh memory is zero and takes no room until it is touched. */
cudaError_t __real_cudaMemsetAsync(void *memory, int value, size_t bytes, cudaStream_t stream);
cudaError_t __wrap_cudaMemsetAsync(void *memory, int value, size_t bytes, cudaStream_t stream)
{
    return __real_cudaMemsetAsync(memory, value, std::min<size_t>(bytes, 1 << 20), stream);
}

cublasStatus_t __wrap_cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t, const void *, const void *,
                                     cublasLtMatrixLayout_t, const void *, cublasLtMatrixLayout_t, const void *,
                                     const void *, cublasLtMatrixLayout_t, void *, cublasLtMatrixLayout_t,
                                     const cublasLtMatmulAlgo_t *, void *, size_t, cudaStream_t stream)
{
    return log_launch(stream, R"({"launch": "matmul"})") ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *func, void **args)
{
    return log_launch(config->stream, R"({"launch": ")" + kernel_names().at(func) + R"(", "blocks": )" +
                                          std::to_string(config->gridDim.x) + R"(, "threads": )" +
                                          std::to_string(config->blockDim.x) + R"(, "argument": ")" + in_hex(args[0]) +
                                          R"("})");
}

void __cudaRegisterFunction(void **, const char *function, char *, const char *name, int, uint3 *, uint3 *, dim3 *,
                            dim3 *, int *)
{
    kernel_names()[function] = name;
}

/* The rest of what nvcc's code calls, whatever the arguments. */
#define IGNORED(name)   \
    void *name()        \
    {                   \
        return nullptr; \
    }
IGNORED(__cudaRegisterFatBinary)
IGNORED(__cudaRegisterFatBinaryEnd)
IGNORED(__cudaUnregisterFatBinary)
IGNORED(__cudaRegisterVar)
IGNORED(__cudaInitModule)
IGNORED(__cudaPopCallConfiguration)
IGNORED(__cudaGetKernel)
IGNORED(__cudaLaunchKernel)
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)
