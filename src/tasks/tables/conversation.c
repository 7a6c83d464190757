#include "tasks/tables/conversation.h"

#include <string.h>

#include "base/utf8.h"
#include "generate/prompt.h"
#include "tasks/tables/answering.h"
#include "tokenizer/characters.h"

bool conversation_check_model(const StoredModel *stored, const char *name, Error *err)
{
    const TableHead *head = table_traits(stored->model) ? table_traits(stored->model)->head : NULL;
    if (!head || head->goal == GOAL_MASKED_LM)
        return refuse(
            err,
            "%s has not learned to answer questions about tables; training with task=tables teaches that to a "
            "TAPAS or BERT model",
            name);
    return prompt_check_tokenizer(stored, name, err);
}

Conversation *conversation_new(const LoadedModel *loaded, const Tables *tables, const Settings *settings,
                               Reporter *reporter, Error *err)
{
    const Model *model = loaded->stored->model;
    ReadingRules rules = table_options(settings, table_traits(model), model->max_positions).rules;
    AUTO(Conversation) *conversation = NEW(Conversation);
    *conversation = (Conversation){loaded, reporter, .is_described = NEW_ARRAY(bool, tables->count), .chosen = -1};
    for (int64_t t = 0; t < tables->count; t++) {
        TableIndex *index = table_index_new(tables->items[t], loaded->stored->tokenizer, rules, err);
        if (!index)
            return NULL;
        ARRAY_PUSH(&conversation->indexes, index);
    }
    return TAKE(conversation);
}

void conversation_free(Conversation *conversation)
{
    table_answer_free(&conversation->answer);
    for (int64_t t = 0; t < conversation->indexes.count; t++)
        table_index_free(conversation->indexes.items[t]);
    free(conversation->indexes.items);
    free(conversation->is_described);
    free(conversation);
}

static bool run_model(Conversation *conversation, TableIndex *index, const char *question, const Coordinates *previous,
                      Error *err)
{
    const LoadedModel *loaded = conversation->loaded;
    AUTO(TableReader) *reader =
        table_reader_new(loaded->backend, loaded->stored->model, NULL, index_longest(index, question));
    AUTO(DeviceBlock) *arena = loaded_model_arena(loaded, program_arena_bytes(reader->program), "the question", err);
    if (!arena || !program_place(reader->program, arena, loaded->weights, NULL, err))
        return false;
    Answerer answerer = {reader, .reporter = conversation->reporter};
    if (table_answer(&answerer, index, question, previous, &conversation->answer, err))
        return true;
    return answerer.has_stopped ? program_check(reader->program, err) && report_goes_on(conversation->reporter, err)
                                : error_in(err, "%s", index->table->path);
}

static void describe_table(const Table *table, Reporter *reporter)
{
    if (table->summary_rows > 0)
        report_note(reporter,
                    "%s: %" PRId64 " row%s of totals or units %s not data; data.keep_totals=true keeps such rows",
                    table->path, table->summary_rows, table->summary_rows == 1 ? "" : "s",
                    table->summary_rows == 1 ? "is" : "are");
    if (table->header_line)
        report_note(reporter, "%s: line %" PRId64 " is taken for the header, and what is above it for a title",
                    table->path, table->header_line);
}

bool question_is_empty(const char *question)
{
    StringView text = view_of(question);
    return spaces_after(text, 0) == text.length;
}

bool conversation_ask(Conversation *conversation, const char *text, int64_t length, Error *err)
{
    AUTO_TABLE_ANSWER before = conversation->answer;
    conversation->answer = (TableAnswer){0};
    int64_t chosen_before = conversation->chosen, count = conversation->indexes.count;
    conversation->chosen = -1;
    conversation->table = NULL;
    AUTO_FREE char *question = string_format("%.*s", (int)min64(length, INT32_MAX), text);
    if (leading_utf8(text, length) < length || (int64_t)strlen(question) < length)
        return refuse(err, "the question is not UTF-8 text");
    if (question_is_empty(question))
        return true;

    int64_t chosen = count > 1 ? tables_search(conversation->indexes.items, count, question, chosen_before) : 0;
    if (chosen < 0)
        return refuse(err, "none of the %" PRId64 " tables has any of the question's words; name the one to read",
                      count);
    TableIndex *index = conversation->indexes.items[chosen];
    if (!conversation->is_described[chosen])
        describe_table(index->table, conversation->reporter);
    conversation->is_described[chosen] = true;
    if (!run_model(conversation, index, question, chosen == chosen_before ? &before.cells : NULL, err))
        return false;
    conversation->chosen = chosen;
    conversation->table = index->table;
    if (conversation->answer.lacks_numbers)
        report_warning(conversation->reporter,
                       "the model asks for the %s of cells that are not all numbers, so they are listed instead",
                       operator_names[conversation->answer.aggregation]);
    return true;
}

static Json *zeros(int64_t count)
{
    Json *row = json_new_array();
    for (int64_t i = 0; i < count; i++)
        json_push(row, json_new_integer(0));
    return row;
}

/* A cell that the model did not read has 0. The unread rows share one list, since there may be a million. */
static Json *probabilities_json(const TableAnswer *answer, const Table *table)
{
    AUTO_FREE double **read = NEW_ARRAY(double *, table->rows);
    for (int64_t i = 0; i < answer->probabilities.count; i++) {
        Coordinate cell = answer->probabilities.items[i].cell;
        read[cell.row] = read[cell.row] ? read[cell.row] : NEW_ARRAY(double, table->columns);
        read[cell.row][cell.column] = answer->probabilities.items[i].probability;
    }
    AUTO(Json) *unread = zeros(table->columns);
    Json *rows = json_new_array();
    for (int64_t row = 0; row < table->rows; row++) {
        AUTO_FREE double *probabilities = read[row];
        Json *cells = json_push(rows, probabilities ? json_new_array() : json_share(unread));
        for (int64_t column = 0; probabilities && column < table->columns; column++)
            json_push(cells, json_new_real(probabilities[column]));
    }
    return rows;
}

Json *conversation_json(const Conversation *conversation, bool with_probabilities)
{
    bool selects = table_traits(conversation->loaded->stored->model)->classes == 0;
    Json *result = table_answer_json(&conversation->answer);
    if (conversation->indexes.count > 1)
        json_set(result, "table", json_new_string(conversation->table->path));
    json_set(result, "cell_probabilities",
             selects && with_probabilities ? probabilities_json(&conversation->answer, conversation->table) : NULL);
    return result;
}
