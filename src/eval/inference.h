/* A forward pass whose results the caller reads. It reads the weights and changes nothing. */
#pragma once

#include "data/batch.h"
#include "store/model/loaded.h"

typedef enum {
    INFER_STATES, /* after the last norm */
    INFER_LOGITS,
    INFER_SCORES, /* a target token's log-probability, and 1 if it is the likeliest token or else 0 */
} InferenceOutput;

/* Floats in a row of that output. */
int64_t inference_width(const Model *model, InferenceOutput output);

/* Fills `rows` with a row for each target token of `batch`, from the position that predicts it. If the batch has no
 * target at all, there is one for each source token instead, from an encoder if the model has one. */
bool infer(const LoadedModel *loaded, const Batch *batch, InferenceOutput output, float *rows, Reporter *reporter,
           Error *err);
