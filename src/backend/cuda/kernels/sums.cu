#include "backend/cuda/kernels/sums.h"

ColumnSums sum_columns_of_bands(Call &call, View x)
{
    constexpr int64_t BAND_ROWS = 128;
    int64_t bands = ceil_div(x.rows, BAND_ROWS), across = ceil_div(x.cols, 4);
    ColumnSums partial = {call.take<Four<double>>(bands * across), (int)bands, (int)across};
    sum_columns(
        call, x.rows, bands, BAND_ROWS, x.cols, [=] __device__(int row, int col) { return x.load(row, col); },
        [=] __device__(int band, int col, Four<double> sums) { partial.at(band, col) = sums; });
    return partial;
}

void column_sums(Call &call, View x, View addend, View out)
{
    ColumnSums partial = sum_columns_of_bands(call, x);
    sum_columns(
        call, partial.bands, 1, partial.bands, x.cols,
        [=] __device__(int band, int col) { return partial.at(band, col); },
        [=] __device__(int, int col, Four<double> sums) {
            sums.add(addend.load(0, col));
            out.store(0, col, sums);
        });
}

void run_column_sums(Call &call)
{
    column_sums(call, call.in[COLUMN_SUMS_X], call.in[COLUMN_SUMS_ADDEND], call.out[0]);
}

struct Squares {
    View x, clip, of_bands;
    int64_t band_rows;

    static Squares of(const Op &op)
    {
        return {op.in[SQUARES_X], op.in[SQUARES_CLIP], op.out[SQUARES_OF_BANDS], op.attributes.band_rows};
    }

    int64_t blocks() const
    {
        return of_bands ? of_bands.rows : 0;
    }

    DEVICE Quad operator()(Loaded loaded, int = 0, int = 0) const
    {
        float scale = clip ? clip.at(0, CLIP_SCALE) : 1;
        return quad_of([&](int i) { return (loaded[i] * scale) * (loaded[i] * scale); });
    }

    DEVICE void run(unsigned band) const
    {
        sum_band(x, band_rows, band, of_bands, *this);
    }
};

void run_sum_squares(Call &call)
{
    launch_together<Squares>(call, OVER_BLOCK_BYTES);
    Squares squares = Squares::of(*call.ops);
    View x = squares.x, of_rows = call.out[SQUARES_OF_ROWS], of_columns = call.out[SQUARES_OF_COLUMNS];
    if (!of_rows)
        return;
    for_each_row(call, x.rows, [=] __device__(int row) {
        double sum = 0;
        for (int col = 4 * lane_number(); col < x.cols; col += 4 * WARP)
            sum += squares(x.load(row, col)).sum();
        sum = over_lanes(sum);
        if (lane_number() == 0)
            of_rows.at(0, row) = (float)sum;
    });
    sum_columns(
        call, x.rows, of_columns.rows, squares.band_rows, x.cols,
        [=] __device__(int row, int col) { return squares(x.load(row, col)); },
        [=] __device__(int band, int col, Four<double> sums) { of_columns.store(band, col, sums); });
}
