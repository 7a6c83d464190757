#include "data/pairs/pairs.h"

#include <string.h>

#include "base/random.h"
#include "base/utf8.h"
#include "base/words.h"
#include "data/pairs/glue.h"
#include "data/pairs/row_values.h"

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
    json_free(pair->conversation);
    *pair = (Pair){.source = pair->source, .target = pair->target};
    pair->source.count = pair->target.count = 0;
}

void pair_free(Pair *pair)
{
    pair_clear(pair);
    free(pair->source.items);
    free(pair->target.items);
}

int64_t pair_bytes(const Pair *pair)
{
    if (!pair->text.prompt)
        return (pair->source.count + pair->target.count) * (int64_t)sizeof(int32_t);
    const Json *messages = json_get(pair->conversation, "messages");
    int64_t bytes = 0;
    for (int64_t i = 0; i < json_length(messages); i++)
        bytes += strlen(message_content(json_at(messages, i)));
    if (messages)
        return max64(bytes, 1);
    bytes = strlen(pair->text.prompt);
    for (int64_t i = 0; i < pair->text.references.count; i++)
        bytes += strlen(pair->text.references.items[i]);
    return bytes;
}

/* A prompt and its target share the model's positions, and the target may claim half. Its last token needs none. */
static ExampleLimits lengths_that_fit(const Pair *pair, const InputSpec *input_spec)
{
    ExampleLimits kept = {min64(pair->source.count, input_spec->caps.source),
                          min64(pair->target.count, input_spec->caps.target)};
    int64_t room = input_spec->max_positions + 1;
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
    pair->whole = (ExampleLimits){pair->source.count, pair->target.count};
    pair->source_cut = kept.source < pair->source.count;
    pair->target_cut = false;
    for (int64_t i = kept.target; i < pair->target.count; i++)
        pair->target_cut |= pair->target.items[i] != IGNORED_LABEL;
    remove_ids(&pair->source, input_spec->source_is_prompt ? source.before : kept.source - source.after,
               pair->source.count - kept.source);
    remove_ids(&pair->target, kept.target - target.after, pair->target.count - kept.target);
}

/* ---- Rows of ids ---- */

bool row_token_ids(const Json *row, const char *key, int64_t vocabulary, bool may_ignore, Ids *ids, Error *err)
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

/* A model without an encoder also reads its target, so a label within it may be ignored only if its id is known. */
static bool make_completion(Pair *pair, bool repeats, Error *err)
{
    Ids *target = &pair->target;
    if (repeats) {
        int64_t prompt = min64(1, target->count);
        while (prompt < target->count && target->items[prompt] == IGNORED_LABEL)
            prompt++;
        for (int64_t i = prompt, last = prompt; i < target->count; i++)
            for (; target->items[i] != IGNORED_LABEL && last <= i; last++)
                if (target->items[last] == IGNORED_LABEL)
                    target->items[last] = unlearnt(pair->source.items[last]);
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
    if (!row_token_ids(row, "input_ids", input_spec->vocabulary, false, &pair->source, err) ||
        !row_token_ids(row, "labels", input_spec->vocabulary, true, &pair->target, err))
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
        if (pair->target.items[i] >= 0)
            return true;
    if (pair->target_cut)
        return refuse_cut_target(input_spec, err);
    return refuse(err, "the example has no target: \"labels\" is empty or all -100");
}

/* ---- Encoding ---- */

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

/* ---- Conversations ---- */

static Json *exchange(const char *prompt, const char *reply)
{
    Json *conversation = chat_new(NULL);
    chat_add(conversation, "user", prompt);
    chat_add(conversation, "assistant", reply);
    return conversation;
}

/* The number of messages up to and including the `replies`th that is learnt, or the last such if there are fewer. */
static int64_t through_reply(const Json *messages, int64_t replies)
{
    int64_t count = 0;
    for (int64_t i = 0; i < json_length(messages) && replies > 0; i++)
        if (message_is_learnt(json_at(messages, i))) {
            count = i + 1;
            replies--;
        }
    return count;
}

/* Without an encoder, the source is what comes before the first reply, and the target is all the rest. With one, the
 * target is the last message. `ends` gets the length of the target up to the end of each reply. */
static bool encode_turns(Pair *pair, const Json *conversation, const InputSpec *input_spec, Ids *ends, Error *err)
{
    const Json *messages = json_get(conversation, "messages");
    int64_t count = json_length(messages);
    ends->count = pair->target.count = 0;
    if (!input_spec->source_is_prompt) {
        if (!chat_encode_prompt(input_spec->chat, conversation, count - 1, &pair->source, err))
            return false;
        ids_append(&pair->source, &tokenizer_vocabulary(input_spec->tokenizer)->end, source_frame(input_spec).after);
        return pair_encode_target(message_content(json_at(messages, count - 1)), input_spec, &pair->target, err);
    }
    AUTO_FREE Ids replies = {0};
    if (!chat_encode(input_spec->chat, conversation, count, &pair->source, &replies, err))
        return false;
    for (int32_t r = 0, at = replies.items[0]; r < replies.count; r += 2) {
        for (; at < replies.items[r + 1]; at++)
            ARRAY_PUSH(&pair->target,
                       at < replies.items[r] ? unlearnt(pair->source.items[at]) : pair->source.items[at]);
        ARRAY_PUSH(ends, (int32_t)pair->target.count);
    }
    pair->source.count = replies.items[0];
    return true;
}

/* What is too long loses its last exchanges, and when one reply is left, the exchanges before it. It is rendered again
 * each time, because a template may word the last turn differently. Only a lone exchange is cut within a turn. */
static bool pair_from_conversation(Pair *pair, const Json *whole, const InputSpec *input_spec, Error *err)
{
    /* data.max_seq_len is for all of a conversation, and only for the source of a plain pair. */
    InputSpec room = *input_spec;
    if (pair->conversation && room.source_is_prompt)
        room.max_positions = min64(room.max_positions ? room.max_positions : INT32_MAX, max64(room.caps.source - 1, 1));
    AUTO(Json) *conversation = chat_for_template(room.chat, whole);
    AUTO_FREE Ids ends = {0};
    bool is_long = false, has_long_target = false;
    ExampleLimits lengths = {0};
    for (;;) {
        if (!encode_turns(pair, conversation, &room, &ends, err))
            return false;
        if (lengths.target == 0)
            lengths = (ExampleLimits){pair->source.count, pair->target.count};
        int64_t most =
            room.source_is_prompt && room.max_positions ? room.max_positions + 1 - pair->source.count : INT32_MAX;
        int64_t fitting = 0, excess = max64(pair->source.count - room.caps.source, pair->target.count - most);
        while (fitting < ends.count && ends.items[fitting] <= min64(most, room.caps.target))
            fitting++;
        is_long |= excess > 0;
        has_long_target |= excess <= 0 && pair->target.count > room.caps.target;
        const Json *messages = json_get(conversation, "messages");
        bool drops_last = ends.count > max64(fitting, 1);
        AUTO(Json) *longer = conversation;
        conversation = chat_beginning(
            longer, drops_last ? through_reply(messages, max64(fitting, 1)) : json_length(messages), NULL);
        double share = (double)excess / (double)(pair->source.count + pair->target.count);
        if (!drops_last && (excess <= 0 || !chat_drop_oldest(conversation, share)))
            break;
    }
    Frame source = {min64(chat_opening_length(room.chat, &pair->source), lengths_that_fit(pair, &room).source / 2), 0};
    Frame target = room.source_is_prompt ? (Frame){0} : target_frame(&room);
    room.max_positions *= room.source_is_prompt;
    room.source_is_prompt = true; /* which keeps its end */
    cut_to_fit(pair, &room, source, target);
    pair->whole = lengths;
    pair->source_cut = is_long;
    pair->target_cut = has_long_target;
    return true;
}

bool pair_pack_conversation(const Json *conversation, const InputSpec *input_spec, int64_t *done, Buffer *packed,
                            Error *err)
{
    const Json *messages = json_get(conversation, "messages");
    bool is_one_reply = input_spec->chat && !input_spec->source_is_prompt;
    int64_t last = through_reply(messages, INT64_MAX), count = is_one_reply ? *done + 1 : last;
    if (last == 0)
        return refuse(err, "the conversation has no reply of the assistant's to learn");
    for (int64_t i = 0; *done == 0 && i < last; i++) {
        const Json *message = json_at(messages, i);
        if (message_is_learnt(message) && is_blank_value(json_get(message, "content")) &&
            !json_has(message, "tool_calls"))
            return refuse(err, "message %" PRId64 ", the assistant's, is empty", i + 1);
    }
    if (*done == last)
        return true;
    while (!message_is_learnt(json_at(messages, count - 1)))
        count++;
    AUTO(Json) *part = chat_beginning(conversation, *done = count, NULL);
    if (input_spec->chat) {
        AUTO(Json) *given = chat_for_template(input_spec->chat, part);
        int64_t all = json_length(json_get(given, "messages"));
        if (is_one_reply ? !chat_encode_prompt(input_spec->chat, given, all - 1, NULL, err)
                         : !chat_encode(input_spec->chat, given, all, NULL, NULL, err))
            return false;
    }
    AUTO_FREE char *line = json_line(part);
    int64_t length = (int64_t)strlen(line);
    AUTO(Json) *unpacked = NULL;
    if (leading_utf8(line, length) < length)
        return refuse(err, "the conversation is not UTF-8");
    if (!json_parse(line, length, &unpacked, NULL, err)) /* arguments that were text may nest too deeply */
        return false;
    buffer_append(packed, CONVERSATION, sizeof CONVERSATION);
    buffer_append(packed, line, length);
    return true;
}

/* The first reply is scored, or with an encoder the pair's only one. */
static void choose_answer(Pair *pair, const InputSpec *input_spec)
{
    const Json *messages = json_get(pair->conversation, "messages");
    int64_t reply = through_reply(messages, input_spec->chat && !input_spec->source_is_prompt ? INT64_MAX : 1) - 1;
    pair->text.prompt = string_copy(message_content(json_at(messages, reply - 1)));
    ARRAY_PUSH(&pair->text.references, string_copy(message_content(json_at(messages, reply))));
}

/* ---- Text ---- */

bool pair_encode_target(const char *text, const InputSpec *input_spec, Ids *ids, Error *err)
{
    if (!wraps_pairs(input_spec) || !input_spec->source_is_prompt)
        return encode(input_spec->tokenizer, text, target_frame(input_spec), ids, err);
    AUTO(Json) *conversation = exchange("?", text);
    AUTO_FREE Ids reply = {0};
    if (!chat_encode(input_spec->chat, conversation, 2, ids, &reply, err))
        return false;
    ids->count = reply.items[1];
    remove_ids(ids, 0, reply.items[0]);
    return true;
}

static bool encode_pair(Pair *pair, const char *prompt, const char *reference, const InputSpec *input_spec, Error *err)
{
    Frame source = source_frame(input_spec), target = target_frame(input_spec);
    if (!encode(input_spec->tokenizer, prompt, source, &pair->source, err) ||
        !encode(input_spec->tokenizer, reference, target, &pair->target, err))
        return false;
    cut_to_fit(pair, input_spec, source, target);
    if (pair->target.count > target.before + target.after)
        return true;
    return pair->target_cut ? refuse_cut_target(input_spec, err)
                            : refuse(err, "the example has no target: the tokenizer keeps nothing of its text");
}

bool pair_from_text(Pair *pair, const InputSpec *input_spec, uint64_t key, Error *err)
{
    if (pair->conversation && !pair->text.prompt)
        choose_answer(pair, input_spec);
    if (!input_spec->tokenizer)
        return true;
    const Vocabulary *vocabulary = tokenizer_vocabulary(input_spec->tokenizer);
    const Strings *references = &pair->text.references;
    const char *reference = references->items[random_below(&(Random){.key = key}, references->count)];
    const char *prompt = input_spec->counts_only ? "" : pair->text.prompt;
    bool wraps = *prompt && wraps_pairs(input_spec) && !chat_is_applied(input_spec->chat, prompt);
    AUTO(Json) *turns = pair->conversation ? json_share(pair->conversation)
                        : wraps            ? exchange(prompt, reference)
                                           : NULL;
    if (turns ? !pair_from_conversation(pair, turns, input_spec, err)
              : !encode_pair(pair, prompt, reference, input_spec, err))
        return false;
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
    if (equal(bytes, CONVERSATION)) {
        pair->text.benchmark = CONVERSATION;
        json_parse(text, bytes + count - text, &pair->conversation, NULL, &(Error){0});
        return;
    }
    pair->text.benchmark = glue ? glue->name : equal(bytes, "squad") ? "squad" : NULL;
    pair->text.prompt = string_copy(text);
    for (text += strlen(text) + 1; text < bytes + count; text += strlen(text) + 1)
        ARRAY_PUSH(&pair->text.references, string_copy(text));
}

/* ---- Packed ids ---- */

/* The source's ids and the target's follow. */
typedef struct {
    int32_t source_length;
    int32_t whole_source, whole_target; /* 0 unless that side was cut */
} PackedIds;

bool pair_pack_ids(const Json *row, const InputSpec *input_spec, Pair *scratch, Buffer *packed, Error *err)
{
    pair_clear(scratch);
    if (!pair_from_ids(scratch, row, input_spec, err))
        return false;
    PackedIds head = {(int32_t)scratch->source.count, scratch->source_cut ? (int32_t)scratch->whole.source : 0,
                      scratch->target_cut ? (int32_t)scratch->whole.target : 0};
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
    pair->source_cut = head.whole_source > 0;
    pair->target_cut = head.whole_target > 0;
    const char *target = unpack_ids(bytes + sizeof head, head.source_length, &pair->source);
    unpack_ids(target, (bytes + count - target) / (int64_t)sizeof(int32_t), &pair->target);
    pair->whole =
        (ExampleLimits){max64(head.whole_source, pair->source.count), max64(head.whole_target, pair->target.count)};
}
