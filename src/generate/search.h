/* The search for one prompt's answer: greedy, sampled or with beams. It is given logits, and knows nothing of how they
 * are made, so it can pause at any step and go on in other company. */
#pragma once

#include "base/random.h"
#include "generate/sampling.h"
#include "models/model.h"

typedef struct {
    Ids text;    /* all that the decoder reads; empty while the beam is not in use */
    float score; /* the log of its probability */
    int parent;  /* the beam that held this text, less its last token, a step ago */
} Beam;

typedef struct {
    const Model *model;
    const Decoding *decoding;
    const int32_t *source; /* for the encoder, if there is one */
    int64_t source_length;
    Random random;

    Beam *beams;
    int64_t given;      /* tokens at the start of every text: the start token, or without an encoder the prompt */
    int64_t made, most; /* tokens after those */
    bool done;
    Ids *answer; /* the caller's; it only ever grows */

    Choices finished; /* the best texts that a beam search has ended, as many as it has beams */
    Ids best;         /* the first of them */
} Search;

/* Refuses a prompt that the model has too few positions for. */
bool search_check_prompt(const Model *model, int64_t length, Error *err);

/* For a prompt that passes that check, and is the `place`-th that was asked. All arguments must outlive the search. */
Search search_begin(const Model *model, const Decoding *decoding, const int32_t *prompt, int64_t length, int64_t place,
                    Ids *answer);
void search_free(Search *search);

/* Makes one more token. `logits` has an entry for each beam, of which those in use are read. */
void search_advance(Search *search, const Logits *logits);

/* Whether a search that is done was stopped by the model's last position. */
bool search_ran_out_of_positions(const Search *search);
