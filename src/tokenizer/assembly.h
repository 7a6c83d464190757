/* Between a blueprint, the tokenizer built from it, and its files. For this folder's use. */
#pragma once

#include "tokenizer/spec.h"
#include "tokenizer/tokenizer.h"

/* Takes the blueprint, even on failure. */
Tokenizer *tokenizer_build(Blueprint *plan, Error *err);
const Blueprint *tokenizer_blueprint(const Tokenizer *tokenizer);

/* The trainers. `documents` are valid UTF-8, and a short text may yield fewer than `pieces` pieces. */
Blueprint *train_unigram(const Strings *documents, int pieces, Error *err);
Blueprint *train_bpe(const Strings *documents, int pieces, Error *err);

typedef struct {
    TokenizerFile items[4];
    int count;
} TokenizerFiles;

void blueprint_write_files(const Blueprint *plan, TokenizerFiles *files);
