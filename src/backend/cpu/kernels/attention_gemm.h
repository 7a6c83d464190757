/* The GEMMs inside attention's tiles. In F32, keys and values are used where they lie. In BF16 and int16, a head's are
 * packed once for all of its queries, and a tile is rounded on its way into a GEMM.
 *
 * A `tile` has a row for each key, and `lanes` and `sums` one for each of the head's columns. All three have a lane for
 * each query, in rows BLOCK_QUERIES apart. */
#pragma once

#include "backend/cpu/kernels/attention.h"

/* A head's k or v. */
typedef struct {
    const Head *head;
    const Tensor *operand;
    Pair *plain, *transposed; /* in 16 bits, those that the caller has use for: each takes half of key_floats() */
} Keys;

/* Room for a tile in 16 bits, and for the scales of int16. */
typedef struct {
    _Alignas(64) Pair pairs[TILE_KEYS * (BLOCK_QUERIES / 2 + LANES) + LINE_FLOATS];
} RoundedTile;

/* The words that one packed key or value takes, whether it is transposed or not. Scales need a few more. */
static inline int64_t key_words(const Call *call)
{
    return is_bf16(call) ? padded_size(call) / 2 : is_int16(call) ? padded_size(call) * 3 / 4 : 0;
}

/* Room for all of a head's keys or values, packed in both ways; or in BF16, for their gradients in F32. */
static inline int64_t key_floats(const Call *call)
{
    return round_up(call->attributes->attention.max_keys, TILE_KEYS) * 2 * key_words(call);
}

static inline void scale_vectors(float *x, int64_t count, float scale)
{
    for (int64_t i = 0; i < count && scale != 1; i += LANES)
        store(x + i, load(x + i) * scale);
}

void prepare_keys(const Keys *keys) SHARED(prepare_keys);

/* A block of queries, as the `lanes` or the `rows` below. BF16 rows cannot be scaled. */
void prepare_lanes(const Call *call, float *lanes, Patch queries) SHARED(prepare_lanes);
void prepare_rows(const Call *call, float *rows, Patch queries, float scale) SHARED(prepare_rows);

/* tile = keys lanes */
void multiply_keys(float *tile, const Keys *keys, const float *lanes, Tile at, const PrefetchList *prefetch)
    SHARED(multiply_keys);

/* sums += keys^T tile */
void add_weighted_keys(float *sums, const Keys *keys, float *tile, Tile at, RoundedTile *spare,
                       const PrefetchList *prefetch) SHARED(add_weighted_keys);

/* to += tile rows. In BF16, `to` has room to be padded to whole squares. */
void add_to_keys(const Call *call, Patch to, float *tile, const float *rows, Tile at, RoundedTile *spare)
    SHARED(add_to_keys);
