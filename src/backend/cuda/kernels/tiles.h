/* Tiles in shared memory, and three implementations of a warp's matrix multiply-accumulate (MMA): bf16 or tf32 on the
 * tensor cores, or true fp32. A block keeps an outer tile of TILE rows, 16 to a warp, and loops over inner tiles of the
 * other operand. All three leave a warp's results in the layout that instructions.h describes, so the code between two
 * matmuls is written once. */
#pragma once

#include "backend/cuda/kernels/view.h"

constexpr int TILE = 64, WARP_ROWS = 16, TILE_THREADS = TILE / WARP_ROWS * WARP;

/* A warp's 16 x Cols results. A lane has two rows of them, and two neighbouring columns in every eight. */
template <int Cols> struct Patch {
    float of[Cols / 8][4] = {};

    static DEVICE int row(int half)
    {
        return lane_number() / 4 + 8 * half;
    }

    /* body(element, half, col) for each of the lane's. */
    template <class Body> DEVICE void each(const Body &body)
    {
        each_with(*this, [&](float &element, float &, int half, int col) { body(element, half, col); });
    }

    template <class Body> DEVICE void each_with(Patch &other, const Body &body)
    {
        UNROLLED
        for (int n = 0; n < Cols / 8; n++) {
            UNROLLED
            for (int i = 0; i < 4; i++)
                body(of[n][i], other.of[n][i], i / 2, 8 * n + lane_number() % 4 * 2 + i % 2);
        }
    }
};

/* The part of an operand that a tile, or a warp's results, stand for. `rows` and `cols` may be more than fit, or 0. */
struct Region {
    const View &view;
    int first_row, rows, first_col, cols;
    bool aligned; /* every row of it begins and ends at a multiple of 16 bytes */
};

template <class Element, int Rows, int Width> struct alignas(16) Tile {
    static constexpr int PIECE = 16 / sizeof(Element);
    Element rows[Rows][Width + PIECE]; /* the spare piece starts each row in other banks */

    /* The block starts to fill it, with zeros beyond the region. */
    DEVICE void load(const Region &from)
    {
        constexpr int ACROSS = Width / PIECE, DOWN = TILE_THREADS / ACROSS;
        int col = (int)threadIdx.x % ACROSS * PIECE, first = (int)threadIdx.x / ACROSS;
        if (from.aligned) {
            const Element *piece = &from.view.at<Element>(from.first_row + first, from.first_col + col);
            int rows_left = col < from.cols ? from.rows - first : 0;
            UNROLLED
            for (int down = 0; down < Rows; down += DOWN, piece += DOWN * from.view.stride)
                start_copy(&rows[first + down][col], piece, down < rows_left);
            return;
        }
        NOT_UNROLLED
        for (int i = (int)threadIdx.x; i < Rows * Width; i += TILE_THREADS) {
            int r = i / Width, c = i % Width;
            rows[r][c] =
                r < from.rows && c < from.cols ? from.view.at<Element>(from.first_row + r, from.first_col + c) : 0;
        }
    }
};

/* Into the warp's 16 rows of a region. */
template <int Width> DEVICE void store_patch(const Region &to, Patch<Width> &patch)
{
    UNROLLED
    for (int half = 0; half < 2; half++) {
        int row = warp_number() * WARP_ROWS + patch.row(half);
        UNROLLED
        for (int n = 0; n < Width / 8; n++) {
            int col = 8 * n + lane_number() % 4 * 2;
            const float *pair = &patch.of[n][2 * half];
            if (row >= to.rows || col >= to.cols)
                continue;
            if (to.aligned && to.view.type == TYPE_BF16) {
                uint16_t *place = &to.view.at<uint16_t>(to.first_row + row, to.first_col + col);
                *reinterpret_cast<uint32_t *>(place) = pack_bf16(pair[0], pair[1]);
                continue;
            }
            to.view.store_one(to.first_row + row, to.first_col + col, pair[0]);
            if (col + 1 < to.cols)
                to.view.store_one(to.first_row + row, to.first_col + col + 1, pair[1]);
        }
    }
}

/* Each Mma has two matmuls:
 *
 *     matmul_nt(sums, outer, inner)      sums += the warp's rows of outer, times inner transposed
 *     matmul_nn(sums, weights, inner)    sums += weights times inner
 *
 * It takes WIDTH columns of a head at a time and STEP rows of `inner`, which rotates through BUFFERS tiles. */
template <class Stored, int Width, int Step, int Buffers> struct Mma {
    static constexpr int WIDTH = Width, STEP = Step, BUFFERS = Buffers;
    static constexpr int RESIDENT = sizeof(Stored) * Width <= 128 ? 3 : 2; /* blocks on a multiprocessor */
    using OuterTile = Tile<Stored, TILE, Width>;
    using InnerTile = Tile<Stored, Step, Width>;
};

template <int Width, int Step> struct Bf16Mma : Mma<uint16_t, Width, Step, 2> {
    static constexpr bool ON_TENSOR_CORES = true;

    static DEVICE void matmul_nt(Patch<Step> &sums, const typename Bf16Mma::OuterTile &outer,
                                 const typename Bf16Mma::InnerTile &inner)
    {
        int lane = lane_number();
        UNROLLED
        for (int k = 0; k < Width; k += 16) {
            uint32_t a[4], b[4];
            load_matrices<false>(a, &outer.rows[warp_number() * WARP_ROWS + lane % 16][k + lane / 16 * 8]);
            UNROLLED
            for (int n = 0; n < Step; n += 16) {
                load_matrices<false>(b, &inner.rows[n + lane / 16 * 8 + lane % 8][k + lane / 8 % 2 * 8]);
                multiply_bf16(sums.of[n / 8], a, b[0], b[1]);
                multiply_bf16(sums.of[n / 8 + 1], a, b[2], b[3]);
            }
        }
    }

    static DEVICE void matmul_nn(Patch<Width> &sums, const Patch<Step> &weights,
                                 const typename Bf16Mma::InnerTile &inner)
    {
        int lane = lane_number();
        UNROLLED
        for (int k = 0; k < Step; k += 16) {
            const float *left = weights.of[k / 8], *right = weights.of[k / 8 + 1];
            uint32_t b[4], a[4] = {pack_bf16(left[0], left[1]), pack_bf16(left[2], left[3]),
                                   pack_bf16(right[0], right[1]), pack_bf16(right[2], right[3])};
            UNROLLED
            for (int n = 0; n < Width; n += 16) {
                load_matrices<true>(b, &inner.rows[k + lane % 16][n + lane / 16 * 8]);
                multiply_bf16(sums.of[n / 8], a, b[0], b[1]);
                multiply_bf16(sums.of[n / 8 + 1], a, b[2], b[3]);
            }
        }
    }
};

struct Tf32Mma : Mma<float, 64, 32, 2> {
    static constexpr bool ON_TENSOR_CORES = true;

    static DEVICE void matmul_nt(Patch<STEP> &sums, const OuterTile &outer, const InnerTile &inner)
    {
        int g = lane_number() / 4, t = lane_number() % 4;
        const float *upper = outer.rows[warp_number() * WARP_ROWS + g],
                    *lower = outer.rows[warp_number() * WARP_ROWS + g + 8];
        NOT_UNROLLED
        for (int k = 0; k < WIDTH; k += 8) {
            uint32_t a[4] = {round_to_tf32(upper[k + t]), round_to_tf32(lower[k + t]), round_to_tf32(upper[k + t + 4]),
                             round_to_tf32(lower[k + t + 4])};
            UNROLLED
            for (int n = 0; n < STEP; n += 8)
                multiply_tf32(sums.of[n / 8], a, round_to_tf32(inner.rows[n + g][k + t]),
                              round_to_tf32(inner.rows[n + g][k + t + 4]));
        }
    }

    /* A lane has the weights of rows 2t and 2t + 1, and the instruction wants t and t + 4. A sum has no order to keep,
     * so the rows of `inner` are renumbered to suit. */
    static DEVICE void matmul_nn(Patch<WIDTH> &sums, const Patch<STEP> &weights, const InnerTile &inner)
    {
        int g = lane_number() / 4, t = lane_number() % 4;
        UNROLLED
        for (int k = 0; k < STEP; k += 8) {
            const float *w = weights.of[k / 8], *even = inner.rows[k + 2 * t], *odd = inner.rows[k + 2 * t + 1];
            uint32_t a[4] = {round_to_tf32(w[0]), round_to_tf32(w[2]), round_to_tf32(w[1]), round_to_tf32(w[3])};
            UNROLLED
            for (int n = 0; n < WIDTH; n += 8)
                multiply_tf32(sums.of[n / 8], a, round_to_tf32(even[n + g]), round_to_tf32(odd[n + g]));
        }
    }
};

/* One buffer, so that it fits the 64 KiB of a T4. */
struct Fp32Mma : Mma<float, 64, 32, 1> {
    static constexpr bool ON_TENSOR_CORES = false;

    static DEVICE void matmul_nt(Patch<STEP> &sums, const OuterTile &outer, const InnerTile &inner)
    {
        auto four = [](const float &first) { return *reinterpret_cast<const float4 *>(&first); };
        NOT_UNROLLED
        for (int k = 0; k < WIDTH; k += 4) {
            int first = warp_number() * WARP_ROWS;
            float4 rows[2] = {four(outer.rows[first + sums.row(0)][k]), four(outer.rows[first + sums.row(1)][k])};
            sums.each([&](float &sum, int half, int col) {
                float4 a = rows[half], b = four(inner.rows[col][k]);
                sum = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
            });
        }
    }

    /* The four lanes that share a row's weights hand them round. */
    static DEVICE void matmul_nn(Patch<WIDTH> &sums, const Patch<STEP> &weights, const InnerTile &inner)
    {
        NOT_UNROLLED
        for (int t = 0; t < 4; t++) {
            UNROLLED
            for (int k = 0; k < STEP / 4; k++) {
                const float *outer = &weights.of[k / 2][k % 2], *row = inner.rows[k / 2 * 8 + 2 * t + k % 2];
                int holder = lane_number() / 4 * 4 + t;
                float weight[2] = {__shfl_sync(ALL_LANES, outer[0], holder), __shfl_sync(ALL_LANES, outer[2], holder)};
                sums.each([&](float &sum, int half, int col) { sum = fmaf(weight[half], row[col], sum); });
            }
        }
    }
};
