#include "backend/cpu/blocks.h"

enum { BLOCK_ELEMENTS = 16384, LEAST_BAND_ROWS = 16 };

Cut cut_every(const Tensor *matrix, int64_t rows)
{
    return (Cut){matrix->rows, matrix->cols, rows, max64(matrix->cols, 1)};
}

Cut cut_between_rows(const Tensor *matrix)
{
    return cut_every(matrix, ceil_div(BLOCK_ELEMENTS, max64(matrix->cols, 1)));
}

Cut cut_anywhere(const Tensor *matrix)
{
    Cut cut = cut_between_rows(matrix);
    cut.block_cols = min64(cut.block_cols, BLOCK_ELEMENTS);
    return cut;
}

Cut cut_into_bands(const Tensor *matrix)
{
    Cut cut = cut_between_rows(matrix);
    cut.block_rows = max64(max64(cut.block_rows, LEAST_BAND_ROWS), ceil_div(matrix->rows, MOST_BANDS));
    return cut;
}

/* Rows without columns still get a block: an op may owe each of them a result. */
static int64_t blocks_across(Cut cut)
{
    return max64(ceil_div(cut.cols, cut.block_cols), 1);
}

int64_t block_count(Cut cut)
{
    return ceil_div(cut.rows, cut.block_rows) * blocks_across(cut);
}

typedef struct {
    const Call *call;
    Cut cut;
    BlockFunction *function;
    int64_t pieces;
} BlockLoop;

/* A piece is a run of neighbouring blocks, so that memory is read in long streams. */
static void run_blocks(const void *context, int64_t piece, int member)
{
    (void)member;
    const BlockLoop *loop = context;
    Cut cut = loop->cut;
    int64_t count = block_count(cut), across = blocks_across(cut);
    for (int64_t index = count * piece / loop->pieces; index < count * (piece + 1) / loop->pieces; index++) {
        int64_t row = index / across * cut.block_rows, col = index % across * cut.block_cols;
        Block block = {index, row, min64(row + cut.block_rows, cut.rows), col, min64(col + cut.block_cols, cut.cols)};
        loop->function(loop->call, block);
    }
}

void for_each_block(const Call *call, Cut cut, BlockFunction *function)
{
    enum { PIECES_PER_THREAD = 16 };
    BlockLoop loop = {call, cut, function, min64(block_count(cut), PIECES_PER_THREAD * team_size(call->team))};
    team_run(call->team, loop.pieces, cut.rows * cut.cols / 2, run_blocks, &loop);
}
