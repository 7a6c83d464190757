/* An objective turns a row of running text into a source and a target. Each one is a small file with one function. */
#pragma once

#include "base/settings.h"
#include "data/batch.h"
#include "text/tokenizer.h"

enum { SHORTEST_ROW = 2 };

typedef struct Objective Objective;
struct Objective {
    const Settings *settings;
    const Vocabulary *vocabulary;
    int64_t row_length; /* tokens of text in an example; held-out text may end with a shorter row */
    ExampleLimits limits;
    /* The example is a function of the row and the key. */
    void (*add_example)(const Objective *self, const int32_t *row, int64_t length, uint64_t key, Batch *batch);
};

/* Refuses settings that cannot be met with this vocabulary. */
bool span_corruption(const Settings *settings, const Vocabulary *vocabulary, Objective *objective, Error *err);
