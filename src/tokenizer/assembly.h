/* Between a spec, the tokenizer built from it, and its files. For this folder's use. */
#pragma once

#include "tokenizer/spec.h"
#include "tokenizer/tokenizer.h"

/* Takes the spec, even on failure. */
Tokenizer *tokenizer_build(TokenizerSpec *plan, Error *err);
const TokenizerSpec *tokenizer_spec(const Tokenizer *tokenizer);

/* The trainers. `documents` are valid UTF-8, and a short text may yield fewer than `pieces` pieces. */
TokenizerSpec *train_unigram(const Strings *documents, int pieces, Error *err);
TokenizerSpec *train_bpe(const Strings *documents, int pieces, Error *err);

typedef struct {
    TokenizerFile items[4];
    int count;
} TokenizerFiles;

void spec_write_files(const TokenizerSpec *plan, TokenizerFiles *files);
