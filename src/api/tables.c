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

static bool ask(const void *arguments, Error *err)
{
    const Asking *given = arguments;
    const pawl_model *model = given->model;
    Reporter *reporter = &model->session->reporter;
    AUTO_TABLES tables = {0};
    if (!conversation_check_model(model->loaded->stored, model->name, err) ||
        !tables_read(given->table, table_reading(model->settings), reporter, &tables, err))
        return false;
    AUTO(Conversation) *talk = conversation_new(model->loaded, &tables, model->settings, reporter, err);
    AUTO_STRINGS answers = {0};
    AUTO_STRINGS details = {0};
    if (!talk || !converse(talk, given->questions, given->count, &answers, &details, err))
        return false;
    hand_over(&answers, given->answers);
    hand_over(&details, given->details);
    return true;
}

pawl_error *pawl_ask(pawl_model *model, const char *table, const char *const *questions, size_t count, char **answers,
                     char **details)
{
    REQUIRE(model, table, questions, answers);
    return call_run(model->session, NULL, ask, &(Asking){model, table, questions, count, answers, details});
}
