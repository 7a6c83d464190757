/* What a sequence so far rules out: transformers' logits processors, and its stop strings. As there, they see the
 * decoder's whole input, which includes a decoder-only model's prompt. */
#pragma once

#include "generate/sampling.h"

/* Applies repetition_penalty and no_repeat_ngram_size, and unless `may_end` bans the end tokens. Beam search applies
 * them to log-probabilities, and the other strategies to logits. The result may point into `*storage`, which the caller
 * frees. It always leaves a token to choose. */
Logits logits_process(Logits logits, const Decoding *decoding, const Ids *sequence, const Ids *ends, bool may_end,
                      float **storage);

/* Whether a stop string ends within `token`, if that follows `sequence`. */
bool completes_stop_string(const Decoding *decoding, const Ids *sequence, int32_t token);
