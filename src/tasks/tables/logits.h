/* What a model that reads tables makes of one window. It reads the weights and changes nothing. */
#pragma once

#include "models/inputs.h"

typedef ARRAY(float) LogitList;

typedef struct {
    const Model *model;
    Program *program; /* the caller places it */
    ModelInputs inputs;

    /* Of the latest example. Each is empty if the model has no head for it. The sigmoid of a token's logit is the
     * probability that it is part of the answer. A model that selects one column gives each token its cell's logit,
     * less 10,000 outside that column. */
    LogitList tokens, operators, classes;
} TableReader;

/* For an example of up to `tokens`. `sharding` is NULL for whole weights. */
TableReader *table_reader_new(Backend *backend, const Model *model, const Sharding *sharding, int64_t tokens);
void table_reader_free(TableReader *reader);
DEFINE_AUTO(TableReader, table_reader_free)

/* The batch has one example, whose labels do not matter. Returns false if `interrupt`, which may be NULL, cut it short,
 * or if the device broke. */
bool table_reader_run(TableReader *reader, const Batch *batch, Interrupt *interrupt);
