/* A set of tensors picked from other sets, under names of its own. */
#pragma once

#include "formats/tensors/tensors.h"

/* Empty. The functions below take only a set that came from here. */
TensorSet *tensor_view_new(void);

/* Tensor `index` of `source`, which must outlive the view. The name is copied. */
void tensor_view_add(TensorSet *view, const char *name, TensorSet *source, int index);

/* The same for a matrix, transposed. It is held in memory until its last element is read. */
void tensor_view_add_transposed(TensorSet *view, const char *name, TensorSet *source, int index);

/* Takes ownership: closing the view then closes `source` too. */
void tensor_view_own(TensorSet *view, TensorSet *source);

/* Follows tensor `*index` of any set through the views that only rename it, and updates the index. */
TensorSet *tensor_origin(TensorSet *tensors, int *index);
