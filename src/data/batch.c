#include "data/batch.h"

#include "base/words.h"

Answer answer_copy(const Answer *answer)
{
    Answer copy = {string_copy(answer->task), string_copy(answer->prompt), {0}, answer->benchmark};
    for (int64_t i = 0; i < answer->references.count; i++)
        ARRAY_PUSH(&copy.references, string_copy(answer->references.items[i]));
    return copy;
}

void answer_free(Answer *answer)
{
    free(answer->task);
    free(answer->prompt);
    strings_free(&answer->references);
    *answer = (Answer){0};
}

bool answer_is_of_conversation(const Answer *answer)
{
    return answer->benchmark && equal(answer->benchmark, CONVERSATION);
}

static void add_run(Ids *ids, Ids *offsets, const int32_t *run, int64_t length)
{
    if (offsets->count == 0)
        ARRAY_PUSH(offsets, 0);
    ids_append(ids, run, length);
    assert(ids->count <= INT32_MAX);
    ARRAY_PUSH(offsets, (int32_t)ids->count);
}

void batch_add(Batch *batch, const int32_t *source, int64_t source_length, const int32_t *target, int64_t target_length)
{
    add_run(&batch->source, &batch->source_offsets, source, source_length);
    add_run(&batch->target, &batch->target_offsets, target, target_length);
    batch->examples++;
}

void batch_broadcast(Batch *batch, Mesh *mesh)
{
    batch->tokens_elsewhere = batch->labels_elsewhere = 0;
    BROADCAST(mesh, batch->examples);
    Ids *lists[] = {&batch->source, &batch->source_offsets, &batch->target, &batch->target_offsets};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        BROADCAST_ARRAY(mesh, lists[i]);
    BROADCAST_ARRAY(mesh, &batch->token_extras);
    BROADCAST_ARRAY(mesh, &batch->example_extras);
}

int64_t batch_tokens(const Batch *batch)
{
    return batch->source.count + batch->target.count + batch->tokens_elsewhere;
}

int64_t count_labels(const Batch *batch)
{
    int64_t count = batch->labels_elsewhere;
    for (int64_t i = 0; i < batch->target.count; i++)
        count += batch->target.items[i] >= 0;
    return count;
}

void batch_clear(Batch *batch)
{
    for (int64_t e = 0; e < batch->answers.count; e++)
        answer_free(&batch->answers.items[e]);
    batch->examples = batch->answers.count = 0;
    batch->source.count = batch->source_offsets.count = 0;
    batch->target.count = batch->target_offsets.count = 0;
    batch->token_extras.count = batch->example_extras.count = 0;
    batch->tokens_elsewhere = batch->labels_elsewhere = 0;
}

void batch_free(Batch *batch)
{
    batch_clear(batch);
    free(batch->answers.items);
    free(batch->source.items);
    free(batch->source_offsets.items);
    free(batch->target.items);
    free(batch->target_offsets.items);
    free(batch->token_extras.items);
    free(batch->example_extras.items);
    *batch = (Batch){0};
}
