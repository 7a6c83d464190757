/* Sums over many rows, in double, of whatever term(row, col) gives for four neighbouring elements. */
#pragma once

#include "backend/cuda/kernels/view.h"

/* The block sums one band of x into its row of `of_bands`. It takes OVER_BLOCK_BYTES. */
template <class Term>
DEVICE void sum_band(const View &x, int64_t band_rows, unsigned band, const View &of_bands, const Term &term)
{
    constexpr unsigned AT_ONCE = 4; /* loads in flight: a band may be megabytes, and has only this block */
    int64_t first = band * band_rows, rows = x.rows - first < band_rows ? x.rows - first : band_rows;
    unsigned across = (x.cols + 3) / 4, quads = (unsigned)rows * across;
    double sum = 0;
    for (unsigned start = threadIdx.x; start < quads; start += AT_ONCE * BLOCK) {
        Loaded loaded[AT_ONCE] = {};
        UNROLLED
        for (unsigned i = 0; i < AT_ONCE; i++)
            if (unsigned at = start + i * BLOCK; at < quads)
                loaded[i] = x.load(first + at / across, at % across * 4);
        UNROLLED
        for (unsigned i = 0; i < AT_ONCE; i++)
            if (unsigned at = start + i * BLOCK; at < quads)
                sum += term(loaded[i], (int)(first + at / across), (int)(at % across * 4)).sum();
    }
    auto &of_warps = shared_as<double[WARPS]>();
    sum = warp_number() * WARP < (int)quads ? over_lanes(sum) : 0;
    if (lane_number() == 0)
        of_warps[warp_number()] = sum;
    __syncthreads();
    if (threadIdx.x > 0)
        return;
    for (int warp = 1; warp < WARPS; warp++)
        sum += of_warps[warp];
    of_bands.at(band) = (float)sum;
}

/* finish(band, col, sums) for every band of rows and every fourth column. A block takes 128 columns of a band, and each
 * of its warps every eighth row. */
template <class Term, class Finish>
void sum_columns(const Call &call, int64_t rows, int64_t bands, int64_t band_rows, int cols, Term term, Finish finish)
{
    using OfWarps = Four<double>[WARPS][WARP];
    unsigned across = (unsigned)ceil_div(cols, 4 * WARP);
    launch(call, bands * across, sizeof(OfWarps), [=] __device__ {
        int band = (int)(blockIdx.x / across), col = 4 * (int)(blockIdx.x % across * WARP + lane_number());
        int64_t first = band * band_rows, end = rows - first < band_rows ? rows : first + band_rows;
        Four<double> sums = {};
        UNROLLED_BY(4)
        for (int64_t row = first + warp_number(); row < (col < cols ? end : 0); row += WARPS)
            sums.add(term((int)row, col));
        auto &of_warps = shared_as<OfWarps>();
        of_warps[warp_number()][lane_number()] = sums;
        __syncthreads();
        if (warp_number() > 0 || col >= cols)
            return;
        for (int warp = 1; warp < WARPS; warp++)
            sums.add(of_warps[warp][lane_number()]);
        finish(band, col, sums);
    });
}

/* The first stage of summing a tall matrix's columns, which has work for the whole GPU. */
struct ColumnSums {
    Four<double> *of_bands;
    int bands, across;

    DEVICE Four<double> &at(int band, int col) const
    {
        return of_bands[(int64_t)band * across + col / 4];
    }
};
ColumnSums sum_columns_of_bands(Call &call, View x);
