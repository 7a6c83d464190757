#include "tasks/denoise/sentinels.h"

#include "base/words.h"
#include "store/model/resize_vocabulary.h"
#include "tasks/denoise/objectives.h"
#include "tokenizer/resize.h"

bool sentinels_count(const Settings *settings, int64_t least, int64_t *count, Error *err)
{
    if (!objective_sentinels(settings, count, err))
        return false;
    *count = min64(max64(*count, least), MOST_SENTINELS);
    return true;
}

/* What a sentinel's name has before its number, or NULL if they have no names, as ByT5's have not. */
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

bool sentinels_extend(StoredModel *stored, const ModelRequest *request, int64_t count, bool is_frozen,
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
