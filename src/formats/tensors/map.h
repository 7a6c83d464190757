/* Tensors that lie uncompressed in one file. A format's reader works out where each one is; this reads them. */
#pragma once

#include "base/memory.h"
#include "formats/tensors/tensors.h"

enum { TENSORS_MAX_COUNT = 100000 }; /* in one file */

/* Element (i, j...) lies i * strides[0] + j * strides[1]... elements after byte `offset`. */
typedef struct {
    int64_t offset;
    int64_t strides[TENSOR_MAX_RANK];
} TensorPlace;

typedef struct {
    TensorSet tensors; /* closing it closes the map */
    char *path;
    int descriptor;
    int64_t size; /* of the file */
    ARRAY(TensorInfo) infos;
    ARRAY(TensorPlace) places;
    char *held; /* the bytes under tensor `held_index`, while a transposed tensor is being read */
    int held_index;
} TensorMap;

/* With no tensors yet. */
TensorMap *tensor_map_open(const char *path, Error *err);
void tensor_map_close(TensorMap *map);
DEFINE_AUTO(TensorMap, tensor_map_close)

/* NULL if the set is no map. */
const TensorMap *tensor_map_of(const TensorSet *tensors);

/* The elements from a tensor's first to its last, or -1 if an extent or stride is negative or absurdly large. */
int64_t tensor_span(const TensorInfo *info, const TensorPlace *place);

/* The place of a tensor in row-major order. */
TensorPlace tensor_place_dense(const TensorInfo *info, int64_t offset);

/* Copies the name. The caller has checked that the tensor's span lies within the file. */
void tensor_map_add(TensorMap *map, TensorInfo info, TensorPlace place);
