#include "data/pairs/pairs.h"

#include <string.h>

#include "base/random.h"
#include "base/utf8.h"
#include "data/pairs/glue.h"

InputSpec input_spec_for_counting(const Settings *settings)
{
    return (InputSpec){.vocabulary = INT32_MAX,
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
static ExampleLimits lengths_that_fit(const Pair *pair, const InputSpec *input_spec)
{
    ExampleLimits kept = {min64(pair->source.count, input_spec->caps.source),
                          min64(pair->target.count, input_spec->caps.target)};
    int64_t room = input_spec->longest + 1;
    if (positions_may_cut(input_spec)) {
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

/* The tokens that a tokenizer puts around a text, which truncation keeps. */
typedef struct {
    int64_t before, after;
} Frame;

/* A prompt loses its start, because its end is what the target follows from. */
static void cut_to_fit(Pair *pair, const InputSpec *input_spec, Frame source, Frame target)
{
    ExampleLimits kept = lengths_that_fit(pair, input_spec);
    pair->source_cut = kept.source < pair->source.count;
    pair->target_cut = false;
    for (int64_t i = kept.target; i < pair->target.count; i++)
        pair->target_cut |= pair->target.items[i] != IGNORED_LABEL;
    remove_ids(&pair->source, input_spec->source_is_prompt ? source.before : kept.source - source.after,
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

/* A model without an encoder also reads its target, so no label within it may be ignored. */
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

static bool refuse_cut_target(const InputSpec *input_spec, Error *err)
{
    return refuse(err, "the example has no target within data.max_target_len=%" PRId64, input_spec->caps.target);
}

static bool pair_from_ids(Pair *pair, const Json *row, const InputSpec *input_spec, Error *err)
{
    const Json *mask = json_get(row, "attention_mask");
    if (!read_ids(row, "input_ids", input_spec->vocabulary, false, &pair->source, err) ||
        !read_ids(row, "labels", input_spec->vocabulary, true, &pair->target, err))
        return false;
    if (mask && (json_kind(mask) != JSON_ARRAY || json_length(mask) != pair->source.count))
        return refuse(err, "\"attention_mask\" is not a list as long as \"input_ids\"");
    bool repeats = input_spec->source_is_prompt && labels_repeat_ids(pair);
    drop_padding(mask, &pair->source);
    if (repeats)
        drop_padding(mask, &pair->target);
    if (input_spec->source_is_prompt && !make_completion(pair, repeats, err))
        return false;
    cut_to_fit(pair, input_spec, (Frame){0}, (Frame){0});
    if (pair->source.count == 0)
        return refuse(err, "the example has no source: \"input_ids\" is empty");
    for (int64_t i = 0; i < pair->target.count; i++)
        if (pair->target.items[i] != IGNORED_LABEL)
            return true;
    if (pair->target_cut)
        return refuse_cut_target(input_spec, err);
    return refuse(err, "the example has no target: \"labels\" is empty or all -100");
}

/* Encodes `text` with the special tokens of `frame` around it, in place of the tokenizer's. */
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

static Frame source_frame(const InputSpec *input_spec)
{
    const Vocabulary *vocabulary = tokenizer_vocabulary(input_spec->tokenizer);
    return (Frame){vocabulary->begin >= 0, vocabulary->end >= 0 && !input_spec->source_is_prompt};
}

static Frame target_frame(const InputSpec *input_spec)
{
    const Vocabulary *vocabulary = tokenizer_vocabulary(input_spec->tokenizer);
    return (Frame){vocabulary->begin >= 0 && !input_spec->source_is_prompt, vocabulary->end >= 0};
}

bool pair_encode_target(const char *text, const InputSpec *input_spec, Ids *ids, Error *err)
{
    return encode(input_spec->tokenizer, text, target_frame(input_spec), ids, err);
}

bool pair_from_text(Pair *pair, const InputSpec *input_spec, uint64_t key, Error *err)
{
    if (!input_spec->tokenizer)
        return true;
    const Vocabulary *vocabulary = tokenizer_vocabulary(input_spec->tokenizer);
    Frame source = source_frame(input_spec), target = target_frame(input_spec);
    const Strings *references = &pair->text.references;
    const char *reference = references->items[random_below(&(Random){.key = key}, references->count)];
    if (!encode(input_spec->tokenizer, input_spec->counts_only ? "" : pair->text.prompt, source, &pair->source, err) ||
        !encode(input_spec->tokenizer, reference, target, &pair->target, err))
        return false;
    cut_to_fit(pair, input_spec, source, target);
    if (pair->target.count <= target.before + target.after)
        return pair->target_cut ? refuse_cut_target(input_spec, err)
                                : refuse(err, "the example has no target: the tokenizer keeps nothing of its text");
    pair->varies |= references->count > 1;
    int64_t unknown_in_target = count_unknown(&pair->target, vocabulary);
    pair->unknown = count_unknown(&pair->source, vocabulary) + unknown_in_target;
    pair->target_has_unknown = unknown_in_target > 0;
    return true;
}

static bool has_letter_or_digit(const char *text)
{
    while (*text && !(*text >= '0' && *text <= '9') && !((*text | 0x20) >= 'a' && (*text | 0x20) <= 'z'))
        text++;
    return *text;
}

static bool leaves_target(const char *text, int64_t length, InputSpec input_spec, Pair *scratch, Error *err)
{
    pair_clear(scratch);
    ARRAY_PUSH(&scratch->text.references, string_format("%.*s", (int)length, text));
    input_spec.counts_only = true;
    return pair_from_text(scratch, &input_spec, 0, err);
}

/* Whether any token is left of a target. Tokenising them all would slow indexing a hundredfold, and is seldom needed.
 */
static bool check_target(const char *text, const InputSpec *input_spec, Pair *scratch, Error *err)
{
    enum { FRAME = 2, START = 16 };
    if (!input_spec->tokenizer || (input_spec->caps.target > FRAME && has_letter_or_digit(text)))
        return true;
    int64_t length = (int64_t)strlen(text);
    return leaves_target(text, leading_utf8(text, min64(length, START)), *input_spec, scratch, err) ||
           leaves_target(text, length, *input_spec, scratch, err);
}

/* The benchmark's name, the prompt and the references, each ended by a NUL. */
bool pair_pack_text(const Answer *text, const InputSpec *input_spec, Pair *scratch, Buffer *packed, Error *err)
{
    const char *benchmark = text->benchmark ? text->benchmark : "";
    buffer_append(packed, benchmark, (int64_t)strlen(benchmark) + 1);
    buffer_append(packed, text->prompt, (int64_t)strlen(text->prompt) + 1);
    for (int64_t i = 0; i < text->references.count; i++) {
        const char *reference = text->references.items[i];
        if (!check_target(reference, input_spec, scratch, err))
            return false;
        buffer_append(packed, reference, (int64_t)strlen(reference) + 1);
    }
    return true;
}

void pair_unpack_text(const char *bytes, int64_t count, Pair *pair)
{
    pair_clear(pair);
    const GlueTask *glue = *bytes ? glue_task(bytes) : NULL;
    const char *text = bytes + strlen(bytes) + 1;
    pair->text.benchmark = glue ? glue->name : NULL;
    pair->text.prompt = string_copy(text);
    for (text += strlen(text) + 1; text < bytes + count; text += strlen(text) + 1)
        ARRAY_PUSH(&pair->text.references, string_copy(text));
}

/* The source's ids and the target's follow. */
typedef struct {
    int32_t source_length, source_cut, target_cut;
} PackedIds;

bool pair_pack_ids(const Json *row, const InputSpec *input_spec, Pair *scratch, Buffer *packed, Error *err)
{
    pair_clear(scratch);
    if (!pair_from_ids(scratch, row, input_spec, err))
        return false;
    PackedIds head = {(int32_t)scratch->source.count, scratch->source_cut, scratch->target_cut};
    buffer_append(packed, &head, sizeof head);
    buffer_append(packed, scratch->source.items, scratch->source.count * (int64_t)sizeof(int32_t));
    buffer_append(packed, scratch->target.items, scratch->target.count * (int64_t)sizeof(int32_t));
    return true;
}

static const char *unpack_ids(const char *bytes, int64_t count, Ids *ids)
{
    ARRAY_RESERVE(ids, count);
    memcpy(ids->items, bytes, count * sizeof(int32_t));
    ids->count = count;
    return bytes + count * sizeof(int32_t);
}

void pair_unpack_ids(const char *bytes, int64_t count, Pair *pair)
{
    pair_clear(pair);
    PackedIds head;
    memcpy(&head, bytes, sizeof head);
    pair->source_cut = head.source_cut;
    pair->target_cut = head.target_cut;
    const char *target = unpack_ids(bytes + sizeof head, head.source_length, &pair->source);
    unpack_ids(target, (bytes + count - target) / (int64_t)sizeof(int32_t), &pair->target);
}
