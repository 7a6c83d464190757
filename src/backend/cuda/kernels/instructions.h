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
#define NOT_UNROLLED _Pragma("unroll 1")

/* Asynchronous copies, and matrix instructions for bf16 and tf32. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define FROM_AMPERE 1
#else
#define FROM_AMPERE 0
#endif

DEVICE char *block_memory()
{
    extern __shared__ __align__(16) char memory[];
    return memory;
}

DEVICE uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Starts to copy 16 bytes into shared memory, or zeros unless `valid`, and then nothing is read. */
DEVICE void start_copy(void *to, const void *from, bool valid)
{
#if FROM_AMPERE
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(valid ? 16 : 0)
                 : "memory");
#else
    *static_cast<uint4 *>(to) = valid ? *static_cast<const uint4 *>(from) : uint4{};
#endif
}

DEVICE void start_copy(float *to, const float *from)
{
#if FROM_AMPERE
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)),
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

#endif
