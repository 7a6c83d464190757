#include "generate/prompt.h"

#include "base/words.h"
#include "generate/request.h"
#include "models/family.h"
#include "store/model/generation_config.h"

bool prompt_check_tokenizer(const StoredModel *stored, const char *name, Error *err)
{
    return stored->tokenizer || refuse(err, "%s has no tokenizer; name one with model.tokenizer=", name);
}

bool prompt_check_model(const StoredModel *stored, const char *name, Error *err)
{
    if (!stored->model->family->forward)
        return refuse(err, "%s writes no text; it answers questions about a table, with pawl ask", name);
    return prompt_check_tokenizer(stored, name, err);
}

bool prompt_ids(const StoredModel *stored, const char *text, int64_t length, Ids *ids, Error *err)
{
    AUTO_FREE Ids added = {0};
    if (!tokenizer_encode(stored->tokenizer, text, length, ENCODE_PROMPT, ids, err) ||
        !tokenizer_encode(stored->tokenizer, "", 0, ENCODE_PROMPT, &added, err))
        return false;
    /* A decoder-only model continues the prompt, so drop the end token that some tokenizers append. */
    const Family *family = stored->model->family;
    bool ends_all = added.count > 0 && added.items[added.count - 1] == tokenizer_vocabulary(stored->tokenizer)->end;
    if (ends_all && family->forward && !family->has_encoder)
        ids->count--;
    return true;
}

/* It tokenizes piece by piece, and only until the answer is sure. A cut may add a few tokens. */
bool prompt_check_size(const StoredModel *stored, const char *text, int64_t length, Error *err)
{
    enum { PIECE_BYTES = 64 * KIB, TOKENS_OF_A_CUT = 64 };
    int64_t limit =
        stored->model->max_positions ? min64(stored->model->max_positions, MOST_PROMPT_TOKENS) : MOST_PROMPT_TOKENS;
    for (int64_t at = 0, least = 0, count; length - at > PIECE_BYTES; at += count) {
        AUTO_FREE Ids ids = {0};
        for (count = PIECE_BYTES; count > PIECE_BYTES - 3 && (text[at + count] & 0xc0) == 0x80;)
            count--;
        if (!prompt_ids(stored, text + at, count, &ids, err))
            return false;
        least += ids.count - TOKENS_OF_A_CUT;
        if (least > limit)
            return refuse(err, "the prompt, of %s, has more than the limit of %" PRId64 " tokens",
                          human_bytes((double)length).text, limit);
    }
    return true;
}

bool prompt_of_conversation(const StoredModel *stored, const ChatTemplate *chat, const Json *conversation, Ids *ids,
                            Error *err)
{
    const Json *messages = json_get(conversation, "messages");
    const Json *last = json_get(json_at(messages, json_length(messages) - 1), "content");
    if (json_kind(last) == JSON_STRING && !prompt_check_size(stored, json_as_string(last, ""), json_length(last), err))
        return false;
    AUTO(Json) *given = chat_for_template(chat, conversation);
    if (!chat_encode_prompt(chat, given, json_length(json_get(given, "messages")), ids, err))
        return false;
    int32_t end = tokenizer_vocabulary(stored->tokenizer)->end;
    ids_append(ids, &end, stored->model->family->has_encoder && end >= 0);
    return true;
}

bool prompt_add(const StoredModel *stored, const Ids *ids, const char *text, Batch *prompts, Error *err)
{
    if (ids->count > MOST_PROMPT_TOKENS)
        return refuse(err, "the prompt has %" PRId64 " tokens, and the limit is %d", ids->count, MOST_PROMPT_TOKENS);
    if (!request_check_prompt(stored->model, ids->count, err))
        return false;
    if (prompts->source.count + ids->count > INT32_MAX)
        return refuse(err, "the prompts have more than 2^31 tokens together");
    batch_add(prompts, ids->items, ids->count, NULL, 0);
    ARRAY_PUSH(&prompts->answers, (Answer){.prompt = string_copy(text)});
    return true;
}

/* The first bytes of a character decode to a replacement character or to nothing. */
bool answer_ends_character(const Tokenizer *tokenizer, const Ids *answer)
{
    AUTO_FREE char *text = tokenizer_decode(tokenizer, answer->items, answer->count, DECODE_PLAIN);
    AUTO_FREE char *before = tokenizer_decode(tokenizer, answer->items, answer->count - 1, DECODE_PLAIN);
    return !equal(text, before) && !ends_with(text, "\xef\xbf\xbd");
}

char *prompt_answer_text(const StoredModel *stored, int64_t prompt_length, const Ids *answer)
{
    const Tokenizer *tokenizer = stored->tokenizer;
    /* A model that was trained on pairs starts a text of its own, as its targets did. */
    bool follows_text = !stored->model->family->has_encoder && !json_has(stored->generation, TEMPLATE_KEY) &&
                        prompt_length > (tokenizer_vocabulary(tokenizer)->begin >= 0);
    return follows_text ? tokenizer_decode_continuation(tokenizer, answer->items, answer->count, DECODE_SENTINELS)
                        : tokenizer_decode(tokenizer, answer->items, answer->count, DECODE_SENTINELS);
}

char *prompt_answer(const StoredModel *stored, const Decoding *decoding, const Batch *prompts,
                    const Generation *generation, int64_t e)
{
    const char *label = generation_label(generation, e);
    const int32_t *offsets = prompts->source_offsets.items + e;
    return label ? string_copy(label)
                 : prompt_answer_text(stored, decoding->chats ? 0 : offsets[1] - offsets[0],
                                      &generation->answers.items[e]);
}
