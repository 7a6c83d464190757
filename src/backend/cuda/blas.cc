/* cuBLASLt reads a matrix column by column, so it sees each of ours transposed, and is asked for c^T = b^T a^T. */
#include "backend/cuda/blas.h"

#include <algorithm>
#include <cublasLt.h>
#include <memory>

static constexpr uint64_t WORKSPACE_BYTES = 32 * MIB; /* what NVIDIA recommends from Hopper on */

template <class Opaque> using Owned = std::unique_ptr<Opaque, cublasStatus_t (*)(Opaque *)>;

static bool check(const Context &context, cublasStatus_t status, const char *doing = "describing a matmul")
{
    return status == CUBLAS_STATUS_SUCCESS || context.fail(doing, cublasLtGetStatusString(status));
}

void blas_open(Context &context)
{
    check(context, cublasLtCreate(&context.blas), "starting cuBLASLt");
    context.check(cudaMalloc(&context.blas_workspace, WORKSPACE_BYTES), "making room for cuBLASLt");
}

void blas_close(Context &context)
{
    cudaFree(context.blas_workspace);
    if (context.blas)
        cublasLtDestroy(context.blas);
}

std::string blas_version()
{
    return "cuBLASLt " + std::to_string(cublasLtGetVersion());
}

static Owned<cublasLtMatrixLayoutOpaque_t> layout_of(const Context &context, Tensor tensor)
{
    cublasLtMatrixLayout_t layout = nullptr;
    cudaDataType type = tensor.type == TYPE_BF16 ? CUDA_R_16BF : CUDA_R_32F;
    check(context, cublasLtMatrixLayoutCreate(&layout, type, tensor.cols, tensor.rows, tensor.stride));
    return {layout, cublasLtMatrixLayoutDestroy};
}

static Owned<cublasLtMatmulDescOpaque_t> operation_of(const Context &context, const Matmul &p)
{
    cublasLtMatmulDesc_t operation = nullptr;
    bool tf32 = context.backend->tf32 && p.a.type == TYPE_F32;
    check(context,
          cublasLtMatmulDescCreate(&operation, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
    auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
        check(context, cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof value));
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

static Owned<cublasLtMatmulPreferenceOpaque_t> preference_of(const Context &context, const Matmul &p, Tensor addend,
                                                             uint32_t reductions)
{
    cublasLtMatmulPreference_t preference = nullptr;
    check(context, cublasLtMatmulPreferenceCreate(&preference));
    auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
        check(context, cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE_BYTES);
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reductions);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(p.b));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(p.a));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(addend));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(p.c));
    return {preference, cublasLtMatmulPreferenceDestroy};
}

/* cuBLASLt 12.8 and 13.1 are reported to drop the last K % splits terms when K / splits is a whole number of the
 * kernel's steps along K (facebookexperimental/triton, pull request 2767). The report names one algorithm, with steps
 * of 64. Since NVIDIA has not confirmed that, this suspects every algorithm, and every step that tensor cores take. */
static bool may_drop_terms(const Context &context, const cublasLtMatmulAlgo_t &algorithm, int64_t depth)
{
    constexpr int64_t SHORTEST_STEP = 16;
    int32_t splits = 1;
    size_t written = 0;
    check(context, cublasLtMatmulAlgoConfigGetAttribute(&algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &splits,
                                                        sizeof splits, &written));
    return splits > 1 && depth % splits != 0 && depth / splits % SHORTEST_STEP == 0;
}

/* The heuristic's first choice nearly always serves, and asking for more takes longer. A sum that is split must be put
 * together in fp32, in a step of its own. */
static constexpr int MOST_CHOICES = 8;
static constexpr struct {
    int choices;
    uint32_t reductions;
} QUERIES[] = {{1, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
               {MOST_CHOICES, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
               {1, CUBLASLT_REDUCTION_SCHEME_NONE}};

/* The algorithm is the heuristic's first sound one, never the winner of a race, so a resumed run takes the same. The
 * library caches its answers. */
bool blas_matmul(const Context &context, const Matmul &p)
{
    const float alpha = 1, beta = p.addend.data ? 1 : 0;
    Tensor addend = p.addend.data ? p.addend : p.c;
    /* cuBLASLt is only sure to take a bias with aligned operands. */
    if (p.bias.data && std::min({alignment_of(p.a), alignment_of(p.b), alignment_of(addend), alignment_of(p.c)}) < 16)
        return false;
    auto operation = operation_of(context, p);
    auto a = layout_of(context, p.b), b = layout_of(context, p.a), c = layout_of(context, addend),
         d = layout_of(context, p.c);
    for (auto [choices, reductions] : QUERIES) {
        auto preference = preference_of(context, p, addend, reductions);
        if (context.has_failed())
            return true;
        cublasLtMatmulHeuristicResult_t results[MOST_CHOICES] = {};
        int found = 0;
        cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(context.blas, operation.get(), a.get(), b.get(), c.get(),
                                                               d.get(), preference.get(), choices, results, &found);
        if (status == CUBLAS_STATUS_NOT_SUPPORTED || !check(context, status, "choosing how to multiply"))
            continue;
        for (const auto *result = results; result < results + found; result++) {
            if (result->state != CUBLAS_STATUS_SUCCESS ||
                may_drop_terms(context, result->algo, p.transpose_a ? p.a.rows : p.a.cols))
                continue;
            check(context,
                  cublasLtMatmul(context.blas, operation.get(), &alpha, p.b.data, a.get(), p.a.data, b.get(), &beta,
                                 addend.data, c.get(), p.c.data, d.get(), &result->algo, context.blas_workspace,
                                 WORKSPACE_BYTES, context.stream),
                  "multiplying");
            return true;
        }
    }
    return false;
}
