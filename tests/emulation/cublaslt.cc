/* cuBLASLt's product, with the checks that cublasLt.h and the manual of cublasLtMatmul() call for. Its matrices lie
 * column by column.
 *
 * Its heuristic prefers to split a deep sum, and split-K loses terms just as blas.cc says that the real one is reported
 * to. These variables make it worse:
 *
 *     EMULATED_ONLY_SPLITS=1     every choice has the same splits, unless splitting is forbidden
 *     EMULATED_NO_ALGORITHM=1    the heuristic finds nothing for a bias; with 2, it supports no matmul at all
 *     EMULATED_LOST_TERM_FROM=K  on the faulty GPU, every sum of at least K terms loses its last
 *     EMULATED_LOST_ADDEND=1     on the faulty GPU, beta is taken as 0 */
#include <cstring>
#include <cublasLt.h>
#include <vector>

#include "emulation/emulation.h"

using namespace emulation;

struct cublasLtContext {
};

namespace
{

struct Layout {
    cudaDataType type;
    uint64_t rows, cols;
    int64_t ld;

    size_t element_bytes() const
    {
        return type == CUDA_R_32F ? 4 : 2;
    }

    size_t bytes() const
    {
        return ((cols - 1) * ld + rows) * element_bytes();
    }

    float get(const void *data, uint64_t row, uint64_t col) const
    {
        return type == CUDA_R_32F
                   ? static_cast<const float *>(data)[col * ld + row]
                   : bits_as<float>((uint32_t) static_cast<const uint16_t *>(data)[col * ld + row] << 16);
    }
};

struct Operation {
    cublasComputeType_t compute;
    int32_t transa = CUBLAS_OP_N, transb = CUBLAS_OP_N;
    uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    const void *bias = nullptr;
};

struct Preference {
    uint64_t workspace = 0;
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK, alignments[4] = {256, 256, 256, 256};
};

/* It assumes all that the preference allowed it to. */
struct Algorithm {
    Preference assumed;
    int32_t splits;

    uint64_t terms_summed(uint64_t depth) const
    {
        constexpr uint64_t STEP = 64;
        if (is_faulty_gpu() && depth >= (uint64_t)setting("EMULATED_LOST_TERM_FROM", INT64_MAX))
            return depth - 1;
        return splits > 1 && depth / STEP % splits == 0 && depth % STEP < (uint64_t)splits ? depth / STEP * STEP
                                                                                           : depth;
    }
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

template <class Own, class Opaque> Own &as(Opaque *handle)
{
    REQUIRE(handle);
    return *reinterpret_cast<Own *>(handle);
}

template <class Own, class Opaque> cublasStatus_t create(Opaque **handle, Own own)
{
    *handle = reinterpret_cast<Opaque *>(new Own(own));
    return CUBLAS_STATUS_SUCCESS;
}

template <class Own, class Opaque> cublasStatus_t destroy(Opaque *handle)
{
    delete &as<Own>(handle);
    return CUBLAS_STATUS_SUCCESS;
}

template <class Field> cublasStatus_t set(Field &field, const void *buffer, size_t bytes)
{
    REQUIRE(buffer && bytes == sizeof field);
    memcpy(&field, buffer, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

struct Problem {
    Operation operation;
    Layout a, b, c, d;

    uint64_t depth() const
    {
        return operation.transa == CUBLAS_OP_T ? a.rows : a.cols;
    }

    void check() const
    {
        bool ta = operation.transa == CUBLAS_OP_T, tb = operation.transb == CUBLAS_OP_T;
        REQUIRE((ta || operation.transa == CUBLAS_OP_N) && (tb || operation.transb == CUBLAS_OP_N));
        REQUIRE((ta ? a.cols : a.rows) == d.rows && (tb ? b.rows : b.cols) == d.cols &&
                (tb ? b.cols : b.rows) == depth());
        REQUIRE(c.rows == d.rows && c.cols == d.cols && c.type == d.type && a.type == b.type);
        REQUIRE(a.type == CUDA_R_32F ? d.type == CUDA_R_32F
                                     : operation.compute == CUBLAS_COMPUTE_32F && capability() >= 80);
        REQUIRE(operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT || operation.epilogue == CUBLASLT_EPILOGUE_BIAS);
    }

    /* Column by column, as op() leaves it. */
    std::vector<float> factor(const Layout &layout, const void *data, bool transposed) const
    {
        bool tf32 = operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32 && capability() >= 80;
        std::vector<float> dense(layout.rows * layout.cols);
        for (uint64_t col = 0; col < layout.cols; col++) {
            for (uint64_t row = 0; row < layout.rows; row++) {
                float x = layout.get(data, row, col);
                dense[transposed ? row * layout.cols + col : col * layout.rows + row] =
                    tf32 ? bits_as<float>(tf32_of(x)) : x;
            }
        }
        return dense;
    }

    __attribute__((no_sanitize("address", "undefined"))) static void add_column(double *sums, const float *column,
                                                                                double factor, uint64_t rows)
    {
        for (uint64_t row = 0; row < rows; row++)
            sums[row] += column[row] * factor;
    }

    void solve(uint64_t terms, float alpha, const void *A, const void *B, float beta, const void *C, void *D) const
    {
        std::vector<float> left = factor(a, A, operation.transa == CUBLAS_OP_T),
                           right = factor(b, B, operation.transb == CUBLAS_OP_T);
        for (uint64_t col = 0; col < d.cols; col++) {
            std::vector<double> sums(d.rows);
            for (uint64_t k = 0; k < terms; k++)
                add_column(sums.data(), &left[k * d.rows], right[col * depth() + k], d.rows);
            for (uint64_t row = 0; row < d.rows; row++) {
                double sum = alpha * sums[row] + (beta != 0 ? beta * c.get(C, row, col) : 0);
                sum += operation.epilogue == CUBLASLT_EPILOGUE_BIAS ? d.get(operation.bias, row, 0) : 0;
                if (d.type == CUDA_R_32F)
                    static_cast<float *>(D)[col * d.ld + row] = (float)sum;
                else
                    static_cast<uint16_t *>(D)[col * d.ld + row] = bf16_of((float)sum);
            }
        }
    }
};

bool is_aligned(const void *pointer, size_t bytes)
{
    return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

bool apart(const void *a, const Layout &a_layout, const void *b, const Layout &b_layout)
{
    return static_cast<const char *>(a) + a_layout.bytes() <= b || static_cast<const char *>(b) + b_layout.bytes() <= a;
}

} // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle)
{
    return create(lightHandle, cublasLtContext{});
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle)
{
    return destroy<cublasLtContext>(lightHandle);
}

size_t cublasLtGetVersion()
{
    return 0;
}

const char *cublasLtGetStatusString(cublasStatus_t)
{
    return "the function failed to launch on the GPU";
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld)
{
    REQUIRE((type == CUDA_R_32F || type == CUDA_R_16BF) && rows > 0 && cols > 0 && ld >= (int64_t)rows);
    return create(matLayout, Layout{type, rows, cols, ld});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout)
{
    return destroy<Layout>(matLayout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType)
{
    REQUIRE((computeType == CUBLAS_COMPUTE_32F || computeType == CUBLAS_COMPUTE_32F_FAST_TF32) &&
            scaleType == CUDA_R_32F);
    return create(matmulDesc, Operation{computeType});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc)
{
    return destroy<Operation>(matmulDesc);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc, cublasLtMatmulDescAttributes_t attr,
                                              const void *buf, size_t sizeInBytes)
{
    Operation &operation = as<Operation>(matmulDesc);
    if (attr == CUBLASLT_MATMUL_DESC_TRANSA || attr == CUBLASLT_MATMUL_DESC_TRANSB)
        return set(attr == CUBLASLT_MATMUL_DESC_TRANSA ? operation.transa : operation.transb, buf, sizeInBytes);
    if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE)
        return set(operation.epilogue, buf, sizeInBytes);
    REQUIRE(attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER);
    return set(operation.bias, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref)
{
    return create(pref, Preference{});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref)
{
    return destroy<Preference>(pref);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr, const void *buf,
                                                    size_t sizeInBytes)
{
    Preference &preference = as<Preference>(pref);
    if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return set(preference.workspace, buf, sizeInBytes);
    if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        return set(preference.reductions, buf, sizeInBytes);
    REQUIRE(attr >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES && attr <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
    return set(preference.alignments[attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount)
{
    REQUIRE(lightHandle && requestedAlgoCount > 0);
    Problem p = {as<Operation>(operationDesc), as<Layout>(Adesc), as<Layout>(Bdesc), as<Layout>(Cdesc),
                 as<Layout>(Ddesc)};
    p.check();
    *returnAlgoCount = 0;
    if (setting("EMULATED_NO_ALGORITHM", 0) == 2)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (setting("EMULATED_NO_ALGORITHM", 0) == 1 && p.operation.epilogue == CUBLASLT_EPILOGUE_BIAS)
        return CUBLAS_STATUS_SUCCESS;

    constexpr uint64_t DEEP = 8192;
    const Preference &allowed = as<Preference>(preference);
    std::vector<int32_t> choices = {1};
    if (p.depth() >= DEEP && allowed.reductions != CUBLASLT_REDUCTION_SCHEME_NONE)
        choices = setting("EMULATED_ONLY_SPLITS", 0) ? std::vector{9, 9} : std::vector{9, 12, 4, 1};
    for (int i = 0; i < requestedAlgoCount && i < (int)choices.size(); i++, ++*returnAlgoCount) {
        Algorithm algorithm = {allowed, choices[i]};
        heuristicResultsArray[i] = {};
        memcpy(&heuristicResultsArray[i].algo, &algorithm, sizeof algorithm);
        heuristicResultsArray[i].workspaceSize = allowed.workspace;
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attr, void *buf,
                                                    size_t sizeInBytes, size_t *sizeWritten)
{
    REQUIRE(attr == CUBLASLT_ALGO_CONFIG_SPLITK_NUM && buf && sizeInBytes == sizeof(int32_t));
    memcpy(buf, &as<const Algorithm>(algo).splits, sizeInBytes);
    *sizeWritten = sizeInBytes;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc, const void *alpha,
                              const void *A, cublasLtMatrixLayout_t Adesc, const void *B, cublasLtMatrixLayout_t Bdesc,
                              const void *beta, const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo, void *workspace,
                              size_t workspaceSizeInBytes, cudaStream_t stream)
{
    Problem p = {as<Operation>(computeDesc), as<Layout>(Adesc), as<Layout>(Bdesc), as<Layout>(Cdesc),
                 as<Layout>(Ddesc)};
    const Preference &assumed = as<const Algorithm>(algo).assumed;
    p.check();
    REQUIRE(lightHandle && is_aligned(workspace, 256) && workspaceSizeInBytes >= assumed.workspace &&
            is_on_device(workspace, workspaceSizeInBytes));
    /* The others sum in the output's type, or where the output lies. */
    REQUIRE((assumed.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) == 0);
    const uint32_t *alignment = assumed.alignments;
    for (auto [data, layout] : {std::pair{A, p.a}, {B, p.b}, {C, p.c}, {D, p.d}}) {
        REQUIRE(is_on_device(data, layout.bytes()) && *alignment >= layout.element_bytes());
        REQUIRE(is_aligned(data, *alignment) && layout.ld * layout.element_bytes() % *alignment == 0);
        REQUIRE(p.operation.epilogue != CUBLASLT_EPILOGUE_BIAS || *alignment >= 16);
        alignment++;
    }
    REQUIRE(C == D ? p.c.ld == p.d.ld : apart(C, p.c, D, p.d));
    REQUIRE(apart(A, p.a, D, p.d) && apart(B, p.b, D, p.d));
    if (p.operation.epilogue == CUBLASLT_EPILOGUE_BIAS)
        REQUIRE(is_on_device(p.operation.bias, p.d.rows * p.d.element_bytes()) && is_aligned(p.operation.bias, 16));
    float scale = *static_cast<const float *>(alpha), kept = *static_cast<const float *>(beta);
    kept = is_faulty_gpu() && setting("EMULATED_LOST_ADDEND", 0) ? 0 : kept;
    uint64_t terms = as<const Algorithm>(algo).terms_summed(p.depth());
    return enqueue_launch(stream, [=] { p.solve(terms, scale, A, B, kept, C, D); }) ? CUBLAS_STATUS_EXECUTION_FAILED
                                                                                    : CUBLAS_STATUS_SUCCESS;
}
