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

/* Adds the characters of the corpus's training targets that the model could not write, and appends them to the array
 * `added`. Its embedding and head then train, even beside adapters. It needs neither weights nor a tokenizer. */
bool stored_model_add_missing(StoredModel *stored, Corpus *corpus, Json *added, Reporter *reporter, Error *err);
