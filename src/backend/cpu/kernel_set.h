/* All that kernels/ offers, once for each instruction set that it is compiled for. */
#pragma once

#include "backend/backend.h"
#include "backend/cpu/thread_pool.h"

/* The BF16 GEMM, for which some processors have dedicated hardware. */
typedef struct Bf16Gemm Bf16Gemm;
typedef void Bf16GemmKernel(const Bf16Gemm *gemm);
Bf16GemmKernel gemm_bf16_amx, gemm_bf16_avx512bf16;
Bf16GemmKernel gemm_bf16_avx512, gemm_bf16_avx2, gemm_bf16_portable;

/* The int16 GEMM, likewise. VNNI changes its speed, and not its bits. */
typedef struct Gemm Gemm;
typedef void GemmKernel(const Gemm *gemm);
GemmKernel gemm_int16_avx512vnni, gemm_int16_avx2vnni;
GemmKernel gemm_int16_avx512, gemm_int16_avx2, gemm_int16_portable;

/* OP_MATMUL by a transposed Q8_0 matrix, with `a` rounded to int16. Only on x86 is that faster than floats. */
typedef struct Call Call;
typedef void Q8MatmulKernel(const Call *call);
Q8MatmulKernel matmul_q8_avx512vnni, matmul_q8_avx2vnni, matmul_q8_avx512, matmul_q8_avx2;

/* One op in progress. */
struct Call {
    const Tensor *in, *out;
    const Attributes *attributes;
    ThreadPool *pool;
    void *scratch;
    int64_t cache_bytes;
    Bf16GemmKernel *gemm_bf16;
    GemmKernel *gemm_int16;
    Q8MatmulKernel *matmul_q8; /* NULL if activations stay in F32 */
};

typedef struct {
    void (*run[OP_KIND_COUNT])(const Call *call);
    int64_t (*scratch_bytes[OP_KIND_COUNT])(const Call *call); /* NULL if the op needs none */
    /* Keeps this thread's multiply-add units as busy as they can be, and returns the floating-point operations done. */
    int64_t (*saturate)(int64_t rounds);
} KernelSet;

extern const KernelSet kernel_set_avx512, kernel_set_avx2, kernel_set_portable;

typedef struct {
    const char *name;
    const KernelSet *kernels;
    Bf16GemmKernel *gemm_bf16;
    GemmKernel *gemm_int16;
    Q8MatmulKernel *matmul_q8; /* or NULL */
    bool (*is_usable)(void), (*is_fast_in_bf16)(void), (*is_fast_in_int16)(void);
} InstructionSet;

/* The set of that name if this processor runs it; for NULL, the best that it runs. */
const InstructionSet *instruction_set_find(const char *name, Error *err);
