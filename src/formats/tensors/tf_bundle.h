/* TensorFlow's checkpoints: PREFIX.index says where each variable lies in the files PREFIX.data-I-of-N. */
#pragma once

#include "formats/tensors/tensors.h"

/* The index of the checkpoint that `name` stands for, or NULL: `name` is its prefix or any of its files. */
char *tf_bundle_named(const char *name);

/* The same for a folder: the checkpoint that its file `checkpoint` names, or else that of the highest step. */
char *tf_bundle_in_folder(const char *folder);

/* The floating-point variables, by name. Each is checked against its checksum before any of it is given out. */
TensorSet *tf_bundle_open(const char *index, Error *err);

/* The variable global_step of a set that came from tf_bundle_open(), or -1. */
int64_t tf_bundle_step(const TensorSet *tensors);
