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
} DrivenBatch;

/* Free `batch`, which starts as {0}, even on failure. */
bool driven_batch_read(DrivenBatch *batch, const pawl_batch *given, const Model *model, Error *err);
void driven_batch_free(DrivenBatch *batch);
#define AUTO_DRIVEN_BATCH __attribute__((cleanup(driven_batch_free))) DrivenBatch
