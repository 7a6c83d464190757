/* spiece.model: SentencePiece's ModelProto, read into a spec and written from one. */
#pragma once

#include "tokenizer/spec.h"

/* Fills an empty spec with the model's own pieces, rules and special ids. Sentinels are not appended. */
bool spiece_read(StringView model, TokenizerSpec *spec, Error *err);
/* The pieces alone, whatever the rules are. */
bool spiece_read_pieces(StringView model, TokenizerSpec *spec, Error *err);

/* The first `pieces` pieces, as a file for SentencePiece's users. */
void spiece_write(const TokenizerSpec *spec, int32_t pieces, Buffer *model);

/* A model that leaves its input as it is and only splits it, never into a `suppressed` token. */
void spiece_write_segmenter(const TokenizerSpec *spec, const bool *suppressed, Buffer *model);

/* The byte that a piece such as <0x0A> stands for, or -1. */
int spiece_byte(StringView piece);
