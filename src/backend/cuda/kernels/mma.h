/* Four ways to multiply tiles (matrix multiply-accumulate, MMA): bf16 by warpgroups on Hopper, bf16 or tf32 by warps on
 * Ampere and later, and true fp32. All leave a warp's results in a Patch, so the code between two matmuls is written
 * once. Each has:
 *
 *     matmul_nt(sums, outer, inner)      sums += the warp's rows of outer, times inner transposed
 *     matmul_nn(sums, weights, inner)    sums += weights times inner
 *     await(sums...)                     before those are touched again
 */
#pragma once

#include "backend/cuda/kernels/tiles.h"

/* A block has `Rows` rows of the outer operand, and takes `Width` columns of a head and `Step` rows of the inner one at
 * a time. `Resident` blocks share a multiprocessor, which bounds their registers. A `General` one also takes a soft
 * cap, and heads wider than a tile. It has a single buffer for inner tiles, so that in fp32 it fits a T4's 64 KiB. */
template <template <int, int> class Tile, int Rows, int Width, int Step, int Resident, bool General> struct Mma {
    static constexpr int ROWS = Rows, WIDTH = Width, STEP = Step, RESIDENT = Resident;
    static constexpr int THREADS = Rows / WARP_ROWS * WARP, BUFFERS = General ? 1 : 2;
    static constexpr int ROWS_IN_STEP = WARP_ROWS; /* of the warps that must multiply together */
    static constexpr bool GENERAL = General, ASYNCHRONOUS = false;
    using OuterTile = Tile<Rows, Width>;
    using InnerTile = Tile<Step, Width>;
    using Loader = TileLoader<THREADS, InnerTile>;
    using Element = typename OuterTile::Element;

    static DEVICE void await_tiles()
    {
        await_copies();
        __syncthreads();
    }

    template <class... Patches> static DEVICE void await(Patches &...)
    {
    }
};

template <int Rows, int Width, int Step, int Resident>
struct HopperMma : Mma<SwizzledTile, Rows, Width, Step, Resident, false> {
    static constexpr bool COMPILED = ON_HOPPER, ASYNCHRONOUS = true;
    static constexpr int ROWS_IN_STEP = 4 * WARP_ROWS;

    static DEVICE void await_tiles()
    {
        await_copies();
        show_to_warpgroups();
        __syncthreads();
    }

    template <class Tile> static DEVICE uint64_t descriptor(const Tile &tile, int first_row, int row, int col)
    {
        return descriptor_of(&tile, first_row * (Tile::PITCH / 8) + tile.place(row, col) / 8);
    }

    /* The sums start from zero, since the head is a single tile. */
    static DEVICE void matmul_nt(Patch<Step> &sums, const SwizzledTile<Rows, Width> &outer,
                                 const SwizzledTile<Step, Width> &inner)
    {
        int first_row = Rows > ROWS_IN_STEP ? uniform(warp_number() / 4) * ROWS_IN_STEP : 0;
        open_warpgroup_batch();
        start_multiply_nt<false, Step>(sums.of, descriptor(outer, first_row, 0, 0), descriptor(inner, 0, 0, 0));
        UNROLLED
        for (int k = 16; k < Width; k += 16)
            start_multiply_nt<true, Step>(sums.of, descriptor(outer, first_row, 0, k), descriptor(inner, 0, 0, k));
        close_warpgroup_batch();
    }

    static DEVICE void matmul_nn(Patch<Width> &sums, const Patch<Step> &weights, const SwizzledTile<Step, Width> &inner)
    {
        uint32_t a[Step / 16][4];
        UNROLLED
        for (int k = 0; k < Step; k += 16)
            weights.pack(a[k / 16], k);
        pin(a), pin(sums.of);
        open_warpgroup_batch();
        UNROLLED
        for (int k = 0; k < Step; k += 16) {
            UNROLLED
            for (int n = 0; n < Width; n += 64)
                start_multiply_nn(&sums.of[n / 8], a[k / 16], descriptor(inner, 0, k, n));
        }
        close_warpgroup_batch();
    }

    template <class... Patches> static DEVICE void await(Patches &...sums)
    {
        await_warpgroup();
        (pin(sums.of), ...);
    }
};

template <int Width, int Step, int Resident, bool General = false>
struct Bf16Mma : Mma<SwizzledTile, 64, Width, Step, Resident, General> {
    static constexpr bool COMPILED = FROM_AMPERE;

    static DEVICE void matmul_nt(Patch<Step> &sums, const SwizzledTile<64, Width> &outer,
                                 const SwizzledTile<Step, Width> &inner)
    {
        int lane = fresh_lane_number();
        UNROLLED
        for (int k = 0; k < Width; k += 16) {
            uint32_t a[4], b[4];
            load_matrices<false>(a, outer.at(warp_number() * WARP_ROWS + lane % 16, k + lane / 16 * 8));
            const uint16_t *first = inner.at(lane / 16 * 8 + lane % 8, k + lane / 8 % 2 * 8);
            UNROLLED
            for (int n = 0; n < Step; n += 16) {
                load_matrices<false>(b, first + inner.place(n, 0));
                multiply_bf16(sums.of[n / 8], a, b[0], b[1]);
                multiply_bf16(sums.of[n / 8 + 1], a, b[2], b[3]);
            }
        }
    }

    static DEVICE void matmul_nn(Patch<Width> &sums, const Patch<Step> &weights, const SwizzledTile<Step, Width> &inner)
    {
        int lane = fresh_lane_number();
        UNROLLED
        for (int k = 0; k < Step; k += 16) {
            uint32_t a[4], b[4];
            weights.pack(a, k);
            UNROLLED
            for (int n = 0; n < Width; n += 16) {
                load_matrices<true>(b, inner.at(lane % 16, n % 64 + lane / 16 * 8) + inner.place(k, n / 64 * 64));
                multiply_bf16(sums.of[n / 8], a, b[0], b[1]);
                multiply_bf16(sums.of[n / 8 + 1], a, b[2], b[3]);
            }
        }
    }
};

struct Tf32Mma : Mma<PaddedTile, 64, 64, 32, 2, true> {
    static constexpr bool COMPILED = FROM_AMPERE;

    static DEVICE void matmul_nt(Patch<STEP> &sums, const OuterTile &outer, const InnerTile &inner)
    {
        int g = lane_number() / 4, t = lane_number() % 4;
        const float *upper = outer.rows[patch_row(0)], *lower = outer.rows[patch_row(1)];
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

struct Fp32Mma : Mma<PaddedTile, 64, 64, 32, 2, true> {
    static constexpr bool COMPILED = true;

    static DEVICE void matmul_nt(Patch<STEP> &sums, const OuterTile &outer, const InnerTile &inner)
    {
        auto four = [](const float &first) { return *reinterpret_cast<const float4 *>(&first); };
        NOT_UNROLLED
        for (int k = 0; k < WIDTH; k += 4) {
            float4 rows[2] = {four(outer.rows[patch_row(0)][k]), four(outer.rows[patch_row(1)][k])};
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
