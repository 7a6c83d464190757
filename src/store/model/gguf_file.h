/* A model as one GGUF file, for llama.cpp and the programs that are built on it. */
#pragma once

#include "store/model/stored_model.h"

/* The model must have no adapters. `weights` stands for its own, and `type` is that of the matrices. The file appears
 * whole or not at all, and `path` must be free. */
bool gguf_file_write(const char *path, const StoredModel *stored, TensorSet *weights, DType type, Error *err);

/* What can be refused without the weights, and so before they are downloaded. */
bool gguf_file_check(const char *path, const StoredModel *stored, Error *err);
