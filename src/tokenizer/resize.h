/* Smaller and larger vocabularies, with the id mapping that resizing the embeddings needs. */
#pragma once

#include "tokenizer/tokenizer.h"

/* For each new id, the old ids that it stands for: sources[ends[id - 1] .. ends[id]). A token that was kept has one. */
typedef struct {
    Ids sources, ends;
} Ancestry;
/* The next new id. */
void ancestry_add(Ancestry *ancestry, const int32_t *sources, int64_t count);
void ancestry_free(Ancestry *ancestry);
#define AUTO_ANCESTRY __attribute__((cleanup(ancestry_free))) Ancestry

/* Keeps the tokens whose `uses` are not 0, the added and special ones, and the tokens that they are merged from, so the
 * text that was counted is split as before. Their order stays.
 *
 * If `pieces` is not 0, it is the number to keep, sentinels aside: the least used are dropped, or the first unused ones
 * kept. `*lost` is the sum of the uses of those that were dropped. */
Tokenizer *tokenizer_trim(const Tokenizer *tokenizer, const int64_t *uses, int64_t pieces, Ancestry *ancestry,
                          int64_t *lost, Error *err);

/* Gives the next ids to those of `tokens` that are new. Each stands for the pieces that used to encode it. */
Tokenizer *tokenizer_grow(const Tokenizer *tokenizer, const Strings *tokens, Ancestry *ancestry, Error *err);

/* Whether it is a Unigram vocabulary, as T5's is, which may lack a character or normalise it away. */
bool tokenizer_is_lossy(const Tokenizer *tokenizer);

/* Those of the code points marked in `wanted` that do not come back from encoding and decoding. */
Strings tokenizer_missing_characters(const Tokenizer *tokenizer, const bool *wanted);

/* As tokenizer_grow(), and from then on the spaces in a text are kept exactly, also around added tokens. */
Tokenizer *tokenizer_add_characters(const Tokenizer *tokenizer, const Strings *characters, Ancestry *ancestry,
                                    Error *err);
