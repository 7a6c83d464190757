/* Questions about a table. A call that fails hands over nothing. */
#include <string.h>

#include "api/model.h"
#include "tasks/tables/conversation.h"

typedef struct {
    pawl_model *model;
    const char *table;
    const char *const *questions;
    size_t count;
    char **answers, **details;
} Asking;

static bool converse(Conversation *talk, const Asking *given, Json *results, Error *err)
{
    for (size_t i = 0; i < given->count; i++) {
        const char *question = given->questions[i];
        if (!question)
            return refuse(err, "questions[%zu] is NULL", i);
        if (!conversation_ask(talk, question, (int64_t)strlen(question), err))
            return error_in(err, "questions[%zu]", i);
        json_push(results, talk->table ? conversation_json(talk, true) : NULL);
    }
    return true;
}

/* An object for each question, or null for an empty one. */
static Json *answer_all(const Asking *given, Error *err)
{
    const pawl_model *model = given->model;
    Reporter *reporter = &model->session->reporter;
    AUTO_TABLES tables = {0};
    if (!conversation_check_model(model->loaded->stored, model->name, err) ||
        !tables_read(given->table, table_reading(model->settings), reporter, &tables, err))
        return NULL;
    AUTO(Conversation) *talk = conversation_new(model->loaded, &tables, model->settings, reporter, err);
    AUTO(Json) *results = json_new_array();
    return talk && converse(talk, given, results, err) ? TAKE(results) : NULL;
}

static bool ask(const void *arguments, Error *err)
{
    const Asking *given = arguments;
    AUTO(Json) *results = answer_all(given, err);
    for (int64_t i = 0; i < json_length(results); i++) {
        const Json *result = json_at(results, i);
        given->answers[i] = string_copy(json_as_string(json_get(result, "answer"), ""));
        if (given->details)
            given->details[i] = result ? json_line(result) : string_copy("");
    }
    return results != NULL;
}

pawl_error *pawl_ask(pawl_model *model, const char *table, const char *const *questions, size_t count, char **answers,
                     char **details)
{
    REQUIRE(model, table, questions, answers);
    return call_run(model->session, NULL, ask, &(Asking){model, table, questions, count, answers, details});
}

static bool answer(const void *arguments, Error *err)
{
    const Asking *given = arguments;
    return call_result(given->model->session, answer_all(given, err));
}

pawl_error *pawl_answer(pawl_model *model, const char *table, const char *const *questions, size_t count,
                        pawl_listener *listener, void *context, char **json)
{
    REQUIRE(model, table, questions, json);
    return call_for_json(model->session, &(Subscriber){listener, context}, answer,
                         &(Asking){model, table, questions, .count = count}, json);
}
