#include "backend/cpu/blocks.h"

enum { BLOCK_ELEMENTS = 16384, LEAST_BAND_ROWS = 16 };

Partition partition_every(const Tensor *matrix, int64_t rows)
{
    return (Partition){matrix->rows, matrix->cols, rows, max64(matrix->cols, 1)};
}

Partition partition_rows(const Tensor *matrix)
{
    return partition_every(matrix, ceil_div(BLOCK_ELEMENTS, max64(matrix->cols, 1)));
}

Partition partition_elements(const Tensor *matrix)
{
    Partition partition = partition_rows(matrix);
    partition.block_cols = min64(partition.block_cols, BLOCK_ELEMENTS);
    return partition;
}

Partition partition_bands(const Tensor *matrix)
{
    Partition partition = partition_rows(matrix);
    partition.block_rows = max64(max64(partition.block_rows, LEAST_BAND_ROWS), ceil_div(matrix->rows, MOST_BANDS));
    return partition;
}

/* Rows without columns still get a block: an op may owe each of them a result. */
static int64_t blocks_across(Partition partition)
{
    return max64(ceil_div(partition.cols, partition.block_cols), 1);
}

int64_t block_count(Partition partition)
{
    return ceil_div(partition.rows, partition.block_rows) * blocks_across(partition);
}

typedef struct {
    const Call *call;
    Partition partition;
    BlockFunction *function;
    int64_t pieces;
} BlockLoop;

/* A piece is a run of neighbouring blocks, so that memory is read in long streams. */
static void run_blocks(const void *context, int64_t piece, int worker)
{
    (void)worker;
    const BlockLoop *loop = context;
    Partition partition = loop->partition;
    int64_t count = block_count(partition), across = blocks_across(partition);
    for (int64_t index = count * piece / loop->pieces; index < count * (piece + 1) / loop->pieces; index++) {
        int64_t row = index / across * partition.block_rows, col = index % across * partition.block_cols;
        Block block = {index, row, min64(row + partition.block_rows, partition.rows), col,
                       min64(col + partition.block_cols, partition.cols)};
        loop->function(loop->call, block);
    }
}

void for_each_block(const Call *call, Partition partition, BlockFunction *function)
{
    enum { PIECES_PER_THREAD = 16 };
    BlockLoop loop = {call, partition, function,
                      min64(block_count(partition), PIECES_PER_THREAD * pool_size(call->pool))};
    pool_run(call->pool, loop.pieces, partition.rows * partition.cols / 2, run_blocks, &loop);
}
