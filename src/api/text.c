/* Text into a model and out of it. A call that fails hands over nothing. */
#include <string.h>

#include "api/model.h"
#include "generate/generator.h"
#include "generate/prompt.h"
#include "generate/prompt_template.h"
#include "tasks/tables/conversation.h"

pawl_error *pawl_tokenize(pawl_model *model, const char *text, int32_t **ids, size_t *count)
{
    BEGIN_CALL;
    AUTO_FREE Ids found = {0};
    if (!REQUIRE(&err, model, text, ids, count) || !prompt_check_tokenizer(model->loaded->stored, model->name, &err) ||
        !prompt_ids(model->loaded->stored, text, (int64_t)strlen(text), &found, &err))
        return call_result(false, &err);
    ARRAY_RESERVE(&found, 0);
    *ids = TAKE(found.items);
    *count = found.count;
    return NULL;
}

static bool check_ids(const Model *model, const int32_t *ids, size_t count, Error *err)
{
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= model->vocabulary)
            return refuse(err, "ids[%zu] is %" PRId32 ", and the model's ids are from 0 to %" PRId64, i, ids[i],
                          model->vocabulary - 1);
    return true;
}

pawl_error *pawl_detokenize(pawl_model *model, const int32_t *ids, size_t count, char **text)
{
    BEGIN_CALL;
    if (!REQUIRE(&err, model, text) || (count > 0 && !REQUIRE(&err, ids)) ||
        !prompt_check_tokenizer(model->loaded->stored, model->name, &err) ||
        !check_ids(model->loaded->stored->model, ids, count, &err))
        return call_result(false, &err);
    *text = tokenizer_decode(model->loaded->stored->tokenizer, ids, (int64_t)count, DECODE_SENTINELS);
    return NULL;
}

static bool encode_prompts(PromptTemplate *template, const char *const *prompts, size_t count, Batch *batch, Error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (!prompts[i])
            return refuse(err, "prompts[%zu] is NULL", i);
        if (!prompt_from_text(template, prompts[i], (int64_t)strlen(prompts[i]), batch, err))
            return error_in(err, "prompts[%zu]", i);
    }
    return true;
}

static bool generate(pawl_model *model, const char *const *prompts, size_t count, const char *const *words,
                     char **texts, Error *err)
{
    const StoredModel *stored = model->loaded->stored;
    AUTO(Settings) *settings = call_settings(COMMAND_GENERATE, words, &model->audience.reporter, err);
    Decoding decoding;
    AUTO_BATCH batch = {0};
    AUTO_PROMPT_TEMPLATE template = {0};
    if (!settings ||
        !call_check_keys("pawl_generate", settings, (const char *[]){"generate.", "data.labels", "seed", NULL}, err) ||
        !decoding_resolve(settings, stored, &decoding, err) || !prompt_check_model(stored, model->name, err) ||
        !prompt_template_open(settings, stored, &model->audience.reporter, &template, err) ||
        !encode_prompts(&template, prompts, count, &batch, err))
        return false;
    if (settings->generate.input != PROMPTS_LINES)
        return refuse(err, "generate.input has no effect on pawl_generate, whose prompts may hold line breaks");
    decoding_warn_of_ignored(stored, &model->audience.reporter);

    AUTO(Generator) *generator = generator_new(
        (GeneratorSetup){stored->model, model->loaded->weights, decoding, .reporter = &model->audience.reporter});
    AUTO_GENERATION generation = {0};
    if (!generator_run(generator, &batch, 0, NULL, &generation, err))
        return false;
    generation_note_cut(&generation, stored->model, &(CutNotes){0}, &model->audience.reporter);
    for (int64_t e = 0; e < batch.examples; e++)
        texts[e] = prompt_answer(stored, &decoding, &batch, &generation, e);
    return true;
}

pawl_error *pawl_generate(pawl_model *model, const char *const *prompts, size_t count, const char *const *settings,
                          char **texts)
{
    BEGIN_CALL;
    return call_result(REQUIRE(&err, model, prompts, texts) && generate(model, prompts, count, settings, texts, &err),
                       &err);
}

static bool converse(Conversation *talk, const char *const *questions, size_t count, Strings *answers, Strings *details,
                     Error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (!questions[i])
            return refuse(err, "questions[%zu] is NULL", i);
        if (!conversation_ask(talk, questions[i], (int64_t)strlen(questions[i]), err))
            return error_in(err, "questions[%zu]", i);
        AUTO(Json) *result = talk->table ? conversation_json(talk, true) : NULL;
        ARRAY_PUSH(answers, string_copy(json_as_string(json_get(result, "answer"), "")));
        ARRAY_PUSH(details, result ? json_line(result) : string_copy(""));
    }
    return true;
}

static void hand_over(Strings *strings, char **to)
{
    for (int64_t i = 0; to && i < strings->count; i++)
        to[i] = TAKE(strings->items[i]);
}

static bool ask(pawl_model *model, const char *path, const char *const *questions, size_t count, char **answers,
                char **details, Error *err)
{
    const StoredModel *stored = model->loaded->stored;
    AUTO_TABLES tables = {0};
    if (!conversation_check_model(stored, model->name, err) ||
        !tables_read(path, model->settings->data.encoding, &model->audience.reporter, &tables, err))
        return false;
    AUTO(Conversation) *talk =
        conversation_new(model->loaded, &tables, model->settings, &model->audience.reporter, err);
    AUTO_STRINGS found_answers = {0};
    AUTO_STRINGS found_details = {0};
    if (!talk || !converse(talk, questions, count, &found_answers, &found_details, err))
        return false;
    hand_over(&found_answers, answers);
    hand_over(&found_details, details);
    return true;
}

pawl_error *pawl_ask(pawl_model *model, const char *table, const char *const *questions, size_t count, char **answers,
                     char **details)
{
    BEGIN_CALL;
    return call_result(REQUIRE(&err, model, table, questions, answers) &&
                           ask(model, table, questions, count, answers, details, &err),
                       &err);
}
