#include "data/pairs.h"

#include <string.h>

#include "base/random.h"

Intake intake_for_counting(const Settings *settings)
{
    return (Intake){.vocabulary = INT32_MAX,
                    .caps = {settings->data.max_seq_len, settings->data.max_target_len},
                    .counts_only = true};
}

bool check_tokenizer_fits(const Tokenizer *tokenizer, int64_t vocabulary, Error *err)
{
    int32_t size = tokenizer_vocabulary(tokenizer)->size;
    return size <= vocabulary ||
           refuse(err, "the tokenizer has %d ids, beyond the model's vocabulary of %" PRId64, size, vocabulary);
}

void pair_clear(Pair *pair)
{
    answer_free(&pair->text);
    *pair = (Pair){.source = pair->source, .target = pair->target};
    pair->source.count = pair->target.count = 0;
}

void pair_free(Pair *pair)
{
    answer_free(&pair->text);
    free(pair->source.items);
    free(pair->target.items);
}

int64_t pair_bytes(const Pair *pair)
{
    if (!pair->text.prompt)
        return (pair->source.count + pair->target.count) * (int64_t)sizeof(int32_t);
    int64_t bytes = strlen(pair->text.prompt);
    for (int64_t i = 0; i < pair->text.references.count; i++)
        bytes += strlen(pair->text.references.items[i]);
    return bytes;
}

/* A prompt and its target share the model's positions, and the target may claim half. Its last token needs none. */
static ExampleLimits lengths_that_fit(const Pair *pair, const Intake *intake)
{
    ExampleLimits kept = {min64(pair->source.count, intake->caps.source),
                          min64(pair->target.count, intake->caps.target)};
    int64_t room = intake->longest + 1;
    if (positions_may_cut(intake)) {
        kept.target = min64(kept.target, max64(room - kept.source, ceil_div(room, 2)));
        kept.source = min64(kept.source, room - kept.target);
    }
    return kept;
}

static void remove_ids(Ids *ids, int64_t from, int64_t count)
{
    if (count > 0)
        memmove(ids->items + from, ids->items + from + count, (ids->count - from - count) * sizeof *ids->items);
    ids->count -= count;
}

/* The tokens that a tokenizer puts around a text, which outlast any cut. */
typedef struct {
    int64_t before, after;
} Frame;

/* A prompt loses its start, because its end is what the target follows from. */
static void cut_to_fit(Pair *pair, const Intake *intake, Frame source, Frame target)
{
    ExampleLimits kept = lengths_that_fit(pair, intake);
    pair->source_cut = kept.source < pair->source.count;
    pair->target_cut = false;
    for (int64_t i = kept.target; i < pair->target.count; i++)
        pair->target_cut |= pair->target.items[i] != IGNORED_LABEL;
    remove_ids(&pair->source, intake->source_is_prompt ? source.before : kept.source - source.after,
               pair->source.count - kept.source);
    remove_ids(&pair->target, kept.target - target.after, pair->target.count - kept.target);
}

static bool read_ids(const Json *row, const char *key, int64_t vocabulary, bool may_ignore, Ids *ids, Error *err)
{
    const Json *list = json_get(row, key);
    if (json_kind(list) != JSON_ARRAY)
        return refuse(err, "\"%s\" %s", key, list ? "is not a list of token ids" : "is missing");
    ids->count = 0;
    for (int64_t i = 0, count = json_length(list); i < count; i++) {
        const Json *item = json_at(list, i);
        int64_t id = json_as_integer(item, -1);
        if (id >= vocabulary)
            return refuse(err, "\"%s\" holds the id %" PRId64 ", beyond the model's vocabulary of %" PRId64, key, id,
                          vocabulary);
        if (id < 0 && !(may_ignore && id == IGNORED_LABEL)) {
            AUTO_FREE char *spelling = json_line(item);
            return refuse(err, "\"%s\" holds %.40s, which is not a token id", key, spelling);
        }
        ARRAY_PUSH(ids, (int32_t)id);
    }
    return true;
}

/* Examples lie end to end, so padding is dropped rather than masked. */
static void drop_padding(const Json *mask, Ids *ids)
{
    int64_t kept = 0;
    for (int64_t i = 0; i < ids->count; i++) {
        const Json *flag = json_at(mask, i);
        if (json_as_real(flag, json_as_bool(flag, true)) != 0)
            ids->items[kept++] = ids->items[i];
    }
    ids->count = kept;
}

/* transformers' layout for a model without an encoder: the labels repeat the ids, with the prompt's ignored. */
static bool labels_repeat_ids(const Pair *pair)
{
    bool repeats = pair->source.count == pair->target.count && pair->source.count > 1;
    for (int64_t i = 0; repeats && i < pair->source.count; i++)
        repeats = pair->target.items[i] == IGNORED_LABEL || pair->target.items[i] == pair->source.items[i];
    return repeats;
}

/* A prompted model reads its target too, so it can have no gaps. */
static bool make_completion(Pair *pair, bool repeats, Error *err)
{
    Ids *target = &pair->target;
    if (repeats) {
        int64_t prompt = min64(1, target->count);
        while (prompt < target->count && target->items[prompt] == IGNORED_LABEL)
            prompt++;
        pair->source.count = prompt;
        remove_ids(target, 0, prompt);
    }
    while (target->count > 0 && target->items[target->count - 1] == IGNORED_LABEL)
        target->count--;
    for (int64_t i = 0; i < target->count; i++)
        if (target->items[i] == IGNORED_LABEL)
            return refuse(err, "\"labels\" has -100 within the target, which a model without an encoder cannot take");
    return true;
}

static bool refuse_cut_target(const Intake *intake, Error *err)
{
    return refuse(err, "the example has no target within data.max_target_len=%" PRId64, intake->caps.target);
}

bool pair_from_ids(Pair *pair, const Json *row, const Intake *intake, Error *err)
{
    const Json *mask = json_get(row, "attention_mask");
    if (!read_ids(row, "input_ids", intake->vocabulary, false, &pair->source, err) ||
        !read_ids(row, "labels", intake->vocabulary, true, &pair->target, err))
        return false;
    if (mask && (json_kind(mask) != JSON_ARRAY || json_length(mask) != pair->source.count))
        return refuse(err, "\"attention_mask\" is not a list as long as \"input_ids\"");
    bool repeats = intake->source_is_prompt && labels_repeat_ids(pair);
    drop_padding(mask, &pair->source);
    if (repeats)
        drop_padding(mask, &pair->target);
    if (intake->source_is_prompt && !make_completion(pair, repeats, err))
        return false;
    cut_to_fit(pair, intake, (Frame){0}, (Frame){0});
    if (pair->source.count == 0)
        return refuse(err, "the example has no source: \"input_ids\" is empty");
    for (int64_t i = 0; i < pair->target.count; i++)
        if (pair->target.items[i] != IGNORED_LABEL)
            return true;
    if (pair->target_cut)
        return refuse_cut_target(intake, err);
    return refuse(err, "the example has no target: \"labels\" is empty or all -100");
}

/* Leaves the ids of `text` in `frame`, whatever the tokenizer's own is. */
static bool encode(const Tokenizer *tokenizer, const char *text, Frame frame, Ids *ids, Error *err)
{
    const Vocabulary *vocabulary = tokenizer_vocabulary(tokenizer);
    ids->count = 0;
    if (!tokenizer_encode(tokenizer, "", 0, ENCODE_PROMPT, ids, err))
        return false;
    int64_t begins = vocabulary->begin >= 0, ends = ids->count - begins;
    ids->count = 0;
    if (!tokenizer_encode(tokenizer, text, strlen(text), ENCODE_PROMPT, ids, err))
        return false;
    ids->count -= ends;
    remove_ids(ids, 0, begins - frame.before);
    ids_append(ids, &vocabulary->end, frame.after);
    return true;
}

int64_t count_unknown(const Ids *ids, const Vocabulary *vocabulary)
{
    if (vocabulary->unknown == vocabulary->end) /* GPT-2's, which can spell anything */
        return 0;
    int64_t count = 0;
    for (int64_t i = 0; i < ids->count; i++)
        count += ids->items[i] == vocabulary->unknown;
    return count;
}

bool pair_from_text(Pair *pair, const Intake *intake, uint64_t key, Error *err)
{
    if (!intake->tokenizer)
        return true;
    const Vocabulary *vocabulary = tokenizer_vocabulary(intake->tokenizer);
    bool begins = vocabulary->begin >= 0, ends = vocabulary->end >= 0, apart = !intake->source_is_prompt;
    Frame source = {begins, ends && apart}, target = {begins && apart, ends};
    const Strings *references = &pair->text.references;
    const char *reference = references->items[random_below(&(Random){.key = key}, references->count)];
    if (!encode(intake->tokenizer, intake->counts_only ? "" : pair->text.prompt, source, &pair->source, err) ||
        !encode(intake->tokenizer, reference, target, &pair->target, err))
        return false;
    cut_to_fit(pair, intake, source, target);
    if (pair->target.count <= target.before + target.after)
        return pair->target_cut ? refuse_cut_target(intake, err)
                                : refuse(err, "the example has no target: the tokenizer keeps nothing of its text");
    pair->varies |= references->count > 1;
    int64_t unknown_in_target = count_unknown(&pair->target, vocabulary);
    pair->unknown = count_unknown(&pair->source, vocabulary) + unknown_in_target;
    pair->target_has_unknown = unknown_in_target > 0;
    return true;
}
