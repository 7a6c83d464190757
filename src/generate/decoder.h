/* The model, with a cache, sized for a group of searches as they now stand. It takes them through one stretch of new
 * tokens. Those that need more go on under another decoder, which reads their texts anew: each stretch doubles the
 * length, so that costs little, and memory follows what is generated instead of what might be. */
#pragma once

#include "generate/search.h"
#include "graph/program.h"

typedef struct Decoder Decoder;

/* The searches, none of them done, must outlive it. */
Decoder *decoder_new(Backend *backend, Search *const *searches, int64_t count);
void decoder_free(Decoder *decoder);
DEFINE_AUTO(Decoder, decoder_free)

/* The arena that `search` would need by itself in its last stretch, if nothing ended it early. */
int64_t decoder_last_arena_bytes(Backend *backend, Search search);

/* The caller places it. */
Program *decoder_program(const Decoder *decoder);

/* Whether any search has more to do in this stretch. */
bool decoder_is_busy(const Decoder *decoder);

typedef enum { STEP_TAKEN, STEP_INTERRUPTED, STEP_NOT_FINITE } StepOutcome;

/* Advances each of those by a token. Unless the step is taken, the decoder is of no more use. */
StepOutcome decoder_step(Decoder *decoder, Interrupt *interrupt);
