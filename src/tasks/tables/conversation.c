#include "tasks/tables/conversation.h"

#include <string.h>

#include "base/utf8.h"
#include "generate/prompt.h"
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

Conversation *conversation_new(const LoadedModel *loaded, const Table *table, const Settings *settings,
                               Reporter *reporter, Error *err)
{
    const Model *model = loaded->stored->model;
    EncodingRules rules = table_options(settings, table_traits(model), model->longest).rules;
    TokenizedTable *tokenized = table_tokenize(table, loaded->stored->tokenizer, rules, err);
    if (!tokenized)
        return NULL;
    if (table->header_line)
        report_note(reporter, "%s: line %" PRId64 " is taken for the header, and what is above it for a title",
                    table->path, table->header_line);
    Conversation *conversation = NEW(Conversation);
    *conversation = (Conversation){loaded, table, reporter, tokenized, .max_length = rules.max_length};
    return conversation;
}

void conversation_free(Conversation *conversation)
{
    table_answer_free(&conversation->answer);
    tokenized_table_free(conversation->tokenized);
    free(conversation);
}

static void warn_of_cuts(Conversation *conversation, const Encoding *encoding)
{
    const Table *table = conversation->table;
    if (encoding->rows == conversation->rows_told || (encoding->rows == table->rows && !encoding->cells_cut))
        return;
    conversation->rows_told = encoding->rows;
    if (encoding->rows < table->rows)
        report_warning(conversation->reporter,
                       "only the first %" PRId64 " of the %" PRId64 " rows of %s fit in data.max_seq_len=%" PRId64
                       " tokens; the others were cut, and the answer ignores them",
                       encoding->rows, table->rows, table->path, conversation->max_length);
    else
        report_note(conversation->reporter,
                    "the longest cells of %s lose their last words to fit in data.max_seq_len=%" PRId64 " tokens",
                    table->path, conversation->max_length);
}

static bool warn_if_merged(const Conversation *conversation, const char *side, int64_t count, int last)
{
    if (last == 0 || count <= last)
        return false;
    report_warning(conversation->reporter,
                   "the model chooses all or none of %s %d to %" PRId64 " of %s; "
                   "model.overwrite.max_num_%s=%" PRId64 " tells them apart",
                   side, last, count, conversation->table->path, side, count + 1);
    return true;
}

static void warn_of_merging(Conversation *conversation, const Encoding *encoding)
{
    const TableTraits *traits = table_traits(conversation->loaded->stored->model);
    if (conversation->merging_told)
        return;
    conversation->merging_told |= warn_if_merged(conversation, "rows", encoding->rows, traits->rows);
    conversation->merging_told |=
        warn_if_merged(conversation, "columns", conversation->table->columns, traits->columns);
}

static bool run_model(const LoadedModel *loaded, const Batch *batch, TableLogits *logits, Error *err)
{
    AUTO(TableReader) *reader = table_reader_new(loaded->backend, loaded->stored->model, 1, batch->source.count);
    AUTO(DeviceBlock) *arena = loaded_model_arena(loaded, program_arena_bytes(reader->program), "the question", err);
    return arena && program_place(reader->program, arena, loaded->weights, NULL, err) &&
           (table_reader_run(reader, batch, NULL, logits) || program_check(reader->program, err));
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
    conversation->rows_read = 0;
    AUTO_FREE char *question = string_format("%.*s", (int)min64(length, INT32_MAX), text);
    if (leading_utf8(text, length) < length || (int64_t)strlen(question) < length)
        return refuse(err, "the question is not UTF-8 text");
    if (question_is_empty(question))
        return true;

    AUTO_ENCODING encoding = {0};
    AUTO_BATCH batch = {0};
    AUTO_TABLE_LOGITS logits = {0};
    if (!table_encode(conversation->tokenized, question, &encoding, err))
        return error_in(err, "%s", conversation->table->path);
    warn_of_cuts(conversation, &encoding);
    warn_of_merging(conversation, &encoding);
    encoding_mark_previous_answer(&encoding, &before.cells);
    batch_add_encoding(&batch, &encoding, NULL);
    if (!run_model(conversation->loaded, &batch, &logits, err))
        return false;
    conversation->answer =
        table_answer_of(conversation->loaded->stored->model, conversation->table, &batch, &logits, 0);
    conversation->rows_read = encoding.rows;
    if (conversation->answer.lacks_numbers)
        report_warning(conversation->reporter,
                       "the model asks for the %s of cells that are not all numbers, so they are listed instead",
                       operator_names[conversation->answer.aggregation]);
    return true;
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

Json *conversation_json(const Conversation *conversation, bool with_probabilities)
{
    bool selects = table_traits(conversation->loaded->stored->model)->classes == 0;
    Json *result = table_answer_json(&conversation->answer);
    json_set(result, "cell_probabilities",
             selects && with_probabilities ? probabilities_json(&conversation->answer, conversation->table) : NULL);
    return result;
}
