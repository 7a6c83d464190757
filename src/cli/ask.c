/* pawl ask */
#include <unistd.h>

#include "base/files.h"
#include "cli/cli.h"
#include "cli/table_view.h"
#include "tasks/tables/conversation.h"

typedef struct {
    const Invocation *call;
    Conversation *talk;
} Session;

static void print_answer(const Invocation *call, const Conversation *talk)
{
    const TableAnswer *answer = &talk->answer;
    AUTO(Json) *result = conversation_json(talk, call->json);
    AUTO_FREE Buffer text = {0};
    append_printable(&text,
                     answer->items.count ? json_as_string(json_get(result, "answer"), "") : "(no cell is chosen)");
    if (answer->aggregation != OPERATOR_NONE && !answer->lacks_numbers && answer->items.count)
        buffer_printf(&text, "\n(the %s of the marked cells)", operator_names[answer->aggregation]);
    if (answer->doubt) {
        buffer_printf(&text, "\n(unsure: ");
        append_printable(&text, answer->doubt);
        buffer_printf(&text, ")");
    }
    if (talk->indexes.count > 1) {
        buffer_printf(&text, "\n(from ");
        append_printable(&text, talk->table->path);
        buffer_printf(&text, ")");
    }
    if (answer->is_partial) {
        AUTO_FREE char *basis = table_answer_basis(answer, talk->table);
        buffer_printf(&text, "\n(%s)", basis);
    }
    if (table_traits(talk->loaded->stored->model)->classes == 0) {
        buffer_printf(&text, "\n");
        append_table(&text, talk->table, &answer->cells);
    }
    cli_result(call, result, text.items);
}

static bool take_question(void *context, const char *text, int64_t length, Error *err)
{
    const Session *session = context;
    if (!conversation_ask(session->talk, text, length, err))
        return false;
    if (session->talk->table)
        print_answer(session->call, session->talk);
    return true;
}

static bool ask(const Invocation *call, Error *err)
{
    const char *operands[3];
    AUTO(Settings) *settings = cli_parse(&ask_subcommand, call, operands, 2, 3, err);
    if (!settings)
        return false;
    const char *name = operands[0], *question = operands[2];
    if (question && question_is_empty(question))
        return refuse(err, "the question is empty; leave it out to hold a conversation");
    settings_choose_task(settings, "tables");
    AUTO_TABLES tables = {0};
    bool is_read = tables_read(operands[1], table_reading(settings), call->reporter, &tables, err);
    if (!is_read && !question && !path_exists(operands[1]))
        error_append(err, "; the table's file comes before the question");
    AUTO(LoadedModel) *resident = is_read ? loaded_model_open(settings, name, call->reporter, err) : NULL;
    if (!resident || !conversation_check_model(resident->stored, name, err))
        return false;
    AUTO(Conversation) *talk = conversation_new(resident, &tables, settings, call->reporter, err);
    if (!talk)
        return false;
    if (!question && isatty(STDIN_FILENO))
        report_note(call->reporter,
                    "type a question; the next follows from its answer, an empty line starts afresh, and Ctrl-D ends");
    return cli_each_text(question, take_question, &(Session){call, talk}, err);
}

static int run_ask(const Invocation *call, Error *err)
{
    return ask(call, err) ? 0 : (int)err->kind;
}

const Subcommand ask_subcommand = {
    .name = "ask",
    .usage = "ask MODEL TABLE [QUESTION] [key=value...]",
    .summary = "answer QUESTION about a table, a workbook or a folder of them, or each line of standard input",
    .examples = "pawl ask runs/tables sales.csv \"which region sold most?\"\n"
                "pawl ask tapas_sqa_base/ sales.csv --json < questions.txt",
    .keys = COMMAND_ASK,
    .run = run_ask,
};
