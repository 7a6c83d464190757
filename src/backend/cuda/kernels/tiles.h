/* Tiles in shared memory. A block keeps an outer tile of one operand, 16 rows to a warp, and loops over inner tiles of
 * the other. */
#pragma once

#include "backend/cuda/kernels/view.h"

constexpr int WARP_ROWS = 16;

/* What follows from this one is worked out where it is used. Otherwise the compiler keeps it all in registers from one
 * step to the next, and spills. */
DEVICE int fresh_lane_number()
{
    uint32_t thread = threadIdx.x;
    pin(thread);
    return (int)(thread % WARP);
}

/* A warp's 16 x Cols results. A lane has two rows of them, and two neighbouring columns in every eight. */
template <int Cols> struct Patch {
    float of[Cols / 8][4] = {};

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

    /* Sixteen columns from `col` in bf16, as the left operand of the next matmul. */
    DEVICE void pack(uint32_t (&a)[4], int col) const
    {
        UNROLLED
        for (int i = 0; i < 4; i++)
            a[i] = pack_bf16(of[col / 8 + i / 2][i % 2 * 2], of[col / 8 + i / 2][i % 2 * 2 + 1]);
    }
};

/* The outer tile's row for one half of the lane's results. */
DEVICE int patch_row(int half)
{
    return warp_number() * WARP_ROWS + lane_number() / 4 + 8 * half;
}

/* The part of an operand that a tile, or a block's results, stand for. `rows` and `cols` may be more than fit, or 0. */
struct Region {
    const View &view;
    int first_row, rows, first_col, cols;
    bool aligned; /* every row of it begins and ends at a multiple of 16 bytes */
};

/* Of F32. The spare 16 bytes start each row in other banks. */
template <int Rows, int Width> struct alignas(16) PaddedTile {
    using Element = float;
    static constexpr int ROWS = Rows, WIDTH = Width, PITCH = Width + 4;
    float rows[Rows][PITCH];

    DEVICE int place(int row, int col) const
    {
        return row * PITCH + col;
    }
};

/* Of BF16, in panels of 64 columns. Piece p of 16 bytes in row r lies at p ^ r % 8, so that eight rows of any column
 * are in different banks. This is also the layout that wgmma reads. */
template <int Rows, int Width> struct alignas(1024) SwizzledTile {
    using Element = uint16_t;
    static constexpr int ROWS = Rows, WIDTH = Width, PITCH = 64;
    uint16_t elements[Rows * Width];

    DEVICE int place(int row, int col) const
    {
        return ((col >> 6) * Rows + row) * PITCH + ((col & 63) ^ (row & 7) << 3);
    }

    DEVICE const uint16_t *at(int row, int col) const
    {
        return &elements[place(row, col)];
    }
};

/* A thread's part in filling tiles from a region, one after the other down its rows, with zeros beyond it. */
template <int Threads, class Tile> struct TileLoader {
    using Element = typename Tile::Element;
    static constexpr int PIECE = 16 / sizeof(Element), ACROSS = Tile::WIDTH / PIECE, DOWN = Threads / ACROSS;
    static_assert(DOWN % 8 == 0 && Tile::ROWS % DOWN == 0, "a thread keeps its place in the swizzle");

    const char *piece = nullptr;
    int rows_left = 0, cols_left = 0;

    static DEVICE int own_row()
    {
        return (int)(threadIdx.x / ACROSS);
    }

    static DEVICE int own_col()
    {
        return (int)(threadIdx.x % ACROSS * PIECE);
    }

    DEVICE void seek(const Region &from)
    {
        piece = reinterpret_cast<const char *>(
            &from.view.at<Element>(from.first_row + own_row(), from.first_col + own_col()));
        cols_left = from.cols - own_col();
        rows_left = cols_left > 0 ? from.rows - own_row() : 0;
    }

    /* The copies only start. */
    DEVICE void load(Tile &tile, unsigned pitch, bool aligned)
    {
        Element *to = reinterpret_cast<Element *>(&tile) + tile.place(own_row(), own_col());
        if (aligned) {
            UNROLLED
            for (int down = 0; down < Tile::ROWS; down += DOWN)
                start_copy(to + down * Tile::PITCH, piece + (uint64_t)down * pitch, down < rows_left);
        } else {
            NOT_UNROLLED
            for (int i = 0; i < Tile::ROWS / DOWN * PIECE; i++) {
                int down = i / PIECE * DOWN, col = i % PIECE;
                auto *from = reinterpret_cast<const Element *>(piece + (uint64_t)down * pitch);
                to[down * Tile::PITCH + col] = down < rows_left && col < cols_left ? from[col] : 0;
            }
        }
        piece += (uint64_t)Tile::ROWS * pitch;
        rows_left -= Tile::ROWS;
    }
};

template <int Threads, class Tile> DEVICE void load_tile(Tile &tile, const Region &from)
{
    TileLoader<Threads, Tile> loader;
    loader.seek(from);
    loader.load(tile, from.view.pitch, from.aligned);
}

/* Neighbouring lanes trade halves, so that four of them write 32 bytes of a row, which is a whole sector. */
template <int Width> DEVICE void store_aligned_bf16(const Region &to, const Patch<Width> &patch)
{
    bool odd = lane_number() % 2;
    int first = lane_number() % 4 / 2 * 4 + (odd ? 8 : 0);
    UNROLLED
    for (int half = 0; half < 2; half++) {
        uint16_t *row = &to.view.at<uint16_t>(to.first_row + patch_row(half), to.first_col + first);
        int cols_left = patch_row(half) < to.rows ? to.cols - first : 0;
        UNROLLED
        for (int col = 0; col < Width; col += 16) {
            uint32_t words[4];
            patch.pack(words, col);
            uint32_t traded = __shfl_xor_sync(ALL_LANES, odd ? words[half] : words[2 + half], 1);
            uint2 four = {odd ? traded : words[half], odd ? words[2 + half] : traded};
            if (col < cols_left)
                *reinterpret_cast<uint2 *>(row + col) = four;
        }
    }
}

/* Into the warp's 16 rows of a region. */
template <class Element, int Width> DEVICE void store_patch(const Region &to, Patch<Width> &patch)
{
    if (sizeof(Element) == 2 && to.aligned)
        return store_aligned_bf16(to, patch);
    patch.each([&](float value, int half, int col) {
        if (patch_row(half) < to.rows && col < to.cols)
            to.view.at<Element>(to.first_row + patch_row(half), to.first_col + col) =
                sizeof(Element) == 2 ? (Element)pack_bf16(value, 0) : (Element)value;
    });
}
