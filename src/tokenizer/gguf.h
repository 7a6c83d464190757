/* A tokenizer as GGUF's tokenizer.* keys. */
#pragma once

#include "formats/tensors/gguf.h"
#include "tokenizer/tokenizer.h"

/* The vocabulary is padded to the embedding's `rows`. `start` opens a text if the tokenizer has no token for that, or
 * is -1, and any of `ends` stops generation. A tokenizer that llama.cpp cannot follow is refused. */
bool tokenizer_put_gguf(const Tokenizer *tokenizer, int64_t rows, int32_t start, const Ids *ends,
                        GgufMetadata *metadata, Error *err);
