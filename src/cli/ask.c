/* pawl ask */
#include <unistd.h>

#include "base/utf8.h"
#include "base/words.h"
#include "cli/cli.h"
#include "cli/table_view.h"
#include "infer/resident.h"
#include "infer/table_answer.h"
#include "text/characters.h"
#include "train/tables.h"

typedef struct {
    const Invocation *call;
    const ResidentModel *resident;
    const Table *table;
    const TokenizedTable *tokenized;
    int64_t max_length;
    TableAnswer last;  /* whose cells the next question follows from */
    int64_t rows_told; /* that fit, as the last warning said */
    bool merging_told;
} Conversation;

static void warn_of_cuts(Conversation *talk, const Encoding *encoding)
{
    const Table *table = talk->table;
    if (encoding->rows == talk->rows_told || (encoding->rows == table->rows && !encoding->cells_cut))
        return;
    talk->rows_told = encoding->rows;
    if (encoding->rows < table->rows)
        report_warning(talk->call->reporter,
                       "only the first %" PRId64 " of the %" PRId64 " rows of %s fit in data.max_seq_len=%" PRId64
                       " tokens; the others were cut, and the answer ignores them",
                       encoding->rows, table->rows, table->path, talk->max_length);
    else
        report_note(talk->call->reporter,
                    "the longest cells of %s lose their last words to fit in data.max_seq_len=%" PRId64 " tokens",
                    table->path, talk->max_length);
}

static bool warn_if_merged(const Conversation *talk, const char *side, int64_t count, int last)
{
    if (last == 0 || count <= last)
        return false;
    report_warning(talk->call->reporter,
                   "the model chooses all or none of %s %d to %" PRId64 " of %s; "
                   "model.overwrite.max_num_%s=%" PRId64 " tells them apart",
                   side, last, count, talk->table->path, side, count + 1);
    return true;
}

static void warn_of_merging(Conversation *talk, const Encoding *encoding)
{
    const TableTraits *traits = &talk->resident->stored->model->tables;
    if (talk->merging_told)
        return;
    talk->merging_told |= warn_if_merged(talk, "rows", encoding->rows, traits->rows);
    talk->merging_told |= warn_if_merged(talk, "columns", talk->table->columns, traits->columns);
}

/* A cell that the model did not read has 0. */
static Json *probabilities_json(const TableAnswer *answer, const Table *table)
{
    Json *rows = json_new_array();
    for (int64_t row = 0, cell = 0; row < table->rows; row++) {
        Json *cells = json_push(rows, json_new_array());
        for (int64_t column = 0; column < table->columns; column++, cell++)
            json_push(cells, json_new_real(cell < answer->probabilities.count ? answer->probabilities.items[cell] : 0));
    }
    return rows;
}

static void print_answer(const Conversation *talk, const TableAnswer *answer, int64_t rows)
{
    bool selects = talk->resident->stored->model->tables.classes == 0;
    AUTO(Json) *result = table_answer_json(answer);
    json_set(result, "cell_probabilities",
             selects && talk->call->json ? probabilities_json(answer, talk->table) : NULL);
    AUTO_FREE Buffer text = {0};
    append_printable(&text,
                     answer->items.count ? json_as_string(json_get(result, "answer"), "") : "(no cell is chosen)");
    if (answer->aggregation != OPERATOR_NONE && !answer->lacks_numbers && answer->items.count)
        buffer_printf(&text, "\n(the %s of the marked cells)", operator_names[answer->aggregation]);
    if (selects) {
        buffer_printf(&text, "\n");
        append_table(&text, talk->table, rows, &answer->cells);
    }
    if (answer->lacks_numbers)
        report_warning(talk->call->reporter,
                       "the model asks for the %s of cells that are not all numbers, so they are listed instead",
                       operator_names[answer->aggregation]);
    cli_result(talk->call, result, text.items);
}

static bool run_model(const ResidentModel *resident, const Batch *batch, TableLogits *logits, Error *err)
{
    AUTO(TableReader) *reader = table_reader_new(resident->backend, resident->stored->model, 1, batch->source.count);
    AUTO(DeviceBlock) *arena = resident_arena(resident, program_arena_bytes(reader->program), "the question", err);
    return arena && program_place(reader->program, arena, resident->weights, NULL, err) &&
           table_reader_run(reader, batch, NULL, logits);
}

static bool is_empty(const char *question)
{
    Span text = span_of(question);
    return spaces_after(text, 0) == text.length;
}

static bool take_question(void *context, const char *text, int64_t length, Error *err)
{
    Conversation *talk = context;
    AUTO_TABLE_ANSWER before = talk->last;
    talk->last = (TableAnswer){0};
    AUTO_FREE char *question = string_format("%.*s", (int)min64(length, INT32_MAX), text);
    if (leading_utf8(text, length) < length || (int64_t)strlen(question) < length)
        return refuse(err, "the question is not UTF-8 text");
    if (is_empty(question))
        return true;

    AUTO_ENCODING encoding = {0};
    AUTO_BATCH batch = {0};
    AUTO_TABLE_LOGITS logits = {0};
    if (!table_encode(talk->tokenized, question, &encoding, err))
        return error_in(err, "%s", talk->table->path);
    warn_of_cuts(talk, &encoding);
    warn_of_merging(talk, &encoding);
    encoding_mark_previous_answer(&encoding, &before.cells);
    batch_add_encoding(&batch, &encoding, NULL);
    if (!run_model(talk->resident, &batch, &logits, err))
        return false;
    talk->last = table_answer_of(talk->resident->stored->model, talk->table, &batch, &logits, 0);
    print_answer(talk, &talk->last, encoding.rows);
    return true;
}

static bool check_model(const StoredModel *stored, const char *name, Error *err)
{
    const TableHead *head = stored->model->tables.head;
    if (!head || head->goal == GOAL_MASKED_LM)
        return refuse(err,
                      "%s has not learned to answer questions about tables; pawl train task=tables teaches that to a "
                      "TAPAS or BERT model",
                      name);
    return stored->tokenizer || refuse(err, "%s has no tokenizer; name one with model.tokenizer=", name);
}

static bool ask(const Invocation *call, Error *err)
{
    const char *operands[3];
    AUTO(Settings) *settings = cli_parse(&ask_subcommand, call, operands, 2, 3, err);
    if (!settings)
        return false;
    const char *name = operands[0], *question = operands[2];
    if (question && is_empty(question))
        return refuse(err, "the question is empty; leave it out to hold a conversation");
    settings_choose_task(settings, "tables");
    AUTO(Table) *table = table_read(operands[1], err);
    AUTO(ResidentModel) *resident = table ? resident_open(settings, name, call->reporter, err) : NULL;
    if (!resident || !check_model(resident->stored, name, err))
        return false;
    EncodingRules rules = tables_options(settings, resident->stored->model).rules;
    AUTO(TokenizedTable) *tokenized = table_tokenize(table, resident->stored->tokenizer, rules, err);
    if (!tokenized)
        return false;
    if (table->header_line)
        report_note(call->reporter, "%s: line %" PRId64 " is taken for the header, and what is above it for a title",
                    table->path, table->header_line);
    if (!question && isatty(STDIN_FILENO))
        report_note(call->reporter,
                    "type a question; the next follows from its answer, an empty line starts afresh, and Ctrl-D ends");
    Conversation talk = {call, resident, table, tokenized, .max_length = rules.max_length};
    bool done = cli_each_text(question, take_question, &talk, err);
    table_answer_free(&talk.last);
    return done;
}

static int run_ask(const Invocation *call, Error *err)
{
    return ask(call, err) ? 0 : (int)err->kind;
}

const Subcommand ask_subcommand = {
    .name = "ask",
    .usage = "ask MODEL TABLE [QUESTION] [key=value...]",
    .summary = "answer QUESTION about a table, or hold a conversation on standard input",
    .examples = "pawl ask runs/mine sales.csv \"which region sold most?\"\n"
                "pawl ask tapas_sqa_base/ sales.csv --json < questions.txt",
    .keys = COMMAND_ASK,
    .run = run_ask,
};
