/* From text to ids and back, and from ids to states, logits and scores. */
#include "api/model.h"
#include "base/machine.h"
#include "base/words.h"
#include "eval/inference.h"
#include "generate/prompt.h"

_Static_assert(PAWL_STATES == (int)INFER_STATES && PAWL_LOGITS == (int)INFER_LOGITS && PAWL_SCORES == (int)INFER_SCORES,
               "the outputs have one order");

typedef struct {
    pawl_model *model;
    const char *text;
    enum { AS_PROMPT, WITH_SPECIAL_TOKENS, WITHOUT_SPECIAL_TOKENS } form;
    int32_t **ids;
    size_t *count;
} Encoding;

static bool drop_special_tokens(const Tokenizer *tokenizer, Ids *ids, Error *err)
{
    AUTO_FREE Ids added = {0};
    if (!tokenizer_encode(tokenizer, "", 0, ENCODE_PROMPT, &added, err))
        return false;
    int64_t before = added.count > 0 && added.items[0] == tokenizer_vocabulary(tokenizer)->begin;
    ids->count -= added.count;
    memmove(ids->items, ids->items + before, ids->count * sizeof *ids->items);
    return true;
}

static bool encode(const void *arguments, Error *err)
{
    const Encoding *given = arguments;
    const StoredModel *stored = given->model->loaded->stored;
    int64_t length = (int64_t)strlen(given->text);
    AUTO_FREE Ids ids = {0};
    ARRAY_RESERVE(&ids, 0);
    if (!prompt_check_tokenizer(stored, given->model->name, err) ||
        !(given->form == AS_PROMPT
              ? prompt_ids(stored, given->text, length, &ids, err)
              : tokenizer_encode(stored->tokenizer, given->text, length, ENCODE_PROMPT, &ids, err)) ||
        (given->form == WITHOUT_SPECIAL_TOKENS && !drop_special_tokens(stored->tokenizer, &ids, err)))
        return false;
    *given->ids = TAKE(ids.items);
    *given->count = ids.count;
    return true;
}

pawl_error *pawl_tokenize(pawl_model *model, const char *text, int32_t **ids, size_t *count)
{
    REQUIRE(model, text, ids, count);
    return call_run(model->session, NULL, encode, &(Encoding){model, text, AS_PROMPT, ids, count});
}

pawl_error *pawl_encode(pawl_model *model, const char *text, int add_special_tokens, int32_t **ids, size_t *count)
{
    REQUIRE(model, text, ids, count);
    Encoding encoding = {model, text, add_special_tokens ? WITH_SPECIAL_TOKENS : WITHOUT_SPECIAL_TOKENS, ids, count};
    return call_run(model->session, NULL, encode, &encoding);
}

static bool check_ids(const Model *model, const int32_t *ids, size_t count, Error *err)
{
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= model->vocabulary)
            return refuse(err, "ids[%zu] is %" PRId32 ", and the model's ids are from 0 to %" PRId64, i, ids[i],
                          model->vocabulary - 1);
    return true;
}

typedef struct {
    pawl_model *model;
    const int32_t *ids;
    size_t count;
    char **text;
} Spelling;

static bool decode(const void *arguments, Error *err)
{
    const Spelling *given = arguments;
    const StoredModel *stored = given->model->loaded->stored;
    if (!prompt_check_tokenizer(stored, given->model->name, err) ||
        !check_ids(stored->model, given->ids, given->count, err))
        return false;
    *given->text = tokenizer_decode(stored->tokenizer, given->ids, (int64_t)given->count, DECODE_SENTINELS);
    return true;
}

pawl_error *pawl_detokenize(pawl_model *model, const int32_t *ids, size_t count, char **text)
{
    REQUIRE(model, text);
    if (count > 0)
        REQUIRE(ids);
    return call_run(model->session, NULL, decode, &(Spelling){model, ids, count, text});
}

typedef struct {
    pawl_model *model;
    const pawl_sequences *prompts, *targets;
    size_t examples;
    int output;
    float **values;
    size_t *width;
} Inferring;

/* Appends sequence `e` to `ids`, which holds those before it. */
static bool read_sequence(const Model *model, const pawl_sequences *given, const char *name, size_t e, Ids *ids,
                          Ids *offsets, Error *err)
{
    int32_t length = given ? given->lengths[e] : 0;
    if (length < 0 || length > MOST_PROMPT_TOKENS || ids->count + length > INT32_MAX)
        return refuse(err, "%s %zu has %" PRId32 " tokens, and the limit is %d, or 2^31 together", name, e, length,
                      MOST_PROMPT_TOKENS);
    if (length > 0 && !check_ids(model, given->ids + ids->count, length, err))
        return error_in(err, "%s %zu", name, e);
    ids_append(ids, length > 0 ? given->ids + ids->count : NULL, length);
    ARRAY_PUSH(offsets, (int32_t)ids->count);
    return true;
}

static bool run_model(const void *arguments, Error *err)
{
    const Inferring *given = arguments;
    const Model *model = given->model->loaded->stored->model;
    if (given->output < PAWL_STATES || given->output > PAWL_SCORES)
        return refuse(err, "%d is not an output that pawl %s knows", given->output, pawl_version());
    AUTO_BATCH batch = {.examples = (int64_t)given->examples};
    ARRAY_PUSH(&batch.source_offsets, 0);
    ARRAY_PUSH(&batch.target_offsets, 0);
    for (size_t e = 0; e < given->examples; e++)
        if (!read_sequence(model, given->prompts, "prompt", e, &batch.source, &batch.source_offsets, err) ||
            !read_sequence(model, given->targets, "target", e, &batch.target, &batch.target_offsets, err))
            return false;
    if (given->targets && batch.examples > 0 && batch.target.count == 0)
        return refuse(err, "the targets are empty");

    int64_t width = inference_width(model, given->output);
    int64_t bytes = (given->targets ? batch.target.count : batch.source.count) * width * (int64_t)sizeof(float);
    AUTO_FREE float *values = bytes <= machine_available_memory(1) ? malloc(max64(bytes, 1)) : NULL;
    if (!values)
        return refuse(err, "there is not enough memory for %s of results; give fewer examples at a time",
                      human_bytes((double)bytes).text);
    if (!infer(given->model->loaded, &batch, given->output, values, &given->model->session->reporter, err))
        return false;
    *given->values = TAKE(values);
    *given->width = width;
    return true;
}

pawl_error *pawl_infer(pawl_model *model, const pawl_sequences *prompts, const pawl_sequences *targets, size_t examples,
                       int output, pawl_listener *listener, void *context, float **values, size_t *width)
{
    REQUIRE(model, prompts, values, width);
    REQUIRE(prompts->lengths, prompts->ids);
    if (targets)
        REQUIRE(targets->lengths, targets->ids);
    return call_run(model->session, &(Subscriber){listener, context}, run_model,
                    &(Inferring){model, prompts, targets, examples, output, values, width});
}
