/* Answers a file of questions about tables, as pawl ask would: a follow-up gets the model's own previous answer. */
#include "tasks/tables/conversation.h"
#include "tasks/tables/hooks.h"
#include "tasks/tables/question_file.h"

/* Sets `answers[question.record]` to an object, or to a string that says why there is none. */
static void answer_all(const LoadedModel *loaded, const Settings *settings, const QuestionSet *set, Json **answers,
                       Reporter *reporter)
{
    AUTO(Conversation) *talk = NULL;
    for (int64_t i = 0; i < set->questions.count && report_goes_on(reporter, &(Error){0}); i++) {
        const Question *question = &set->questions.items[i];
        Table *table = question->problem ? NULL : set->tables.items[question->table];
        Error why;
        if (table && (!talk || talk->indexes.items[0]->table != table)) {
            RELEASE(conversation_free, talk);
            talk = conversation_new(loaded, &(Tables){&table, .count = 1}, settings, reporter, &why);
        }
        if (table && talk && (question->position > 0 || conversation_ask(talk, "", 0, &why)) &&
            conversation_ask(talk, question->text, (int64_t)strlen(question->text), &why)) {
            AUTO(Json) *found = table_answer_json(&talk->answer);
            Json *answer = answers[question->record] = json_new_object();
            for (JsonMember m = json_first(found); m.key; m = json_next(m))
                json_set(answer, equal(m.key, "answer") ? "prediction" : m.key, json_share(m.value));
        } else {
            AUTO_FREE char *problem = string_format("%s, line %" PRId64 ": %s", question->path, question->line,
                                                    table ? why.message : question->problem);
            answers[question->record] = json_new_string(problem);
        }
        report_progress(reporter, (Progress){"predicting", i + 1, set->questions.count, NULL});
    }
}

bool tables_predict(const LoadedModel *loaded, const Settings *settings, const char *path, AnswerSink *sink,
                    Reporter *reporter, Error *err)
{
    RecordOptions options = {.encoding = settings->data.encoding};
    if (!check_no_generation_keys(settings, "task=tables generates no text", err) ||
        !conversation_check_model(loaded->stored, "the model", err))
        return false;
    AUTO(QuestionSet) *set = questions_read(&path, 1, table_reading(settings), err);
    AUTO(RecordReader) *reader = set ? question_file_open(path, options, err) : NULL;
    if (!reader)
        return false;
    int64_t count = set->questions.count;
    AUTO_FREE Json **answers = NEW_ARRAY(Json *, count + 1);
    answer_all(loaded, settings, set, answers, reporter);
    bool goes_on = report_goes_on(reporter, err) && (count > 0 || refuse(err, "%s has no rows", path));
    for (int64_t i = 0; i < count; i++) {
        AUTO(Json) *answer = answers[i];
        const char *problem = json_as_string(answer, NULL);
        Record record;
        goes_on = goes_on &&
                  (records_next(reader, &record, err) == RECORD_OK || settings->data.on_error == ON_ERROR_SKIP) &&
                  sink->put(sink, record.fields, problem ? NULL : answer, problem, err);
    }
    return goes_on;
}
