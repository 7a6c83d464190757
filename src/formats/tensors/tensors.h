/* A lazy state dict: named tensors that are read in chunks, as fp32, from files, a device, a copy in memory, or a view
 * that renames or trims them. Loading, saving and converting each stream from one, so they need memory for only a
 * chunk. */
#pragma once

#include "base/dtype.h"
#include "base/error.h"

enum { TENSOR_MAX_RANK = 8, TENSOR_PIECE = 1 << 18 /* elements: a good length for one read */ };

typedef struct {
    const char *name;
    int rank;
    int64_t shape[TENSOR_MAX_RANK];
    DType stored_type;
} TensorInfo;

typedef struct TensorSet TensorSet;
struct TensorSet {
    int count;
    const TensorInfo *infos;
    /* Elements [first, first + count) of tensor `index`, in row-major order. */
    bool (*read)(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err);
    void (*close)(TensorSet *self);
};

static inline void tensors_close(TensorSet *tensors)
{
    tensors->close(tensors);
}
DEFINE_AUTO(TensorSet, tensors_close)

int64_t tensor_elements(const TensorInfo *info);

/* The index of `name`, or -1. */
int tensors_find(const TensorSet *tensors, const char *name);

bool tensor_shapes_equal(const TensorInfo *a, const TensorInfo *b);

/* "[32128, 512]", returned by value so that `shape_text(info).text` can stand in an argument list. */
typedef struct {
    char text[TENSOR_MAX_RANK * 22 + 2];
} ShapeText;
ShapeText shape_text(const TensorInfo *info);

/* Whether two tensors of one set have the same shape and values. */
bool tensors_compare(TensorSet *tensors, int a, int b, bool *same, Error *err);
