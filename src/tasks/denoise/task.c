/* task=pt: an encoder-decoder learns to restore corrupted text, as T5 was pre-trained. */
#include "tasks/task.h"

#include "base/words.h"
#include "models/family.h"
#include "store/model/resize_vocabulary.h"
#include "tasks/denoise/spans.h"
#include "tokenizer/resize.h"

static bool check_model(const Model *model, const char *name, Error *err)
{
    return model->family->has_encoder ||
           refuse(err, "task=pt needs an encoder, and %s has none; it learns from text under task=lm", name);
}

static ExampleLimits limits(const Settings *settings, const Model *model)
{
    (void)model;
    return span_layout(settings, span_row_length(settings)).lengths;
}

static bool count_sentinels(const Settings *settings, int64_t least, int64_t *count, Error *err)
{
    if (!objective_sentinels(settings, count, err))
        return false;
    *count = min64(max64(*count, least), MOST_SENTINELS);
    return true;
}

/* The part of a sentinel's name before its number, or NULL if sentinels have no names, as in ByT5. */
static char *name_stem(const Tokenizer *tokenizer)
{
    const Vocabulary *vocabulary = tokenizer_vocabulary(tokenizer);
    if (vocabulary->sentinel_count == 0)
        return string_copy("<extra_id_");
    int64_t length;
    const char *first = tokenizer_piece(tokenizer, vocabulary->sentinels[0], &length);
    return ends_with(first, "<extra_id_0>") ? string_format("%.*s", (int)(length - strlen("0>")), first) : NULL;
}

static bool grow(StoredModel *stored, const ModelRequest *request, const Strings *names, Error *err)
{
    if (stored->weights)
        return stored_model_grow(stored, names, NULL, err);
    AUTO_ANCESTRY unused = {0};
    Tokenizer *tokenizer = tokenizer_grow(stored->tokenizer, names, &unused, err);
    return tokenizer && stored_model_adopt(stored, request, tokenizer, err);
}

static bool add_sentinels(StoredModel *stored, const ModelRequest *request, int64_t count, bool is_frozen,
                          Reporter *reporter, Error *err)
{
    int32_t present = tokenizer_vocabulary(stored->tokenizer)->sentinel_count;
    if (count <= present)
        return true;

    AUTO_FREE char *stem = name_stem(stored->tokenizer);
    if (!stem || is_frozen)
        return refuse(err,
                      "this run asks for %" PRId64 " sentinels, but %s has %d and can take no more; shorten "
                      "data.input_length, or raise data.mean_noise_span_length",
                      count, stem ? "the frozen embedding" : "a vocabulary of bytes", present);
    AUTO_STRINGS names = {0};
    for (int64_t number = present; number < count; number++)
        ARRAY_PUSH(&names, string_format("%s%" PRId64 ">", stem, number));
    if (!grow(stored, request, &names, err))
        return false;
    report_note(reporter,
                "the tokenizer's %d sentinels become %" PRId64 " (vocab.sentinels), and the embedding has %" PRId64
                " rows",
                present, count, stored->model->vocabulary);
    return true;
}

const Task denoise_task = {
    .name = "pt",
    .data = {RECORDS_TEXT, .add_objectives = add_denoising_objectives},
    .usually_from_scratch = true,
    .source_length_key = "data.input_length",
    .check_model = check_model,
    .count_sentinels = count_sentinels,
    .add_sentinels = add_sentinels,
    .limits = limits,
};
