/* The vector type that the kernels are written over. This is the only file that knows the instruction set.
 *
 * Arithmetic and comparisons are GNU C's own operators; a comparison gives all ones in the lanes where it holds. */
#pragma once

#include <math.h>
#include <string.h>

#include "base/dtype.h"

/* PER_SET gives a function that several files share a different symbol in each build of this folder. */
#if defined(KERNELS_AVX512)
#include <immintrin.h>
#define PER_SET(name) name##_avx512
enum { LANES = 16, VECTOR_REGISTERS = 32 };
#elif defined(KERNELS_AVX2)
#include <immintrin.h>
#define PER_SET(name) name##_avx2
enum { LANES = 8, VECTOR_REGISTERS = 16 };
#else
#define PER_SET(name) name##_portable
#if defined(__aarch64__)
#include <arm_neon.h>
enum { LANES = 4, VECTOR_REGISTERS = 32 };
#else
enum { LANES = 4, VECTOR_REGISTERS = 16 };
#endif
#endif

/* The same for the 16-bit GEMMs, which are built once more for processors that have instructions for them. */
#if defined(KERNELS_AVX512BF16)
#define PER_UNIT(name) name##_avx512bf16
#elif defined(KERNELS_AVX512VNNI)
#define PER_UNIT(name) name##_avx512vnni
#elif defined(KERNELS_AVX2VNNI)
#define PER_UNIT(name) name##_avx2vnni
#else
#define PER_UNIT(name) PER_SET(name)
#endif

/* Loops with constant bounds in INLINE functions are UNROLLED so that their arrays of vectors live in registers. With a
 * sanitizer's checks on every access, that would take minutes to compile. */
#define INLINE static inline __attribute__((always_inline))
#if defined(KERNELS_SANITIZED)
#define UNROLLED
#elif defined(__clang__)
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef int32_t VecMask __attribute__((vector_size(4 * LANES)));
typedef uint32_t VecBits __attribute__((vector_size(4 * LANES)));

INLINE Vec splat(float x)
{
    return x - (Vec){0};
}

INLINE Vec load(const float *from)
{
    Vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

/* The same word in every lane. It need not be a float, so no arithmetic touches it. */
INLINE Vec broadcast(const float *from)
{
#if defined(KERNELS_AVX2)
    return _mm256_broadcast_ss(from);
#else
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return (Vec)((VecBits){0} + word);
#endif
}

INLINE void store(float *to, Vec x)
{
    memcpy(to, &x, sizeof x);
}

INLINE VecMask lane_numbers(void)
{
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    VecMask x;
    memcpy(&x, numbers, sizeof x);
    return x;
}

INLINE Vec choose(VecMask condition, Vec yes, Vec no)
{
    return (Vec)((condition & (VecMask)yes) | (~condition & (VecMask)no));
}

/* Each instruction set defines:
 *
 *     multiply_add(a, b, c)       a b + c, rounded once where the processor can
 *     larger(a, b)                a > b ? a : b, and so b if either is NaN
 *     load_few, store_few         the first `count` < LANES lanes, touching no other memory; the rest load as 0
 *     load_halves(from)           16-bit words, one in each lane
 *     load_f16(from)              the same, as the numbers that they stand for
 *     load_int8(from)             signed bytes, one in each lane
 *     store_halves(to, x)         the inverse of load_halves
 *     high_halves(a, b)           the upper 16 bits of each lane of a, and then of b
 *     zip(a, b, &low, &high)      a0 b0 a1 b1 ...
 *     transpose(square)           of LANES vectors */
#if defined(KERNELS_AVX512)

INLINE Vec multiply_add(Vec a, Vec b, Vec c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE Vec larger(Vec a, Vec b)
{
    return _mm512_max_ps(a, b);
}

INLINE Vec load_few(const float *from, int count)
{
    return _mm512_maskz_loadu_ps((1U << count) - 1, from);
}

INLINE void store_few(float *to, int count, Vec x)
{
    _mm512_mask_storeu_ps(to, (1U << count) - 1, x);
}

INLINE void zip(Vec a, Vec b, Vec *low, Vec *high)
{
    VecMask order = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    *low = _mm512_permutex2var_ps(a, (__m512i)order, b);
    *high = _mm512_permutex2var_ps(a, (__m512i)(order + 8), b);
}

INLINE VecBits load_halves(const void *from)
{
    return (VecBits)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}

INLINE Vec load_f16(const void *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

INLINE Vec load_int8(const int8_t *from)
{
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)from)));
}

INLINE void store_halves(void *to, VecBits x)
{
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)x));
}

INLINE Vec high_halves(VecBits a, VecBits b)
{
    VecMask order = lane_numbers() * 0x40004 + 0x30001;
    return (Vec)_mm512_permutex2var_epi16((__m512i)a, (__m512i)order, (__m512i)b);
}

/* In each 128 bits of four vectors. */
INLINE void transpose_fours(Vec *x)
{
    Vec a = _mm512_unpacklo_ps(x[0], x[1]), b = _mm512_unpackhi_ps(x[0], x[1]);
    Vec c = _mm512_unpacklo_ps(x[2], x[3]), d = _mm512_unpackhi_ps(x[2], x[3]);
    x[0] = _mm512_shuffle_ps(a, c, 0x44);
    x[1] = _mm512_shuffle_ps(a, c, 0xee);
    x[2] = _mm512_shuffle_ps(b, d, 0x44);
    x[3] = _mm512_shuffle_ps(b, d, 0xee);
}

INLINE void transpose(Vec square[LANES])
{
    UNROLLED
    for (int i = 0; i < LANES; i += 4)
        transpose_fours(square + i);
    UNROLLED
    for (int i = 0; i < 4; i++) {
        Vec *x = square + i;
        Vec a = _mm512_shuffle_f32x4(x[0], x[4], 0x44), b = _mm512_shuffle_f32x4(x[0], x[4], 0xee);
        Vec c = _mm512_shuffle_f32x4(x[8], x[12], 0x44), d = _mm512_shuffle_f32x4(x[8], x[12], 0xee);
        x[0] = _mm512_shuffle_f32x4(a, c, 0x88);
        x[4] = _mm512_shuffle_f32x4(a, c, 0xdd);
        x[8] = _mm512_shuffle_f32x4(b, d, 0x88);
        x[12] = _mm512_shuffle_f32x4(b, d, 0xdd);
    }
}

#elif defined(KERNELS_AVX2)

INLINE Vec multiply_add(Vec a, Vec b, Vec c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE Vec larger(Vec a, Vec b)
{
    return _mm256_max_ps(a, b);
}

INLINE Vec load_few(const float *from, int count)
{
    return _mm256_maskload_ps(from, (__m256i)(lane_numbers() < count));
}

INLINE void store_few(float *to, int count, Vec x)
{
    _mm256_maskstore_ps(to, (__m256i)(lane_numbers() < count), x);
}

INLINE void zip(Vec a, Vec b, Vec *low, Vec *high)
{
    Vec even = _mm256_unpacklo_ps(a, b), odd = _mm256_unpackhi_ps(a, b);
    *low = _mm256_permute2f128_ps(even, odd, 0x20);
    *high = _mm256_permute2f128_ps(even, odd, 0x31);
}

INLINE VecBits load_halves(const void *from)
{
    return (VecBits)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
}

INLINE Vec load_f16(const void *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

INLINE Vec load_int8(const int8_t *from)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)from)));
}

INLINE void store_halves(void *to, VecBits x)
{
    _mm_storeu_si128(to, _mm_packus_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1)));
}

INLINE Vec high_halves(VecBits a, VecBits b)
{
    return (Vec)_mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)(a >> 16), (__m256i)(b >> 16)), 0xd8);
}

/* In each 128 bits of four vectors. */
INLINE void transpose_fours(Vec *x)
{
    Vec a = _mm256_unpacklo_ps(x[0], x[1]), b = _mm256_unpackhi_ps(x[0], x[1]);
    Vec c = _mm256_unpacklo_ps(x[2], x[3]), d = _mm256_unpackhi_ps(x[2], x[3]);
    x[0] = _mm256_shuffle_ps(a, c, 0x44);
    x[1] = _mm256_shuffle_ps(a, c, 0xee);
    x[2] = _mm256_shuffle_ps(b, d, 0x44);
    x[3] = _mm256_shuffle_ps(b, d, 0xee);
}

INLINE void transpose(Vec square[LANES])
{
    transpose_fours(square);
    transpose_fours(square + 4);
    UNROLLED
    for (int i = 0; i < 4; i++) {
        Vec upper = square[i], lower = square[i + 4];
        square[i] = _mm256_permute2f128_ps(upper, lower, 0x20);
        square[i + 4] = _mm256_permute2f128_ps(upper, lower, 0x31);
    }
}

#else

INLINE Vec multiply_add(Vec a, Vec b, Vec c)
{
#if defined(__aarch64__)
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

INLINE Vec larger(Vec a, Vec b)
{
    return choose(a > b, a, b);
}

INLINE Vec load_few(const float *from, int count)
{
    return (Vec){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

INLINE void store_few(float *to, int count, Vec x)
{
    for (int i = 0; i < LANES - 1; i++)
        if (i < count)
            to[i] = x[i];
}

INLINE void zip(Vec a, Vec b, Vec *low, Vec *high)
{
    *low = (Vec){a[0], b[0], a[1], b[1]};
    *high = (Vec){a[2], b[2], a[3], b[3]};
}

typedef uint16_t VecHalves __attribute__((vector_size(2 * LANES)));

INLINE VecBits load_halves(const void *from)
{
    VecHalves halves;
    memcpy(&halves, from, sizeof halves);
    return __builtin_convertvector(halves, VecBits);
}

INLINE void store_halves(void *to, VecBits x)
{
    VecHalves halves = __builtin_convertvector(x, VecHalves);
    memcpy(to, &halves, sizeof halves);
}

INLINE Vec high_halves(VecBits a, VecBits b)
{
    VecBits first = {a[0], a[2], b[0], b[2]}, second = {a[1], a[3], b[1], b[3]};
    return (Vec)(first >> 16 | (second & 0xffff0000));
}

/* A subnormal f16 is a normal f32, and is reached without passing through one that would be flushed. */
INLINE Vec load_f16(const void *from)
{
    VecMask halves = (VecMask)load_halves(from), size = halves & 0x7fff;
    Vec subnormal = __builtin_convertvector(size, Vec) * 0x1p-24F;
    Vec normal = (Vec)(((size << 13) + ((127 - 15) << 23)) | ((size >= 0x7c00) & 0x7f800000));
    return (Vec)((VecBits)choose(size < 0x400, subnormal, normal) | (VecBits)(halves ^ size) << 16);
}

INLINE Vec load_int8(const int8_t *from)
{
    return (Vec){from[0], from[1], from[2], from[3]};
}

INLINE void transpose(Vec square[LANES])
{
    Vec a, b, c, d;
    zip(square[0], square[2], &a, &b);
    zip(square[1], square[3], &c, &d);
    zip(a, c, &square[0], &square[1]);
    zip(b, d, &square[2], &square[3]);
}

#endif

/* These take the number of elements left in the row, so that one loop serves for its body and its ragged end. */
INLINE Vec load_part(const float *from, int64_t left)
{
    return __builtin_expect(left >= LANES, 1) ? load(from) : load_few(from, left);
}

INLINE Vec load_part_or(const float *from, int64_t left, float filler)
{
    if (__builtin_expect(left >= LANES, 1))
        return load(from);
    return choose(lane_numbers() < (int32_t)left, load_few(from, left), splat(filler));
}

INLINE void store_part(float *to, int64_t left, Vec x)
{
    if (__builtin_expect(left >= LANES, 1))
        store(to, x);
    else
        store_few(to, left, x);
}

INLINE VecBits load_halves_part(const uint16_t *from, int64_t left)
{
    if (__builtin_expect(left >= LANES, 1))
        return load_halves(from);
#if defined(KERNELS_AVX512)
    return (VecBits)_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16((1U << max64(left, 0)) - 1, from));
#else
    uint16_t padded[LANES];
    for (int i = 0; i < LANES; i++)
        padded[i] = i < left ? from[i] : 0;
    return load_halves(padded);
#endif
}

INLINE void store_halves_part(uint16_t *to, int64_t left, VecBits x)
{
    if (__builtin_expect(left >= LANES, 1)) {
        store_halves(to, x);
        return;
    }
#if defined(KERNELS_AVX512)
    _mm512_mask_cvtepi32_storeu_epi16(to, (1U << left) - 1, (__m512i)x);
#else
    for (int i = 0; i < LANES - 1; i++)
        if (i < left)
            to[i] = (uint16_t)x[i];
#endif
}

/* The nearest BF16, or the even one of two, in the low half of each lane. A NaN is kept from carrying into its sign. */
INLINE VecBits bf16_bits(Vec x)
{
    VecBits bits = (VecBits)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (VecBits)choose(x != x, splat(NAN), (Vec)rounded) >> 16; /* NOLINT(misc-redundant-expression) */
}

/* c + the two products of the pairs of BF16 in each lane, in the order that AVX512-BF16 adds them. */
INLINE Vec multiply_add_pairs(VecBits a, VecBits b, Vec c)
{
#if defined(KERNELS_AVX512BF16)
    return _mm512_dpbf16_ps(c, (__m512bh)a, (__m512bh)b);
#else
    c = multiply_add((Vec)(a & 0xffff0000), (Vec)(b & 0xffff0000), c);
    return multiply_add((Vec)(a << 16), (Vec)(b << 16), c);
#endif
}

/* The lower 16 bits of each lane of a, and then of b. */
INLINE Vec low_halves(VecBits a, VecBits b)
{
    return high_halves(a << 16, b << 16);
}

/* Adds to each sums[j] the two products of the pairs of int16 in each lane of a and of vector j of b. The sums are
 * int32. Through intrinsics, gcc 12 keeps each sum in two registers, one for each type, and spills them. */
INLINE void multiply_add_int16(Vec *sums, Vec a, const float *b, const int vectors)
{
    UNROLLED
    for (int j = 0; j < vectors; j++) {
        Vec right = load(b + j * LANES);
#if defined(KERNELS_AVX512VNNI)
        __asm__("vpdpwssd %2, %1, %0" : "+v"(sums[j]) : "v"(a), "v"(right));
#elif defined(KERNELS_AVX2VNNI)
        __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums[j]) : "x"(a), "x"(right));
#elif defined(KERNELS_AVX512) || defined(KERNELS_AVX2)
        Vec product;
        if (LANES == 8 && j + 1 < vectors) { /* Zen 3 is 6% faster with the multiplications side by side */
            __asm__("vpmaddwd %4, %3, %2; vpmaddwd %5, %3, %3; vpaddd %2, %0, %0; vpaddd %3, %1, %1"
                    : "+x"(sums[j]), "+x"(sums[j + 1]), "=&x"(product), "+x"(a)
                    : "x"(right), "x"(load(b + (j + 1) * LANES)));
            return;
        }
        __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sums[j]), "=&v"(product) : "v"(a), "v"(right));
#else
        VecMask lows = ((VecMask)((VecBits)a << 16) >> 16) * ((VecMask)((VecBits)right << 16) >> 16);
        sums[j] = (Vec)((VecBits)sums[j] + (VecBits)lows + (VecBits)(((VecMask)a >> 16) * ((VecMask)right >> 16)));
#endif
    }
}

/* The same as load_part(), of any floating type. */
INLINE Vec load_stored(DType type, const void *from, int64_t left)
{
    if (type == TYPE_F32)
        return load_part(from, left);
    if (type == TYPE_BF16)
        return (Vec)(load_halves_part(from, left) << 16);
    uint16_t padded[LANES] = {0};
    if (__builtin_expect(left < LANES, 0))
        from = memcpy(padded, from, left * sizeof *padded);
    return load_f16(from);
}

/* Calls the INLINE function with `type` as a constant first argument, so that each type has its own loops. */
#define FOR_STORED_TYPE(type, function, ...)                  \
    ((type) == TYPE_F32    ? function(TYPE_F32, __VA_ARGS__)  \
     : (type) == TYPE_BF16 ? function(TYPE_BF16, __VA_ARGS__) \
                           : function(TYPE_F16, __VA_ARGS__))

INLINE Vec absolute(Vec x)
{
    return (Vec)((VecMask)x & INT32_MAX);
}

INLINE Vec square_root(Vec x)
{
#if defined(KERNELS_AVX512)
    return _mm512_sqrt_ps(x);
#elif defined(KERNELS_AVX2)
    return _mm256_sqrt_ps(x);
#else
    return (Vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
#endif
}

/* x 2^n, for whole n within 250 of 0. */
INLINE Vec times_power_of_two(Vec x, Vec n)
{
#if defined(KERNELS_AVX512)
    return _mm512_scalef_ps(x, n);
#else
    /* Adding 1.5 * 2^23 leaves a whole number in the low bits. It takes two factors to reach 0 and infinity. */
    VecBits exponents = (VecBits)(n + (0x1.8p23F + 2 * 127)) & 0x1ff, half = exponents >> 1;
    return x * (Vec)(half << 23) * (Vec)((exponents - half) << 23);
#endif
}

INLINE float sum_of_lanes(Vec x)
{
    UNROLLED
    for (int width = LANES; width > 1; width /= 2) {
        Vec low, high;
        zip(x, x, &low, &high);
        x = low + high;
    }
    return x[0];
}

INLINE float largest_lane(Vec x)
{
    UNROLLED
    for (int width = LANES; width > 1; width /= 2) {
        Vec low, high;
        zip(x, x, &low, &high);
        x = larger(low, high);
    }
    return x[0];
}
