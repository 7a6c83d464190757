/* Opens a run's data and model. */
#pragma once

#include "data/pipeline/stream.h"

typedef struct {
    Corpus *corpus;
    Stream *train;
    Stream *held_out; /* NULL if there is nothing to evaluate on */
} RunData;
