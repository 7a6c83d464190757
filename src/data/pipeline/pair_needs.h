/* What a model needs in order to take the pairs as they are: their characters, and room for their tokens.
 * One pass over the index finds both, and tokenizes only the pairs that might not fit. */
#pragma once

#include "data/pipeline/documents.h"
#include "tokenizer/characters.h"

typedef struct {
    int64_t in_sources[CODE_POINTS]; /* how often */
    bool in_targets[CODE_POINTS];
} PairCharacters;

typedef struct {
    PairCharacters *characters; /* of the training data; may be NULL */
    ExampleLimits room;         /* each side doubles until the pairs fit, or it reaches `most` */
    ExampleLimits most;
    bool keeps_whole; /* so a pair that would still be cut ends the pass, and is described in `too_long` */

    Error too_long;
    int64_t tokenized_bytes;
    ExampleLimits longest_bytes; /* of the pairs that were tokenized */
} PairNeeds;

/* Adds one source, or the sample of a streamed one. */
bool pair_needs_add(PairNeeds *needs, const ReadOptions *reading, Error *err);

/* What a vocabulary lacks of them: every character of the targets, which the model has to write, and those of the
 * sources too if enough of their text would be lost. */
Strings pair_characters_missing(const PairCharacters *characters, const Tokenizer *tokenizer);
