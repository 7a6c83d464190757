/* Generating, chatting and predicting. A call that fails hands over nothing. */
#include <math.h>

#include "api/model.h"
#include "base/words.h"
#include "generate/prompt.h"
#include "tools/tools.h"

typedef struct {
    pawl_model *model;
    const char *const *inputs; /* the prompts, the one conversation or the one file */
    size_t count;
    const char *const *settings;
    char **texts;
} Arguments;

static void tell_piece(TextSink *sink, int64_t index, const char *text)
{
    const Streamer *self = (Streamer *)sink;
    session_tell(self->session, (pawl_event){PAWL_TEXT, text, index, self->total, NAN});
}

static void collect_answer(TextSink *sink, const Json *answer)
{
    const Streamer *self = (Streamer *)sink;
    json_push(self->answers, json_share(answer));
    if (sink->piece)
        report_progress(&self->session->reporter,
                        (Progress){"generating", json_length(self->answers), self->total, NULL});
}

/* Every prompt is checked before any is answered. */
static Json *answer_all(const char *function, const Arguments *given, bool streams, Error *err)
{
    pawl_model *model = given->model;
    AUTO(Settings) *settings = call_settings(function, COMMAND_GENERATE, given->settings,
                                             KEYS("generate.", "data.labels", "seed"), model->session, err);
    if (!settings || !prompt_check_model(model->loaded->stored, model->name, err))
        return NULL;
    if (!streams && settings->generate.input != PROMPTS_LINES) {
        refuse(err, "generate.input has no effect on pawl_generate, whose prompts may hold line breaks");
        return NULL;
    }
    if (streams && !settings_given(settings, "seed"))
        settings_choose(settings, "seed", json_new_integer(settings->seed + model->completions++));
    AUTO(Json) *answers = json_new_array();
    Streamer streamer = {{streams ? tell_piece : NULL, collect_answer}, model->session, answers, (int64_t)given->count};
    AUTO(Completer) *completer =
        completer_open(model->loaded, settings, &streamer.sink, &model->session->reporter, err);
    bool is_queued = completer != NULL;
    for (size_t i = 0; is_queued && i < given->count; i++) {
        const char *prompt = given->inputs[i];
        is_queued =
            prompt ? completer_add(completer, prompt, (int64_t)strlen(prompt), err) || error_in(err, "prompts[%zu]", i)
                   : refuse(err, "prompts[%zu] is NULL", i);
    }
    return is_queued && completer_run(completer, err) ? TAKE(answers) : NULL;
}

static bool generate(const void *arguments, Error *err)
{
    const Arguments *given = arguments;
    AUTO(Json) *answers = answer_all("pawl_generate", given, false, err);
    for (int64_t i = 0; i < json_length(answers); i++)
        given->texts[i] = string_copy(json_as_string(json_get(json_at(answers, i), "text"), ""));
    return answers != NULL;
}

pawl_error *pawl_generate(pawl_model *model, const char *const *prompts, size_t count, const char *const *settings,
                          char **texts)
{
    REQUIRE(model, prompts, texts);
    return call_run(model->session, NULL, generate, &(Arguments){model, prompts, count, settings, texts});
}

static bool complete(const void *arguments, Error *err)
{
    const Arguments *given = arguments;
    return call_result(given->model->session, answer_all("pawl_complete", given, true, err));
}

pawl_error *pawl_complete(pawl_model *model, const char *const *prompts, size_t count, const char *const *settings,
                          pawl_listener *listener, void *context, char **json)
{
    REQUIRE(model, prompts, json);
    return call_for_json(model->session, &(Subscriber){listener, context}, complete,
                         &(Arguments){model, prompts, count, .settings = settings}, json);
}

static bool same_words(const Strings *a, const Strings *b)
{
    for (int64_t i = 0; a->count == b->count && i < a->count; i++)
        if (!equal(a->items[i], b->items[i]))
            return false;
    return a->count == b->count;
}

/* A trainer's weights change, so its KV cache is never kept. */
static Chat *open_or_reuse_chat(pawl_model *model, const char *const *words, Error *err)
{
    AUTO(Settings) *settings =
        call_settings("pawl_chat", COMMAND_CHAT, words, KEYS("generate.", "seed"), model->session, err);
    if (!settings || !prompt_check_model(model->loaded->stored, model->name, err))
        return NULL;
    if (model->chat && !model->step_api && same_words(&settings->words, &model->chat_settings->words))
        return model->chat;
    RELEASE(chat_close, model->chat);
    RELEASE(settings_free, model->chat_settings);
    model->chat_settings = TAKE(settings);
    model->chat_streamer = (Streamer){{.piece = tell_piece}, model->session, .total = 1};
    return model->chat = chat_open(model->loaded, model->chat_settings, &model->chat_streamer.sink,
                                   &model->session->reporter, err);
}

static bool reply(const void *arguments, Error *err)
{
    const Arguments *given = arguments;
    AUTO(Json) *conversation = NULL;
    if (!json_parse(given->inputs[0], (int64_t)strlen(given->inputs[0]), &conversation, NULL, err))
        return error_in(err, "the conversation");
    pawl_model *model = given->model;
    Chat *chat = open_or_reuse_chat(model, given->settings, err);
    if (!chat)
        return false;
    int64_t index = settings_given(model->chat_settings, "seed") ? -1 : model->replies++;
    return call_result(model->session, chat_complete(chat, conversation, index, err));
}

pawl_error *pawl_chat(pawl_model *model, const char *conversation, const char *const *settings, pawl_listener *listener,
                      void *context, char **json)
{
    REQUIRE(model, conversation, json);
    return call_for_json(model->session, &(Subscriber){listener, context}, reply,
                         &(Arguments){model, &conversation, .settings = settings}, json);
}

static bool predict(const void *arguments, Error *err)
{
    const Arguments *given = arguments;
    const pawl_model *model = given->model;
    AUTO(Settings) *settings = call_settings("pawl_predict", COMMAND_PREDICT, given->settings,
                                             KEYS("generate.", "data.", "seed"), model->session, err);
    return settings &&
           call_result(model->session, predict_table_with(model->loaded, settings, model->name, given->inputs[0],
                                                          &model->session->reporter, err));
}

pawl_error *pawl_predict(pawl_model *model, const char *file, const char *const *settings, pawl_listener *listener,
                         void *context, char **json)
{
    REQUIRE(model, file, json);
    return call_for_json(model->session, &(Subscriber){listener, context}, predict,
                         &(Arguments){model, &file, .settings = settings}, json);
}
