/* A caller's batch, checked and made ready for a model. */
#pragma once

#include "models/model.h"
#include "pawl.h"

/* What the encoder or the decoder reads. {0} if it has no part in the batch. */
typedef struct {
    Ids offsets, ids;
    int64_t longest;
} StackInput;

typedef struct {
    pawl_batch given; /* with zeros for the members that the caller's header did not have */
    StackInput encoder, decoder;
    int64_t labelled; /* tokens */
} CallerBatch;

/* Free `batch`, which starts as {0}, even on failure. */
bool caller_batch_read(CallerBatch *batch, const pawl_batch *given, const Model *model, Error *err);
void caller_batch_free(CallerBatch *batch);
#define AUTO_CALLER_BATCH __attribute__((cleanup(caller_batch_free))) CallerBatch
