/* Launching kernels, and what a kernel's threads do together. A kernel is a lambda, which captures its arguments.
 * Grids and blocks have one dimension. Every sum has an order that the shapes fix. */
#pragma once

#include "backend/cuda/call.h"
#include "backend/cuda/kernels/instructions.h"

constexpr int WARP = 32, BLOCK = 256, WARPS = BLOCK / WARP;
constexpr unsigned ALL_LANES = 0xffffffff;

/* The compiler keeps to the registers that let `Resident` blocks share a multiprocessor. */
template <int Threads, int Resident, class Body>
__global__ void __launch_bounds__(Threads, Resident) kernel(const __grid_constant__ Body body)
{
    body();
}

/* A body always takes the same shared memory: the limit is its function's, and recorded graphs rely on it. */
template <int Threads = BLOCK, int Resident = 1, class Body>
void launch(const Call &call, int64_t blocks, size_t shared_bytes, Body body)
{
    constexpr size_t SHARED_WITHOUT_ASKING = 48 * KIB;
    if (!call.context || blocks == 0)
        return;
    assert(blocks <= INT32_MAX);
    void (*entry)(Body) = kernel<Threads, Resident, Body>;
    if (shared_bytes > SHARED_WITHOUT_ASKING)
        call.context->check(cudaFuncSetAttribute(reinterpret_cast<const void *>(entry),
                                                 cudaFuncAttributeMaxDynamicSharedMemorySize, (int)shared_bytes),
                            "asking for shared memory");
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)blocks);
    config.blockDim = dim3(Threads);
    config.dynamicSmemBytes = shared_bytes;
    config.stream = call.context->stream;
    call.context->check(cudaLaunchKernelEx(&config, entry, body), "launching a kernel");
}

template <class Layout> DEVICE Layout &shared_as()
{
    return *reinterpret_cast<Layout *>(block_memory());
}

DEVICE int lane_number()
{
    return (int)(threadIdx.x % WARP);
}

DEVICE int warp_number()
{
    return (int)(threadIdx.x / WARP);
}

/* body(i) for each i below `count`, a thread each. */
template <class Body> void for_each_index(const Call &call, int64_t count, Body body)
{
    launch(call, ceil_div(count, BLOCK), 0, [=] __device__ {
        int64_t index = (int64_t)blockIdx.x * BLOCK + threadIdx.x;
        if (index < count)
            body(index);
    });
}

/* body(row) for each row, a warp each. */
template <class Body> void for_each_row(const Call &call, int64_t rows, Body body)
{
    launch(call, ceil_div(rows, WARPS), 0, [=] __device__ {
        int row = (int)blockIdx.x * WARPS + warp_number();
        if (row < rows)
            body(row);
    });
}

/* Division of numbers below 2^31 by one that the host knows, as a multiplication (Granlund and Montgomery, 1994). */
struct Divisor {
    uint32_t value = 1, multiplier = 1U << 31, shift = 31;

    Divisor() = default;
    explicit Divisor(int64_t divisor) : value((uint32_t)max64(divisor, 1))
    {
        while (1U << (shift - 31) < value)
            shift++;
        multiplier = (uint32_t)(((1ULL << shift) + value - 1) / value);
    }

    DEVICE int quotient(unsigned x) const
    {
        return (int)((uint64_t)x * multiplier >> shift);
    }

    DEVICE int remainder(unsigned x) const
    {
        return (int)(x - quotient(x) * value);
    }
};

/* Gives each thread `Width` neighbouring elements of a matrix. */
template <int Width> struct Vectors {
    Divisor across;
    unsigned count;

    Vectors() = default;
    Vectors(int64_t rows, int64_t cols) : across(ceil_div(cols, Width)), count((unsigned)(rows * ceil_div(cols, Width)))
    {
        assert(rows * ceil_div(cols, Width) <= INT32_MAX);
    }

    int64_t blocks() const
    {
        return ceil_div(count, BLOCK);
    }

    template <class Body> DEVICE void visit(unsigned block, const Body &body) const
    {
        if (unsigned index = block * BLOCK + threadIdx.x; index < count)
            body(across.quotient(index), Width * across.remainder(index));
    }
};

/* body(row, col) for every row and every `Width`th column. */
template <int Width, class Body> void for_each_vector(const Call &call, int64_t rows, int64_t cols, Body body)
{
    if (!call.context)
        return;
    Vectors<Width> vectors(rows, cols);
    launch(call, vectors.blocks(), 0, [=] __device__ { vectors.visit(blockIdx.x, body); });
}

template <class Body> void for_each_quad(const Call &call, int64_t rows, int64_t cols, Body body)
{
    for_each_vector<4>(call, rows, cols, body);
}

/* One launch for all of a call's ops. Each becomes a Job, made from the op, whose run(block) is called for each of its
 * blocks(). */
template <class Job> struct Jobs {
    Job jobs[MOST_TOGETHER];
    unsigned first_block[MOST_TOGETHER + 1];
};

template <class Job> void launch_together(const Call &call, size_t shared_bytes = 0)
{
    static_assert(sizeof(Jobs<Job>) <= 4 * KIB);
    if (!call.context)
        return;
    Jobs<Job> all = {};
    for (int i = 0; i < call.count; i++) {
        all.jobs[i] = Job::of(call.ops[i]);
        all.first_block[i + 1] = all.first_block[i] + (unsigned)all.jobs[i].blocks();
    }
    launch(call, all.first_block[call.count], shared_bytes, [=] __device__ {
        int i = 0;
        while (blockIdx.x >= all.first_block[i + 1])
            i++;
        all.jobs[i].run(blockIdx.x - all.first_block[i]);
    });
}

struct Plus {
    template <class T> DEVICE T operator()(T a, T b) const
    {
        return a + b;
    }
};

/* It passes over NaN. */
struct Larger {
    DEVICE float operator()(float a, float b) const
    {
        return fmaxf(a, b);
    }

    DEVICE int operator()(int a, int b) const
    {
        return a > b ? a : b;
    }
};

struct Smaller {
    DEVICE int operator()(int a, int b) const
    {
        return a < b ? a : b;
    }
};

/* Every lane gets the result for its run of `Lanes`. */
template <int Lanes = WARP, class T, class Combine = Plus> DEVICE T over_lanes(T value, Combine combine = {})
{
    UNROLLED
    for (int distance = Lanes / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

/* Every thread gets the block's result. It takes this much shared memory. */
constexpr size_t OVER_BLOCK_BYTES = WARPS * sizeof(double);
template <class T, class Combine = Plus> DEVICE T over_block(T value, Combine combine = {})
{
    auto &of_warps = shared_as<T[WARPS]>();
    value = over_lanes(value, combine);
    if (lane_number() == 0)
        of_warps[warp_number()] = value;
    __syncthreads();
    value = of_warps[0];
    for (int warp = 1; warp < WARPS; warp++)
        value = combine(value, of_warps[warp]);
    __syncthreads();
    return value;
}
