/* Scores a model's answers to the held-out examples. It reads the weights and changes nothing. */
#pragma once

#include "eval/loss.h"
#include "eval/metrics/metrics.h"
#include "generate/generator.h"
#include "store/model/folder.h"

typedef struct Scorer Scorer;

/* How answers are made and scored: by generating text, unless a task has its own way. */
typedef struct {
    bool (*fit_arena)(const Scorer *scorer, Backend *backend, int64_t held, int64_t *arena_bytes, Error *err);
    bool (*run)(const Scorer *scorer, const DeviceTensors *weights, const DeviceBlock *arena, Interrupt *interrupt,
                Reporter *reporter, Evaluation *result, Error *err);
    double (*expected_tokens)(const Scorer *scorer); /* that the model reads in a run; NULL if there is no telling */
} ScorerType;

/* From task_open_scorer(). {0} scores nothing. */
struct Scorer {
    const ScorerType *type; /* NULL if it is off */
    MetricChoice metrics;
    Decoding decoding;
    const StoredModel *stored;
    Stream *held_out;
    int64_t most_examples;
    SplitWeights split;
};

static inline bool scorer_is_on(const Scorer *scorer)
{
    return scorer->type != NULL;
}

/* Raises `*arena_bytes` to what the longest example needs, or refuses if that will not fit beside `held` bytes. */
bool scorer_fit_arena(const Scorer *scorer, Backend *backend, int64_t held, int64_t *arena_bytes, Error *err);

/* It overwrites `arena`, which may be NULL. */
bool scorer_run(const Scorer *scorer, const DeviceTensors *weights, const DeviceBlock *arena, Interrupt *interrupt,
                Reporter *reporter, Evaluation *result, Error *err);

/* The rest is for Task.choose_scorer. */

/* Generates text with generate.* and scores it, if eval.metrics names metrics or `by_default` is set. Unless the user
 * or the model says otherwise, an answer may have `least_tokens`, or as many as the longest target. */
bool scorer_use_generation(Scorer *scorer, const Settings *settings, bool by_default, int64_t least_tokens, Error *err);

/* Refuses any generate.* key on the command line, because of `reason`. */
bool check_no_generation_keys(const Settings *settings, const char *reason, Error *err);
