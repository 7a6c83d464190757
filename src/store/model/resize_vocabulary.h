/* Gives a stored model a smaller or larger vocabulary: its tokenizer, config, embedding and head change together. The
 * model must have a tokenizer and weights. On failure it is as it was. */
#pragma once

#include "data/sources/corpus.h"
#include "store/model/folder.h"

/* Keeps the pieces that the corpus's training documents use, or else exactly `pieces`, as tokenizer_trim() does. */
bool stored_model_trim(StoredModel *stored, Corpus *corpus, int64_t pieces, Reporter *reporter, Error *err);

/* A new token's rows are the mean of those of the pieces that used to spell it. So it starts out meaning much the same,
 * and its logit is never above all of theirs. */
bool stored_model_grow(StoredModel *stored, const Strings *tokens, Reporter *reporter, Error *err);

/* The same for characters that it could not write, as tokenizer_add_characters() adds them. Its embedding and head then
 * train, even beside adapters. It needs no weights. */
bool stored_model_add_characters(StoredModel *stored, const Strings *characters, Error *err);
