/* The state of generation for one prompt: greedy, sampled, by beam search or by ranking labels. It is fed logits and
 * knows nothing of the KV cache, so it can pause at any step and continue in another batch. */
#pragma once

#include "base/random.h"
#include "generate/ranking.h"
#include "models/model.h"

typedef struct {
    Ids tokens;  /* the decoder's whole input; empty while the beam is not in use */
    float score; /* the sum of its log-probabilities */
    int parent;  /* the beam that it extended in the last step */
} Beam;

typedef struct {
    const Model *model;
    const Decoding *decoding;
    const int32_t *source; /* for the encoder, if there is one */
    int64_t source_length;
    Random random;

    Beam *beams;
    int64_t prefix_length;            /* of every beam: the start token, or for a decoder-only model the prompt */
    int64_t generated, max_generated; /* new tokens */
    int64_t min_generated;            /* before an end token */
    bool done;
    bool stopped; /* the answer ends with an end token or a stop string */
    Ids *answer;  /* the caller's; it only ever grows */

    Candidates finished; /* beam search's best finished hypotheses, at most one for each beam */
    Ids best;            /* the new tokens of the best of those */

    Ranking *ranking; /* the caller's, or NULL; `generated` is then the depth in the trie of labels */
} Request;

/* Refuses a prompt that the model has too few positions for. */
bool request_check_prompt(const Model *model, int64_t length, Error *err);

/* The prompt must pass that check. Its `index` among all prompts seeds sampling. All arguments must outlive the
 * request. */
Request request_new(const Model *model, const Decoding *decoding, const int32_t *prompt, int64_t length, int64_t index,
                    Ids *answer);
/* Makes a new request answer with the likeliest label. A prompt that leaves no room for the longest loses its start. */
void request_rank(Request *request, Ranking *ranking);
void request_free(Request *request);

/* Generates one token. `logits` has an entry for each beam, of which those in use are read. */
void request_advance(Request *request, const Logits *logits);

typedef enum {
    FINISH_STOP,      /* at an end token or a stop string */
    FINISH_LENGTH,    /* cut at max_new_tokens or max_length */
    FINISH_POSITIONS, /* cut at the model's last position */
} FinishReason;

/* Of a finished request. */
FinishReason request_finish_reason(const Request *request);
