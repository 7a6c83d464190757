/* An objective turns a row of running text into a source and a target. */
#pragma once

#include "config/settings.h"
#include "data/batch.h"
#include "tokenizer/tokenizer.h"

enum { SHORTEST_ROW = 2, MOST_OBJECTIVES = 8 };

typedef struct Objective Objective;
struct Objective {
    const Settings *settings;
    const Tokenizer *tokenizer;
    const Vocabulary *vocabulary;

    int64_t row_length; /* the most tokens of text in an example; any row from SHORTEST_ROW up to it may come */
    ExampleLimits limits;
    /* The example is a function of the row and the key. */
    void (*add_example)(const Objective *self, const int32_t *row, int64_t length, uint64_t key, Batch *batch);
};

/* Is given the first three members and fills in the rest, or refuses settings that it cannot meet. */
typedef bool ObjectiveOpener(Objective *self, Error *err);

/* The task's objectives. Each example draws one of them, by weight. */
typedef struct {
    Objective parts[MOST_OBJECTIVES];
    double shares[MOST_OBJECTIVES];
    int count;
    int64_t row_length; /* the shortest of the parts', so that none of them drops text */
    ExampleLimits limits;
} ObjectiveMix;

bool objective_mix(const Settings *settings, const Tokenizer *tokenizer, ObjectiveMix *mix, Error *err);
/* For data.train=synthetic, which has no rows. `tokenizer` may be NULL. */
ObjectiveMix objective_synthetic(const Settings *settings, const Tokenizer *tokenizer);
void objective_add_example(const ObjectiveMix *mix, const int32_t *row, int64_t length, uint64_t key, Batch *batch);

/* For TaskData.add_objectives. The shares must add up to 1. */
bool objective_mix_add(ObjectiveMix *mix, Objective common, ObjectiveOpener *open, double share, Error *err);
