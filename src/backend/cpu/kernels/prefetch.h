/* Software prefetching, with which a GEMM hides the latency of memory. */
#pragma once

#include "backend/cpu/kernels/kernels.h"

/* A block of an operand. */
typedef Tensor Patch;

/* What a caller will need next. It is fetched a few lines at a time, while the arithmetic leaves memory idle. */
typedef struct {
    Patch patches[4];
} PrefetchList;

/* Walks through the cache lines of a GEMM's upcoming patches. */
typedef struct {
    uintptr_t line, row_end;
    int64_t pace; /* lines at each fetch */
    const Patch *patch, *patches_end;
    int64_t next_row;
} Prefetcher;

static inline Prefetcher prefetcher_start(const PrefetchList *prefetch, int64_t fetches)
{
    const Patch *first = prefetch->patches, *end = first + COUNT_OF(prefetch->patches);
    int64_t lines = 0;
    for (const Patch *patch = first; patch < end; patch++)
        lines += patch->rows * (patch->cols * dtype_size(patch->type) / LINE_BYTES + 1);
    return (Prefetcher){.pace = fetches > 0 ? ceil_div(lines, fetches) : 0, .patch = first, .patches_end = end};
}

INLINE bool start_next_row(Prefetcher *ahead)
{
    for (; ahead->next_row >= ahead->patch->rows; ahead->next_row = 0)
        if (++ahead->patch == ahead->patches_end)
            return false;
    uintptr_t start = (uintptr_t)address_in(ahead->patch, ahead->next_row++, 0);
    ahead->line = start - start % LINE_BYTES;
    ahead->row_end = start + ahead->patch->cols * dtype_size(ahead->patch->type);
    return true;
}

INLINE void prefetch_next(Prefetcher *ahead)
{
    for (int64_t i = ahead->pace; i > 0; i--) {
        if (ahead->line >= ahead->row_end && !start_next_row(ahead)) {
            ahead->pace = 0;
            return;
        }
        fetch_line(ahead->line);
        ahead->line += LINE_BYTES;
    }
}
