/* Examples laid end to end. Example e is source[source_offsets[e] .. source_offsets[e + 1]), and its target likewise.
 * A model without an encoder reads the source as a prompt, and is taught to go on with the target. */
#pragma once

#include "dist/mesh.h"

enum { IGNORED_LABEL = -100 };

/* A model without an encoder also reads its target. A token that it must read but not learn, such as a user's later
 * turn, stands there as unlearnt(id), which is below IGNORED_LABEL. The function is its own inverse. */
static inline int32_t unlearnt(int32_t id)
{
    return IGNORED_LABEL - 1 - id;
}

/* Answer.benchmark of a conversation. Its prompt and reference are those of one reply. */
#define CONVERSATION "conversation"

/* What generated text is scored against. */
typedef struct {
    char *task;            /* scores are also given for each */
    char *prompt;          /* as it was before it was tokenised */
    Strings references;    /* any of them is right */
    const char *benchmark; /* a constant: a GLUE task's name, "natural-instructions", "squad", CONVERSATION or NULL */
} Answer;

Answer answer_copy(const Answer *answer);
void answer_free(Answer *answer);
bool answer_is_of_conversation(const Answer *answer);

/* {0} is empty. */
typedef struct {
    int64_t examples;
    Ids source, source_offsets;
    Ids target, target_offsets; /* labels, of which the negative ones are not learnt */
    ARRAY(Answer) answers;      /* one for each example of held-out text pairs; otherwise none */

    /* Empty unless the task and the model agree on more than ids: a struct of theirs for each token of `source`, and
     * another for each example. */
    Buffer token_extras, example_extras;

    /* On a mesh, the examples that other ranks train on may be empty here. These count what they hold. */
    int64_t tokens_elsewhere, labels_elsewhere;
} Batch;

void batch_add(Batch *batch, const int32_t *source, int64_t source_length, const int32_t *target,
               int64_t target_length);
/* All of it but the answers. */
void batch_broadcast(Batch *batch, Mesh *mesh);
/* On all ranks together: the tokens, and the labels that are learnt. */
int64_t batch_tokens(const Batch *batch);
int64_t count_labels(const Batch *batch);
void batch_clear(Batch *batch);
void batch_free(Batch *batch);
#define AUTO_BATCH __attribute__((cleanup(batch_free))) Batch

/* A batch in micro-batches, as even as possible. An epoch's short last batch may have fewer than are `wanted`. */
static inline int64_t micro_batch_count(int64_t examples, int64_t wanted)
{
    return min64(wanted, examples);
}

/* Empty beyond the last. */
static inline Range micro_batch_examples(int64_t examples, int64_t wanted, int64_t index)
{
    int64_t count = micro_batch_count(examples, wanted), first = min64(index, count) * examples / count;
    return (Range){first, min64(index + 1, count) * examples / count - first};
}

static inline int64_t micro_batch_of(int64_t examples, int64_t wanted, int64_t example)
{
    return ((example + 1) * micro_batch_count(examples, wanted) - 1) / examples;
}

/* The most tokens that one example can have. */
typedef struct {
    int64_t source, target;
} ExampleLimits;
