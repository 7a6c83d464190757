#include "generate/chat.h"

#include "data/pairs/chats.h"
#include "generate/prompt.h"
#include "models/family.h"

struct Chat {
    Listener listener;
    const StoredModel *stored;
    const char *system;
    TextSink *stream;
    Reporter *reporter;
    ChatTemplate *template;
    Generator *generator;
    int64_t longest_prompt;

    Json *conversation;
    int64_t replies; /* seeds sampling */
    size_t streamed; /* bytes of the current reply */
    CutNotes noted;
    bool has_forgotten;
};

static char *text_of(const Chat *chat, const Ids *reply)
{
    return tokenizer_decode(chat->stored->tokenizer, reply->items, reply->count, DECODE_PLAIN);
}

static void stream_news(Listener *listener, const Generation *generation)
{
    Chat *chat = (Chat *)listener;
    const Ids *reply = generation->answers.items;
    if (!generation->complete && !answer_ends_character(chat->stored->tokenizer, reply))
        return;
    AUTO_FREE char *text = text_of(chat, reply);
    if (strlen(text) > chat->streamed)
        chat->stream->piece(chat->stream, 0, text + chat->streamed);
    chat->streamed = strlen(text);
}

Chat *chat_open(const LoadedModel *loaded, const Settings *settings, TextSink *stream, Reporter *reporter, Error *err)
{
    const StoredModel *stored = loaded->stored;
    const Model *model = stored->model;
    AUTO(Chat) *chat = NEW(Chat);
    *chat = (Chat){{stream_news}, stored, settings->generate.system, stream, reporter, .template = NULL};
    Decoding decoding;
    if (!decoding_resolve(settings, stored, &decoding, err) ||
        !(chat->template = chat_template_open(stored->tokenizer, model->family->has_encoder, err)))
        return NULL;
    decoding_warn_of_ignored(stored, reporter);
    if (!has_chat_template(stored->tokenizer))
        report_warning(reporter, "the model has no chat template, so it gets a plain one, and may not stop; "
                                 "pawl train on conversations teaches it to");
    decoding.labels = (LabelSet){0};
    chat->generator =
        generator_new((GeneratorSetup){model, loaded->weights, decoding, .listener = stream ? &chat->listener : NULL,
                                       .keeps_cache = true, .reporter = reporter});
    chat->longest_prompt = model->max_positions
                               ? model->max_positions - min64(decoding.max_new_tokens, model->max_positions / 4)
                               : MOST_PROMPT_TOKENS;
    chat_restart(chat);
    return TAKE(chat);
}

void chat_close(Chat *chat)
{
    RELEASE(generator_free, chat->generator);
    RELEASE(chat_template_free, chat->template);
    json_free(chat->conversation);
    free(chat);
}

void chat_restart(Chat *chat)
{
    json_free(chat->conversation);
    chat->conversation = chat_new(chat->system);
}

/* Forgetting changes the prompt's start, and so costs the whole cache. It frees a quarter more, to happen seldom. */
static bool encode_to_fit(Chat *chat, Json *conversation, Ids *ids, Error *err)
{
    while (prompt_of_conversation(chat->stored, chat->template, conversation, ids, err)) {
        double excess = 1 - (double)chat->longest_prompt / (double)ids->count;
        if (excess <= 0 || !chat_drop_oldest(conversation, excess + 0.25))
            return true;
        if (!chat->has_forgotten)
            report_note(chat->reporter,
                        "the conversation has filled the model's positions, so its oldest turns are dropped");
        chat->has_forgotten = true;
    }
    return false;
}

/* `conversation` may lose its oldest turns. `index` seeds sampling. */
static Json *next_reply(Chat *chat, Json *conversation, int64_t index, Error *err)
{
    AUTO_FREE Ids ids = {0};
    AUTO_BATCH prompt = {0};
    AUTO_GENERATION generation = {0};
    chat->streamed = 0;
    if (!encode_to_fit(chat, conversation, &ids, err) || !prompt_add(chat->stored, &ids, "", &prompt, err) ||
        !generator_run(chat->generator, &prompt, index, NULL, &generation, err))
        return NULL;
    generation_note_cut(&generation, chat->stored->model, &chat->noted, chat->reporter);
    AUTO_FREE char *reply = text_of(chat, generation.answers.items);
    Json *result = json_new_object();
    json_set(result, "text", json_new_string(reply));
    json_set(result, "finish_reason", json_new_string(generation.reasons.items[0] == FINISH_STOP ? "stop" : "length"));
    json_set(result, "prompt_tokens", json_new_integer(ids.count));
    json_set(result, "cached_tokens", json_new_integer(generation.cached_tokens));
    json_set(result, "completion_tokens", json_new_integer(generation.answers.items[0].count));
    return result;
}

Json *chat_reply(Chat *chat, const char *text, Error *err)
{
    AUTO(Json) *conversation = json_clone(chat->conversation);
    chat_add(conversation, "user", text);
    Json *reply = next_reply(chat, conversation, chat->replies, err);
    if (!reply)
        return NULL;
    chat->replies++;
    chat_add(conversation, "assistant", json_as_string(json_get(reply, "text"), ""));
    json_free(chat->conversation);
    chat->conversation = TAKE(conversation);
    return reply;
}

Json *chat_complete(Chat *chat, const Json *row, int64_t index, Error *err)
{
    __attribute__((cleanup(chat_columns_free))) ChatColumns columns = {0};
    if (!first_chat_column(row)) {
        refuse(err, "a conversation's \"messages\" are a list of turns, each with a \"role\" and a \"content\"");
        return NULL;
    }
    AUTO(Json) *given = chat_columns_find(row, NULL, NULL, &columns, err) ? chat_from_row(&columns, row, err) : NULL;
    if (!given)
        return NULL;
    const Json *messages = json_get(given, "messages");
    int64_t count = json_length(messages), replies = 0;
    for (int64_t i = 0; i < count; i++)
        replies += message_has_role(json_at(messages, i), "assistant");
    if (message_has_role(json_at(messages, count - 1), "assistant")) {
        refuse(err, "the last message is the assistant's, so there is nothing to reply to");
        return NULL;
    }
    AUTO(Json) *conversation = chat_beginning(given, count, chat->system);
    return next_reply(chat, conversation, index < 0 ? replies : index, err);
}
