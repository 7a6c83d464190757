/* The instructions that C++ has no words for. Everything else in the kernels is plain enough for a host compiler, so
 * the tests can run them there, with an emulation of these and of blocks and warps.
 *
 * In the matrix instructions a warp's lane 4g + t holds, of a 16 x 8 sum, the elements (g, 2t), (g, 2t + 1),
 * (g + 8, 2t) and (g + 8, 2t + 1). "Warp Level Matrix Multiply-Accumulate" in the PTX manual draws the rest. */
#pragma once

#ifdef __CUDACC__

#include <cstdint>

#define DEVICE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define PRAGMA(words) _Pragma(#words)
#define UNROLLED_BY(count) PRAGMA(unroll count)
#define NOT_UNROLLED UNROLLED_BY(1)

/* Asynchronous copies, and matrix instructions for bf16 and tf32. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define FROM_AMPERE 1
#else
#define FROM_AMPERE 0
#endif

/* Warpgroup matrix instructions (wgmma), which no other generation has. */
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define ON_HOPPER 1
#else
#define ON_HOPPER 0
#endif

DEVICE char *block_memory()
{
    extern __shared__ __align__(1024) char memory[];
    return memory;
}

DEVICE uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Tells the compiler that all of the warp's lanes have this value. It then keeps what follows from it in uniform
 * registers, and knows that a branch on it does not diverge. */
DEVICE int uniform(int value)
{
    return __shfl_sync(0xffffffff, value, 0);
}

/* Starts to copy 16 bytes into shared memory, or zeros unless `valid`, and then nothing is read. */
DEVICE void start_copy(void *to, const void *from, bool valid)
{
#if FROM_AMPERE
    asm volatile("{ .reg .pred skip; setp.eq.u32 skip, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, skip; }" ::"r"(
                     shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"((int)valid)
                 : "memory");
#else
    *static_cast<uint4 *>(to) = valid ? *static_cast<const uint4 *>(from) : uint4{};
#endif
}

DEVICE void start_copy(float2 *to, const float2 *from)
{
#if FROM_AMPERE
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from))
                 : "memory");
#else
    *to = *from;
#endif
}

/* This thread's. Other threads see them after a barrier. */
DEVICE void await_copies()
{
#if FROM_AMPERE
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/* 2^x, good to 2 ulp. */
DEVICE float power_of_two(float x)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

/* 1 / x, good to 1 ulp. */
DEVICE float reciprocal_of(float x)
{
    float reciprocal;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
    return reciprocal;
}

/* Rounded to nearest even, with `low` in the low half. */
DEVICE uint32_t pack_bf16(float low, float high)
{
#if FROM_AMPERE
    uint32_t packed;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
    return packed;
#else
    auto round = [](float x) {
        uint32_t bits = __float_as_uint(x);
        return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return round(low) | round(high) << 16;
#endif
}

DEVICE float float_of_f16(uint16_t bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

/* Four 8 x 8 matrices of 16-bit elements. Lane 8m + r points at row r of matrix m. Of each, lane 4g + t gets the
 * elements (g, 2t) and (g, 2t + 1), or if transposed, (2t, g) and (2t + 1, g). */
template <bool Transposed> DEVICE void load_matrices(uint32_t (&m)[4], const uint16_t *row)
{
    if constexpr (Transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                     : "r"(shared_address(row))
                     : "memory");
}

/* sum += a b, 16 deep. Each register is two neighbours along K. Those of a begin at (g, 2t), (g + 8, 2t), (g, 2t + 8)
 * and (g + 8, 2t + 8), and those of b at (2t, g) and (2t + 8, g). */
DEVICE void multiply_bf16(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

DEVICE uint32_t round_to_tf32(float x)
{
    uint32_t rounded;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
    return rounded;
}

/* sum += a b, 8 deep. a is (g, t), (g + 8, t), (g, t + 4) and (g + 8, t + 4); b is (t, g) and (t + 4, g). */
DEVICE void multiply_tf32(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* A warpgroup is four warps that multiply 64 rows together, 16 deep, while they go on with other work. Each warp's
 * sums, and its `a` if that is in registers, lie as for multiply_bf16(). The other operands stay in shared memory, in
 * rows of 128 bytes that are swizzled as in SwizzledTile, and are named by a descriptor, which counts in pieces of 16
 * bytes. */
DEVICE uint64_t descriptor_of(const void *tile, uint32_t pieces_further)
{
    constexpr uint32_t EIGHT_ROWS = 1024 / 16, SWIZZLE_128_BYTES = 1U << 30;
    uint32_t low = (shared_address(tile) & 0x3ffff) / 16 + (EIGHT_ROWS << 16) + pieces_further;
    return (uint64_t)(SWIZZLE_128_BYTES | EIGHT_ROWS) << 32 | low;
}

/* Before the barrier after which a warpgroup reads what this thread has written to shared memory. */
DEVICE void show_to_warpgroups()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* Keeps the compiler from moving work on these registers across a neighbouring instruction. */
DEVICE void pin(float &value)
{
    asm volatile("" : "+f"(value)::"memory");
}

DEVICE void pin(uint32_t &value)
{
    asm volatile("" : "+r"(value)::"memory");
}

template <class Element, int Count> DEVICE void pin(Element (&values)[Count])
{
    UNROLLED
    for (Element &value : values)
        pin(value);
}

/* These two enclose a batch of multiplications, whose registers are off limits until await_warpgroup(). */
DEVICE void open_warpgroup_batch()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void close_warpgroup_batch()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

DEVICE void await_warpgroup()
{
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

#define SUMS_4(how, n) how(sums[n][0]), how(sums[n][1]), how(sums[n][2]), how(sums[n][3])
#define SUMS_16(how, n) SUMS_4(how, n), SUMS_4(how, n + 1), SUMS_4(how, n + 2), SUMS_4(how, n + 3)
#define FIRST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define SECOND_16 "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define WGMMA(cols) "wgmma.mma_async.sync.aligned.m64n" #cols "k16.f32.bf16.bf16 "

/* sums = [sums +] a b^T, in 32 or 64 columns. */
template <bool Adds, int Cols> DEVICE void start_multiply_nt(float (*sums)[4], uint64_t a, uint64_t b)
{
    if constexpr (Cols == 32 && Adds)
        asm volatile(WGMMA(32) "{" FIRST_16 "}, %16, %17, 1, 1, 1, 0, 0;" : SUMS_16("+f", 0) : "l"(a), "l"(b));
    else if constexpr (Cols == 32)
        asm volatile(WGMMA(32) "{" FIRST_16 "}, %16, %17, 0, 1, 1, 0, 0;" : SUMS_16("=f", 0) : "l"(a), "l"(b));
    else if constexpr (Adds)
        asm volatile(WGMMA(64) "{" FIRST_16 ", " SECOND_16 "}, %32, %33, 1, 1, 1, 0, 0;"
                     : SUMS_16("+f", 0), SUMS_16("+f", 4)
                     : "l"(a), "l"(b));
    else
        asm volatile(WGMMA(64) "{" FIRST_16 ", " SECOND_16 "}, %32, %33, 0, 1, 1, 0, 0;"
                     : SUMS_16("=f", 0), SUMS_16("=f", 4)
                     : "l"(a), "l"(b));
}

/* sums += a b, in 64 columns. */
DEVICE void start_multiply_nn(float (*sums)[4], const uint32_t (&a)[4], uint64_t b)
{
    asm volatile(WGMMA(64) "{" FIRST_16 ", " SECOND_16 "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 1;"
                 : SUMS_16("+f", 0), SUMS_16("+f", 4)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

#endif
