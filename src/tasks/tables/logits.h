/* What a model that reads tables makes of a batch of questions. It reads the weights and changes nothing. */
#pragma once

#include "models/inputs.h"

typedef struct {
    const Model *model;
    Program *program; /* the caller places it */
    ModelInputs inputs;
    int64_t capacity; /* examples at a time */
} TableReader;

/* For up to `examples` at a time, of up to `tokens` each. */
TableReader *table_reader_new(Backend *backend, const Model *model, int64_t examples, int64_t tokens);
void table_reader_free(TableReader *reader);
DEFINE_AUTO(TableReader, table_reader_free)

typedef ARRAY(float) LogitList;

/* {0} is empty, and so is each part that the model has no head for. */
typedef struct {
    /* One for each token of the batch's source; the sigmoid is the probability that it is part of the answer. A model
     * that selects one column gives each token its cell's logit, less 10,000 outside that column. */
    LogitList tokens;
    LogitList operators; /* table_traits(model)->operators for each example */
    LogitList classes;   /* table_traits(model)->classes for each example */
} TableLogits;

void table_logits_free(TableLogits *logits);
#define AUTO_TABLE_LOGITS __attribute__((cleanup(table_logits_free))) TableLogits

/* Replaces `logits` with those of a batch of any size, whose labels do not matter. Returns false if `interrupt`, which
 * may be NULL, cut it short. */
bool table_reader_run(TableReader *reader, const Batch *batch, Interrupt *interrupt, TableLogits *logits);
