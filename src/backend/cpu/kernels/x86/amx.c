/* The BF16 GEMM on Intel's tile unit. Its eight registers each hold 16 rows of 64 bytes: 0 to 3 are the quarters
 * of a square of c, 4 and 5 a step of a, and 6 and 7 a step of b. */
#include "backend/cpu/kernels/gemm_bf16.h"

enum { HALF = SQUARE / 2 };

/* Not the intrinsics: GCC's do not tell the compiler that they touch memory. */
#define TILE_MOVE(instruction, address, stride) \
    __asm__ volatile("" instruction : : "r"(address), "r"((stride) * (int64_t)sizeof(Pair)) : "memory")
#define TILE_LOAD(tile, from, stride) TILE_MOVE("tileloadd (%0,%1,1), %%tmm" #tile, from, stride)
#define TILE_STREAM(tile, from, stride) TILE_MOVE("tileloaddt1 (%0,%1,1), %%tmm" #tile, from, stride)
#define TILE_STORE(tile, to, stride) TILE_MOVE("tilestored %%tmm" #tile ", (%0,%1,1)", to, stride)
#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile : :)
#define TILE_MULTIPLY_ADD(c, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #c : :)

typedef struct {
    uint8_t palette, first_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} TileShapes;

/* Each thread has its own, which another library may have changed. Looking costs far less than setting. */
static void shape_tiles(void)
{
    static const TileShapes wanted = {.palette = 1, .row_bytes = {[0 ... 7] = 64}, .rows = {[0 ... 7] = HALF}};
    TileShapes found;
    __asm__ volatile("sttilecfg %0" : "=m"(found));
    if (memcmp(&found, &wanted, sizeof found) != 0)
        __asm__ volatile("ldtilecfg %0" : : "m"(wanted));
}

INLINE void load_sums(const float *from, int64_t stride)
{
    TILE_LOAD(0, from, stride);
    TILE_LOAD(1, from + HALF, stride);
    TILE_LOAD(2, from + HALF * stride, stride);
    TILE_LOAD(3, from + HALF * stride + HALF, stride);
}

INLINE void zero_sums(void)
{
    TILE_ZERO(0);
    TILE_ZERO(1);
    TILE_ZERO(2);
    TILE_ZERO(3);
}

INLINE void store_sums(float *to, int64_t stride)
{
    TILE_STORE(0, to, stride);
    TILE_STORE(1, to + HALF, stride);
    TILE_STORE(2, to + HALF * stride, stride);
    TILE_STORE(3, to + HALF * stride + HALF, stride);
}

/* b is streamed, so that it does not push a out of the nearest cache. */
INLINE void take_step(const Pair *a, int64_t a_stride, const Pair *b, int64_t b_stride)
{
    TILE_LOAD(4, a, a_stride);
    TILE_STREAM(6, b, b_stride);
    TILE_MULTIPLY_ADD(0, 4, 6);
    TILE_STREAM(7, b + HALF, b_stride);
    TILE_MULTIPLY_ADD(1, 4, 7);
    TILE_LOAD(5, a + HALF * a_stride, a_stride);
    TILE_MULTIPLY_ADD(2, 5, 6);
    TILE_MULTIPLY_ADD(3, 5, 7);
}

/* The usual case of finish_square(), in a third of the instructions. */
INLINE void finish_bf16_square(const Bf16Gemm *p, int64_t row, int64_t col, const float *square)
{
    uint16_t *c = (uint16_t *)address_in(&p->c, row, col);
    for (int i = 0; i < SQUARE; i++, square += SQUARE, c += p->c.stride) {
        Vec low = load(square), high = load(square + HALF);
        if (p->bias) {
            low += load(p->bias + col);
            high += load(p->bias + col + HALF);
        }
        _mm512_storeu_si512(c, (__m512i)_mm512_cvtne2ps_pbh(high, low));
    }
}

void gemm_bf16_amx(const Bf16Gemm *args)
{
    const Bf16Gemm p = *args;
    _Alignas(64) float square[SQUARE * SQUARE];
    Prefetcher ahead = plan_fetch_per_step(args);
    shape_tiles();
    for (int64_t row = 0; row < p.c.rows; row += SQUARE) {
        for (int64_t col = 0; col < p.c.cols; col += SQUARE) {
            bool whole = row + SQUARE <= p.c.rows && col + SQUARE <= p.c.cols;
            if (!p.start.data) {
                zero_sums();
            } else if (whole) {
                load_sums(row_of(&p.start, row) + col, p.start.stride);
            } else {
                start_square(&p, row, col, square);
                load_sums(square, SQUARE);
            }
            const Pair *a = p.a + row * p.a_stride, *b = p.b + col / SQUARE * p.b_panel_step;
            for (int64_t k = 0; k < p.pairs; k += STEP_PAIRS) {
                take_step(a + k, p.a_stride, b + k * p.b_stride, p.b_stride);
                prefetch_next(&ahead);
            }
            if (whole && p.c.type == TYPE_F32 && !p.bias) {
                store_sums(row_of(&p.c, row) + col, p.c.stride);
            } else {
                store_sums(square, SQUARE);
                if (whole && p.c.type == TYPE_BF16)
                    finish_bf16_square(&p, row, col, square);
                else
                    finish_square(&p, row, col, square);
            }
        }
    }
}
