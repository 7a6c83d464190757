/* Declared tensors on their way to and from a device, a piece at a time. */
#pragma once

#include "formats/tensors/tensors.h"
#include "graph/device.h"

typedef struct {
    Params params;        /* the whole tensors, as a checkpoint has them */
    DeviceTensors *local; /* this rank's shards, in the same order */
} ShardedTensors;

/* Some elements of the tensor `index`. */
typedef struct {
    int64_t index;
    Range elements;
} TensorPiece;

/* For a 16-bit tensor, `values` are exact in its type, and are TENSOR_PIECE long whatever the piece is. For a
 * Q8_0 one they are whole blocks, and are quantized. */
void weights_put(DeviceTensors *tensors, TensorPiece piece, const float *values);
void weights_get(const DeviceTensors *tensors, TensorPiece piece, float *values);

/* Steps through all of `params`, from a piece of {0}. */
bool weights_next_piece(const Params *params, TensorPiece *piece);

/* From the tensor of the same name and size in `source`. A 16-bit one must have that type there too. */
bool weights_read_piece(const Params *params, TensorPiece piece, TensorSet *source, float *values, Error *err);

/* Reads all of `tensors` in that way. */
bool weights_load(DeviceTensors *tensors, TensorSet *source, Error *err);

typedef void PieceHandler(void *context, TensorPiece piece, float *values);

/* Those of `params` that are not frozen, as `give` has them on `backend` at the time of each read. Both must outlive
 * it. */
TensorSet *weights_view(const Params *params, const Backend *backend, PieceHandler *give, void *context);
