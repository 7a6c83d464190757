/* Smaller and larger vocabularies, with what a model needs in order to follow them. */
#pragma once

#include "text/tokenizer.h"

/* For each new id, the old ids that it stands for: sources[ends[id - 1] .. ends[id]). A token that was kept has one. */
typedef struct {
    Ids sources, ends;
} Lineage;
/* The next new id. */
void lineage_add(Lineage *lineage, const int32_t *sources, int64_t count);
void lineage_free(Lineage *lineage);
#define AUTO_LINEAGE __attribute__((cleanup(lineage_free))) Lineage

/* Keeps the tokens whose `uses` are not 0, the added and special ones, and whatever it takes to make them, so the text
 * that was counted is split as before. Their order stays.
 *
 * If `pieces` is not 0, it is the number to keep, sentinels aside: the least used go, or the first unused ones stay.
 * `*lost` is the sum of the uses of those that went. */
Tokenizer *tokenizer_trim(const Tokenizer *tokenizer, const int64_t *uses, int64_t pieces, Lineage *lineage,
                          int64_t *lost, Error *err);

/* Gives the next ids to those of `tokens` that are new. Each stands for the pieces that used to spell it. */
Tokenizer *tokenizer_grow(const Tokenizer *tokenizer, const Strings *tokens, Lineage *lineage, Error *err);
