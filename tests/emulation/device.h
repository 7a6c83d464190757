/* Comes before every source of the plug-in, in place of nvcc's built-ins and of kernels/instructions.h. */
#pragma once

#include <cmath>
#include <cstring>
#include <cuda_runtime.h>

#include "emulation/emulation.h"
#include "emulation/warpgroups.h"

#define DEVICE inline
#define UNROLLED
#define NOT_UNROLLED
#define UNROLLED_BY(count)
#define FROM_AMPERE 1
#define ON_HOPPER 1
#define __launch_bounds__(...) // NOLINT(bugprone-reserved-identifier)

/* A better match than NVIDIA's template, which would drop the type of the arguments. */
template <class Body> cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Body), Body &body)
{
    static_assert(sizeof body <= 4096, "the most that a kernel's arguments may take");
    return emulation::launch(*config, reinterpret_cast<const void *>(kernel), [body] { body(); });
}

// NOLINTBEGIN(bugprone-reserved-identifier): they are CUDA's
inline float __uint_as_float(uint32_t bits)
{
    return emulation::bits_as<float>(bits);
}

inline uint32_t __float_as_uint(float x)
{
    return emulation::bits_as<uint32_t>(x);
}

inline void __trap()
{
    REQUIRE(!"a kernel that was compiled for it");
}

inline void __syncthreads()
{
    emulation::await_block();
}

inline void __syncwarp()
{
    emulation::join_warp(emulation::synchronise, nullptr);
}

template <class T> T __shfl_sync(unsigned lanes, T value, int from)
{
    REQUIRE(lanes == 0xffffffff && from >= 0 && from < 32);
    emulation::Shuffle operands = {0, 0, from};
    memcpy(&operands.given, &value, sizeof value);
    emulation::join_warp(emulation::shuffle, &operands);
    memcpy(&value, &operands.taken, sizeof value);
    return value;
}

template <class T> T __shfl_xor_sync(unsigned lanes, T value, int distance)
{
    return __shfl_sync(lanes, value, (int)threadIdx.x % 32 ^ distance);
}
// NOLINTEND(bugprone-reserved-identifier)

inline void sincospi(double half_turns, double *sine, double *cosine)
{
    sincos(fmod(half_turns, 2) * M_PI, sine, cosine);
}

using emulation::await_copies;
using emulation::block_memory;

inline int uniform(int value)
{
    REQUIRE(__shfl_sync(0xffffffff, value, 0) == value);
    return value;
}

inline void start_copy(void *to, const void *from, bool valid)
{
    emulation::start_copy(to, valid ? from : nullptr, 16);
}

inline void start_copy(float2 *to, const float2 *from)
{
    emulation::start_copy(to, from, sizeof *to);
}

/* The GPU's are good to 2 ulp and 1 ulp, so the last bits are spoilt here, unless the result is exact. */
inline float spoilt(float x, uint32_t ulps)
{
    uint32_t bits = __float_as_uint(x);
    return !std::isnormal(x) || bits << 9 == 0 ? x : __uint_as_float(bits & 4 ? bits + ulps : bits - ulps);
}

inline float power_of_two(float x)
{
    return spoilt(exp2f(x), 2);
}

inline float reciprocal_of(float x)
{
    return spoilt(1 / x, 1);
}

inline uint32_t pack_bf16(float low, float high)
{
    return emulation::bf16_of(low) | (uint32_t)emulation::bf16_of(high) << 16;
}

inline float float_of_f16(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? ldexpf((float)(fraction + 1024), exponent - 25)
                                : ldexpf((float)fraction, -24);
    return bits >> 15 ? -size : size;
}

inline uint32_t round_to_tf32(float x)
{
    return emulation::tf32_of(x);
}

template <bool Transposed> void load_matrices(uint32_t (&m)[4], const uint16_t *row)
{
    emulation::MatrixLoad operands = {row, m};
    emulation::join_warp(Transposed ? emulation::load_matrices_transposed : emulation::load_matrices, &operands);
}

inline void multiply_bf16(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    emulation::MatrixProduct operands = {sum, a, {b0, b1}};
    emulation::join_warp(emulation::multiply_bf16, &operands);
}

inline void multiply_tf32(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    emulation::MatrixProduct operands = {sum, a, {b0, b1}};
    emulation::join_warp(emulation::multiply_tf32, &operands);
}

using emulation::await_warpgroup;
using emulation::close_warpgroup_batch;
using emulation::open_warpgroup_batch;

inline uint64_t descriptor_of(const void *tile, uint32_t pieces_further)
{
    return 1ULL << 62 | 64ULL << 32 | ((static_cast<const char *>(tile) - block_memory()) / 16 + pieces_further);
}

inline void show_to_warpgroups()
{
}

template <class Registers> void pin(Registers &)
{
}

template <bool Adds, int Cols> void start_multiply_nt(float (*sums)[4], uint64_t a, uint64_t b)
{
    emulation::start_warpgroup_product({sums, Cols, Adds, false, {}, a, b});
}

inline void start_multiply_nn(float (*sums)[4], const uint32_t (&a)[4], uint64_t b)
{
    emulation::start_warpgroup_product({sums, 64, true, true, {a[0], a[1], a[2], a[3]}, 0, b});
}
