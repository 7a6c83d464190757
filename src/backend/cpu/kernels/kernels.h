/* The kernels, one for each op of backend/op.h, and helpers to address their operands. */
#pragma once

#include "backend/cpu/blocks.h"
#include "backend/cpu/kernels/vector.h"

#define SYMBOL_TEXT(symbol) #symbol
#define SYMBOL_OF(symbol) __asm__(SYMBOL_TEXT(symbol))
/* Ends the declaration of a function that is called from other files of this folder. */
#define SHARED(name) SYMBOL_OF(PER_SET(cpu_##name))

#define DECLARE_KERNEL(kind, name) void run_##name(const Call *call) SHARED(name);
FOR_EACH_OP(DECLARE_KERNEL)

#define SCRATCH(name) int64_t name##_scratch(const Call *call) SHARED(name##_scratch)
SCRATCH(matmul);
SCRATCH(norm_grad);
SCRATCH(attention);
SCRATCH(attention_grad);
SCRATCH(adafactor);

/* OP_COLUMN_SUMS, for kernels that end in one. */
void sum_columns(ThreadPool *pool, Tensor x, Tensor out) SHARED(sum_columns);

static inline float *row_of(const Tensor *matrix, int64_t row)
{
    return (float *)matrix->data + row * matrix->stride;
}

/* Of any type. */
static inline char *address_in(const Tensor *matrix, int64_t row, int64_t col)
{
    return (char *)matrix->data + (row * matrix->stride + col) * dtype_size(matrix->type);
}

static inline float *row_if_present(const Tensor *matrix, int64_t row)
{
    return matrix->data ? row_of(matrix, row) : NULL;
}

static inline int32_t integer_at(const Tensor *column, int64_t row)
{
    return ((const int32_t *)column->data)[row * column->stride];
}

static inline uint64_t key_at(const Tensor *column, int64_t row)
{
    return ((const uint64_t *)column->data)[row * column->stride];
}

static inline Tensor dense_matrix(float *data, int64_t rows, int64_t cols)
{
    return (Tensor){data, rows, cols, cols, TYPE_F32};
}

enum { LINE_BYTES = 64 };

INLINE void fetch_line(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr): it may point anywhere */
}

/* Into the first-level cache too. */
INLINE void fetch_line_now(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 3); /* NOLINT(performance-no-int-to-ptr) */
}

/* The processor's own fetching stops at the end of each page, and falls behind a loop that has much to compute. */
enum { STREAM_LEAD_BYTES = 4096 };

INLINE void fetch_beyond(const void *address)
{
    fetch_line((uintptr_t)address + STREAM_LEAD_BYTES);
}

/* A row of an operand that may be F32 or BF16, which is taken to be part of a long stream. */
typedef struct {
    void *data;
    bool bf16;
} Row;

INLINE Row row_at(const Tensor *matrix, int64_t row)
{
    return (Row){address_in(matrix, row, 0), matrix->type == TYPE_BF16};
}

INLINE Row optional_row_at(const Tensor *matrix, int64_t row)
{
    return matrix->data ? row_at(matrix, row) : (Row){0};
}

INLINE Vec load_at(Row row, int64_t col, int64_t left)
{
    if (row.bf16) {
        fetch_beyond((uint16_t *)row.data + col);
        return load_stored(TYPE_BF16, (uint16_t *)row.data + col, left);
    }
    fetch_beyond((float *)row.data + col);
    return load_part((float *)row.data + col, left);
}

INLINE void store_at(Row row, int64_t col, int64_t left, Vec x)
{
    if (row.bf16) {
        fetch_beyond((uint16_t *)row.data + col);
        store_halves_part((uint16_t *)row.data + col, left, bf16_bits(x));
    } else {
        fetch_beyond((float *)row.data + col);
        store_part((float *)row.data + col, left, x);
    }
}

/* A sum of any length. Its lanes are emptied into a double before they can lose more than a few bits. */
typedef struct {
    Vec lanes;
    int pending;
    double settled;
} Sum;

INLINE double sum_total(const Sum *sum)
{
    return sum->settled + sum_of_lanes(sum->lanes);
}

INLINE void sum_add(Sum *sum, Vec terms)
{
    sum->lanes += terms;
    if (__builtin_expect(++sum->pending == 64, 0))
        *sum = (Sum){.settled = sum_total(sum)};
}

INLINE double mean_of(const float *x, int64_t count)
{
    Sum sum = {0};
    for (int64_t c = 0; c < count; c += LANES)
        sum_add(&sum, load_part(x + c, count - c));
    return sum_total(&sum) / max64(count, 1);
}
