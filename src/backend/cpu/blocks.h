/* Partitions a matrix into blocks for the thread pool. The partition depends on the shape alone, so a sum that is
 * formed block by block comes out the same on any number of threads. */
#pragma once

#include "backend/cpu/kernel_set.h"

typedef struct {
    int64_t rows, cols;
    int64_t block_rows, block_cols;
} Partition;

typedef struct {
    int64_t index; /* in row-major order */
    int64_t row, row_end;
    int64_t col, col_end;
} Block;

/* Blocks of some thousands of elements. */
Partition partition_elements(const Tensor *matrix);
/* The same, but no row is split. */
Partition partition_rows(const Tensor *matrix);
/* Whole rows too, and at most MOST_BANDS blocks, for ops that keep a row of partial sums for each. */
Partition partition_bands(const Tensor *matrix);
enum { MOST_BANDS = 128 };
/* Whole rows, so many in each block. */
Partition partition_every(const Tensor *matrix, int64_t rows);

int64_t block_count(Partition partition);

typedef void BlockFunction(const Call *call, Block block);
void for_each_block(const Call *call, Partition partition, BlockFunction *function);
