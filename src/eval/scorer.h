/* Generates an answer to each held-out example, and scores them. It reads the weights and changes nothing. */
#pragma once

#include "eval/loss.h"
#include "eval/metrics/metrics.h"
#include "generate/generator.h"
#include "store/model/folder.h"

/* {0} scores nothing. */
typedef struct {
    MetricChoice metrics;
    bool of_tables; /* then there is nothing to generate */
    Decoding decoding;
    const StoredModel *stored;
    Stream *held_out;
    int64_t most_examples;
} Scorer;

/* From eval.metrics and generate.*. `held_out` may be NULL. */
bool scorer_settle(Scorer *scorer, const Settings *settings, const StoredModel *stored, Stream *held_out, Error *err);

static inline bool scorer_is_on(const Scorer *scorer)
{
    return scorer->held_out != NULL;
}

/* Raises `*arena_bytes` to what the longest prompt needs, or refuses if that will not fit beside `held` bytes. */
bool scorer_fit_arena(const Scorer *scorer, Backend *backend, int64_t held, int64_t *arena_bytes, Error *err);

/* It overwrites `arena`, which may be NULL. */
bool scorer_run(const Scorer *scorer, const DeviceTensors *weights, const DeviceBlock *arena, Interrupt *interrupt,
                Reporter *reporter, Evaluation *result, Error *err);
