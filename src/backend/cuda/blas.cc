/* cuBLASLt reads a matrix column by column, so it sees each of ours transposed, and is asked for c^T = b^T a^T. */
#include "backend/cuda/blas.h"

#include <cublasLt.h>
#include <memory>

static constexpr uint64_t WORKSPACE_BYTES = 32 * MIB; /* what NVIDIA recommends from Hopper on */

template <class Opaque> using Owned = std::unique_ptr<Opaque, cublasStatus_t (*)(Opaque *)>;

static bool check(const Card &card, cublasStatus_t status, const char *doing = "describing a product")
{
    return status == CUBLAS_STATUS_SUCCESS || card.fail(doing, cublasLtGetStatusString(status));
}

void blas_open(Card &card)
{
    check(card, cublasLtCreate(&card.blas), "starting cuBLASLt");
    card.check(cudaMalloc(&card.blas_workspace, WORKSPACE_BYTES), "making room for cuBLASLt");
}

void blas_close(Card &card)
{
    cudaFree(card.blas_workspace);
    if (card.blas)
        cublasLtDestroy(card.blas);
}

std::string blas_version()
{
    return "cuBLASLt " + std::to_string(cublasLtGetVersion());
}

static Owned<cublasLtMatrixLayoutOpaque_t> layout_of(const Card &card, Tensor tensor)
{
    cublasLtMatrixLayout_t layout = nullptr;
    cudaDataType type = tensor.type == TYPE_BF16 ? CUDA_R_16BF : CUDA_R_32F;
    check(card, cublasLtMatrixLayoutCreate(&layout, type, tensor.cols, tensor.rows, tensor.stride));
    return {layout, cublasLtMatrixLayoutDestroy};
}

static Owned<cublasLtMatmulDescOpaque_t> operation_of(const Card &card, const Matmul &p)
{
    cublasLtMatmulDesc_t operation = nullptr;
    bool tf32 = card.backend->tf32 && p.a.type == TYPE_F32;
    check(card,
          cublasLtMatmulDescCreate(&operation, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
    auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
        check(card, cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{p.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N});
    set(CUBLASLT_MATMUL_DESC_TRANSB, int32_t{p.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N});
    if (p.bias.data) {
        set(CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
        set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias.data);
    }
    return {operation, cublasLtMatmulDescDestroy};
}

/* Of every row. It stops at 16 bytes, which is all that the kernels need and less than the arena gives, so that where a
 * plan happens to put a tensor does not change the algorithm, and with it the rounding. */
static uint32_t alignment_of(Tensor tensor)
{
    uint64_t bits = reinterpret_cast<uintptr_t>(tensor.data) | tensor.stride * dtype_size(tensor.type) | 16;
    return (uint32_t)(bits & -bits);
}

static Owned<cublasLtMatmulPreferenceOpaque_t> preference_of(const Card &card, const Matmul &p, Tensor addend)
{
    cublasLtMatmulPreference_t preference = nullptr;
    check(card, cublasLtMatmulPreferenceCreate(&preference));
    auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
        check(card, cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE_BYTES);
    /* A sum that is split must be put together in fp32, in a step of its own. */
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(p.b));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(p.a));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(addend));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(p.c));
    return {preference, cublasLtMatmulPreferenceDestroy};
}

/* The algorithm is the heuristic's first, never the winner of a race, so a resumed run takes the same. The library
 * caches that choice. */
void blas_matmul(const Card &card, const Matmul &p)
{
    const float alpha = 1, beta = p.addend.data ? 1 : 0;
    Tensor addend = p.addend.data ? p.addend : p.c;
    auto operation = operation_of(card, p);
    auto preference = preference_of(card, p, addend);
    auto a = layout_of(card, p.b), b = layout_of(card, p.a), c = layout_of(card, addend), d = layout_of(card, p.c);
    cublasLtMatmulHeuristicResult_t best = {};
    int found = 0;
    if (card.has_failed() ||
        !check(card,
               cublasLtMatmulAlgoGetHeuristic(card.blas, operation.get(), a.get(), b.get(), c.get(), d.get(),
                                              preference.get(), 1, &best, &found),
               "choosing how to multiply"))
        return;
    if (check(card, found > 0 ? best.state : CUBLAS_STATUS_NOT_SUPPORTED, "choosing how to multiply"))
        check(card,
              cublasLtMatmul(card.blas, operation.get(), &alpha, p.b.data, a.get(), p.a.data, b.get(), &beta,
                             addend.data, c.get(), p.c.data, d.get(), &best.algo, card.blas_workspace, WORKSPACE_BYTES,
                             card.stream),
              "multiplying");
}
