/* Generates text for batches of prompts. It reads the weights and changes nothing. */
#pragma once

#include "data/batch.h"
#include "generate/request.h"
#include "graph/program.h"
#include "models/model.h"

typedef struct {
    /* One for each prompt: without the prompt or the start token, and with the end token if one was generated. */
    ARRAY(Ids) answers;
    ARRAY(Ranking) rankings;     /* one for each prompt; they borrow from the generator */
    int64_t complete;            /* this many leading answers are final; the others may still grow */
    ARRAY(FinishReason) reasons; /* of those */
    int64_t cached_tokens;       /* of the prompt, that a kept KV cache spared */
    bool interrupted;
} Generation;

void generation_free(Generation *generation);
#define AUTO_GENERATION __attribute__((cleanup(generation_free))) Generation

/* The label that answers prompt `e`, or NULL if its answer was generated. */
const char *generation_label(const Generation *generation, int64_t e);

/* Which kinds of cut have been noted. */
typedef struct {
    bool length, positions;
} CutNotes;

/* Says why answers were cut, once for each reason. */
void generation_note_cut(const Generation *generation, const Model *model, CutNotes *noted, Reporter *reporter);

/* Called after each step, for streaming. */
typedef struct Listener Listener;
struct Listener {
    void (*advanced)(Listener *self, const Generation *generation);
};

/* The ranks over which the weights are split. {0} is for whole weights. */
typedef struct {
    Mesh *mesh;
    const Sharding *sharding;
    Link *const *links;
} SplitWeights;

typedef struct {
    const Model *model;
    const DeviceTensors *weights;
    Decoding decoding;
    /* If not NULL, an arena that the generator may overwrite, such as the training step's. As many prompts as fit in it
     * are batched, and memory is allocated only for a prompt that does not fit alone. */
    const DeviceBlock *shared_arena;
    Listener *listener; /* or NULL */
    bool keeps_cache;   /* the prompts come one at a time, and each may begin with the last one and its answer */
    Reporter *reporter; /* or NULL; it hears of a prompt that is slow to read */
    SplitWeights split; /* then the interrupt must be collective, and the other ranks in generator_follow() */
    int64_t batch_size; /* the most prompts that are decoded together; 0 is USUAL_BATCH_SIZE */
    Progress progress;  /* if it has a label, the reporter hears of each answer; the caller ends the bar */
} GeneratorSetup;

/* A batch refills as its answers end, so a run is fastest with several batches of prompts. */
enum { USUAL_BATCH_SIZE = 64, BATCHES_PER_RUN = 8, USUAL_RUN_PROMPTS = USUAL_BATCH_SIZE * BATCHES_PER_RUN };

typedef struct Generator Generator;

/* The arena that one prompt of `length` tokens needs for the longest answer allowed. */
int64_t generator_least_bytes(Backend *backend, const Sharding *sharding, const Model *model, Decoding decoding,
                              int64_t length);

/* Nothing is planned or allocated until there are prompts to size it by. */
Generator *generator_new(GeneratorSetup setup);
void generator_free(Generator *generator);
DEFINE_AUTO(Generator, generator_free)

/* Answers the sources of `prompts`, however many. `first_index` counts the prompts that came before these: a sample
 * depends on its prompt's index, and not on its batch. `interrupt` may be NULL. Choices are read from
 * the prompts' text, in `prompts->answers`. Free `result` even on failure. */
bool generator_run(Generator *generator, const Batch *prompts, int64_t first_index, Interrupt *interrupt,
                   Generation *result, Error *err);

/* With split weights, the other ranks run their part of the model here, while rank 0 chooses the tokens. It returns
 * when rank 0 calls it too. Of the setup, it needs the model, the weights, the arena and the split. */
void generator_follow(GeneratorSetup setup, Interrupt *interrupt);
