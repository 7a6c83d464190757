/* Comes before every source of the plug-in, in place of nvcc's built-ins and of kernels/instructions.h. */
#pragma once

#include <cmath>
#include <cstring>
#include <cuda_runtime.h>

#include "emulation/emulation.h"

#define DEVICE inline
#define UNROLLED
#define NOT_UNROLLED
#define FROM_AMPERE 1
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

/* The GPU's is good to 2 ulp after that product, so the last bit is spoilt here. */
inline float __expf(float x)
{
    float power = exp2f(x * (float)M_LOG2E);
    return x == 0 || !std::isnormal(power) ? power : __uint_as_float(__float_as_uint(power) ^ 1);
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

inline void start_copy(void *to, const void *from, bool valid)
{
    emulation::start_copy(to, valid ? from : nullptr, 16);
}

inline void start_copy(float *to, const float *from)
{
    emulation::start_copy(to, from, sizeof *to);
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
