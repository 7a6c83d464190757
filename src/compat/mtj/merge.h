/* The shards of a step_N folder as whole tensors, merged as they are read. */
#pragma once

#include "formats/tensors/tensors.h"

/* Under transformers' names, the embedding first. */
TensorSet *mtj_weights_open(const char *folder, Error *err);

/* Of a full checkpoint, under the names that train/optim/optimizer.h gives Adam's state with summed biases. */
TensorSet *mtj_moments_open(const char *folder, Error *err);
