/* A stand-in for NVIDIA's driver, cuBLASLt and NCCL, on which the plug-in's own sources run, kernels included.
 *
 * It is as unkind as their documentation allows. Nothing runs until something waits for it, so a missing wait reads old
 * data. Fresh memory is NaN, and device memory can be touched only while the device is at work. A call that breaks a
 * documented rule ends the process. It serves one thread. These variables describe the machine:
 *
 *     EMULATED_GPUS=1    EMULATED_CAPABILITY=90    EMULATED_MEGABYTES=4096    EMULATED_DRIVER=13000
 *     EMULATED_BUILT_FOR=75   the plug-in's newest target, if that is older than the GPU
 *     EMULATED_FAULT_AT=N     a GPU breaks at the host's Nth wait for a stream; EMULATED_FAULTY_GPU=0 says which
 *     EMULATED_LOST_LAUNCH=N  that GPU's Nth launch does nothing
 *     EMULATED_COUNTS=FILE    gets, as JSON, how often the calls in `counts` were made on that GPU
 *
 * cublaslt.cc and nccl.cc describe the faults that they can be given. */
#pragma once

#include <cstdint>
#include <cuda_runtime_api.h>
#include <functional>
#include <map>
#include <string>

namespace emulation
{

[[noreturn]] void violation(const char *rule, const char *file, int line);
#define REQUIRE(condition) ((condition) ? (void)0 : emulation::violation(#condition, __FILE__, __LINE__))

int64_t setting(const char *name, int64_t usual);
int capability();
int compiled_for(); /* as Context.compiled_for */
extern int current_gpu;
bool is_faulty_gpu();
extern cudaError_t broken; /* as on a real GPU, every later call repeats it */
extern std::map<std::string, int64_t> counts;

/* memory.cc */
bool is_on_device(const void *start, size_t bytes);
bool is_pinned(const void *start, size_t bytes);
struct MemoryInUse {
    MemoryInUse();
    ~MemoryInUse();
};

/* streams.cc */
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);
cudaError_t enqueue_launch(cudaStream_t stream, std::function<void()> work);
void drain(cudaStream_t stream);
void drain_all();
bool is_capturing();

/* blocks.cc */
cudaError_t launch(const cudaLaunchConfig_t &config, const void *kernel, std::function<void()> thread);
char *block_memory();
bool is_in_block_memory(const void *start, size_t bytes);
void await_block();
void start_copy(void *to, const void *from, size_t bytes);
void await_copies();
/* Once all lanes of the warp have come with the same instruction, it is carried out on their operands. */
using WarpInstruction = void (*)(void *const *operands);
void join_warp(WarpInstruction instruction, void *operands);

/* warps.cc */
struct Shuffle {
    uint64_t given, taken;
    int from;
};
void shuffle(void *const *operands);
void synchronise(void *const *operands);

struct MatrixLoad {
    const uint16_t *row;
    uint32_t *matrices;
};
void load_matrices(void *const *operands);
void load_matrices_transposed(void *const *operands);

struct MatrixProduct {
    float *sum;
    const uint32_t *a;
    uint32_t b[2];
};
void multiply_bf16(void *const *operands);
void multiply_tf32(void *const *operands);

uint16_t bf16_of(float x);
uint32_t tf32_of(float x);

template <class To, class From> To bits_as(From from)
{
    static_assert(sizeof(To) == sizeof(From));
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
}

} // namespace emulation

extern uint3 threadIdx, blockIdx;
