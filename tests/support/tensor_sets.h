/* Tensors to write in tests, and ways to read them back. */
#pragma once

#include "formats/tensors/tensors.h"
#include "support/test.h"

/* Tensors whose values are a function of their place. `infos` must outlive them. */
TensorSet patterned_tensors(const TensorInfo *infos, int count);

/* A whole tensor, read in pieces of `piece` elements. */
float *read_whole_tensor(TensorSet *tensors, int index, int64_t piece);

/* The same names, shapes and bits, in the same order. */
void assert_same_tensors(TensorSet *a, TensorSet *b);

/* For a fuzz target: a file that opens must be readable to the end, and one that does not must be bad input. */
void check_opened_or_refused(TensorSet *tensors, const Error *err);
