/* Runs the model with a KV cache for one batch of requests. When one ends, a waiting request takes its slot.
 *
 * The cache has room for 64 to 512 new tokens, or for twice as many as a request has generated. A request that outgrows
 * it continues under a new decoder, which prefills its sequence again. Doubling keeps that cheap, and memory follows
 * what is generated instead of max_new_tokens. */
#pragma once

#include "generate/request.h"
#include "graph/program.h"

typedef struct Decoder Decoder;

/* The first `slots` of the requests start at once, and the others wait. They must be unfinished, and must outlive the
 * decoder. `sharding` is NULL if the weights are whole. */
Decoder *decoder_new(Backend *backend, const Sharding *sharding, Request *const *requests, int64_t count,
                     int64_t slots);
void decoder_free(Decoder *decoder);
DEFINE_AUTO(Decoder, decoder_free)

/* For one request of a decoder-only model, with one beam. Its KV cache has room for later, longer prompts too. */
Decoder *decoder_new_to_keep(Backend *backend, Request *const *request);
/* Hands such a decoder another request, which then reuses the cache as far as its tokens are the same. Returns how far
 * that is, or -1 if there is no room for it. */
int64_t decoder_continue(Decoder *decoder, Request *request);

/* The arena that `request` needs alone with its largest KV cache, if it generates to its limit. */
int64_t decoder_peak_arena_bytes(Backend *backend, const Sharding *sharding, Request request);

/* The caller gives it an arena with program_place(). */
Program *decoder_program(const Decoder *decoder);

/* With split weights, rank 0 has the decoder, and each other rank compiles its own part of the same program. */
void decoder_send_program(Decoder *decoder, Mesh *mesh);
Program *decoder_receive_program(Backend *backend, const Sharding *sharding, const Model *model, Mesh *mesh);

/* Whether any request is waiting, or is unfinished and has room left in the KV cache. */
bool decoder_is_busy(const Decoder *decoder);

typedef enum { STEP_TAKEN, STEP_INTERRUPTED, STEP_NOT_FINITE } StepOutcome;

/* Fills the free slots, and generates one token in each. After any outcome but STEP_TAKEN, the decoder can only be
 * freed. */
StepOutcome decoder_step(Decoder *decoder, Interrupt *interrupt);
