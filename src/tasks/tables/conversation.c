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

Conversation *conversation_new(const LoadedModel *resident, const Table *table, const Settings *settings,
                               Reporter *reporter, Error *err)
{
    const Model *model = resident->stored->model;
    EncodingRules rules = table_options(settings, table_traits(model), model->longest).rules;
    TokenizedTable *tokenized = table_tokenize(table, resident->stored->tokenizer, rules, err);
    if (!tokenized)
        return NULL;
    if (table->header_line)
        report_note(reporter, "%s: line %" PRId64 " is taken for the header, and what is above it for a title",
                    table->path, table->header_line);
    Conversation *talk = NEW(Conversation);
    *talk = (Conversation){resident, table, reporter, tokenized, .max_length = rules.max_length};
    return talk;
}

void conversation_free(Conversation *talk)
{
    table_answer_free(&talk->answer);
    tokenized_table_free(talk->tokenized);
    free(talk);
}

static void warn_of_cuts(Conversation *talk, const Encoding *encoding)
{
    const Table *table = talk->table;
    if (encoding->rows == talk->rows_told || (encoding->rows == table->rows && !encoding->cells_cut))
        return;
    talk->rows_told = encoding->rows;
    if (encoding->rows < table->rows)
        report_warning(talk->reporter,
                       "only the first %" PRId64 " of the %" PRId64 " rows of %s fit in data.max_seq_len=%" PRId64
                       " tokens; the others were cut, and the answer ignores them",
                       encoding->rows, table->rows, table->path, talk->max_length);
    else
        report_note(talk->reporter,
                    "the longest cells of %s lose their last words to fit in data.max_seq_len=%" PRId64 " tokens",
                    table->path, talk->max_length);
}

static bool warn_if_merged(const Conversation *talk, const char *side, int64_t count, int last)
{
    if (last == 0 || count <= last)
        return false;
    report_warning(talk->reporter,
                   "the model chooses all or none of %s %d to %" PRId64 " of %s; "
                   "model.overwrite.max_num_%s=%" PRId64 " tells them apart",
                   side, last, count, talk->table->path, side, count + 1);
    return true;
}

static void warn_of_merging(Conversation *talk, const Encoding *encoding)
{
    const TableTraits *traits = table_traits(talk->resident->stored->model);
    if (talk->merging_told)
        return;
    talk->merging_told |= warn_if_merged(talk, "rows", encoding->rows, traits->rows);
    talk->merging_told |= warn_if_merged(talk, "columns", talk->table->columns, traits->columns);
}

static bool run_model(const LoadedModel *resident, const Batch *batch, TableLogits *logits, Error *err)
{
    AUTO(TableReader) *reader = table_reader_new(resident->backend, resident->stored->model, 1, batch->source.count);
    AUTO(DeviceBlock) *arena = loaded_model_arena(resident, program_arena_bytes(reader->program), "the question", err);
    return arena && program_place(reader->program, arena, resident->weights, NULL, err) &&
           (table_reader_run(reader, batch, NULL, logits) || program_check(reader->program, err));
}

bool question_is_empty(const char *question)
{
    StringView text = view_of(question);
    return spaces_after(text, 0) == text.length;
}

bool conversation_ask(Conversation *talk, const char *text, int64_t length, Error *err)
{
    AUTO_TABLE_ANSWER before = talk->answer;
    talk->answer = (TableAnswer){0};
    talk->rows_read = 0;
    AUTO_FREE char *question = string_format("%.*s", (int)min64(length, INT32_MAX), text);
    if (leading_utf8(text, length) < length || (int64_t)strlen(question) < length)
        return refuse(err, "the question is not UTF-8 text");
    if (question_is_empty(question))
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
    talk->answer = table_answer_of(talk->resident->stored->model, talk->table, &batch, &logits, 0);
    talk->rows_read = encoding.rows;
    if (talk->answer.lacks_numbers)
        report_warning(talk->reporter,
                       "the model asks for the %s of cells that are not all numbers, so they are listed instead",
                       operator_names[talk->answer.aggregation]);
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

Json *conversation_json(const Conversation *talk, bool with_probabilities)
{
    bool selects = table_traits(talk->resident->stored->model)->classes == 0;
    Json *result = table_answer_json(&talk->answer);
    json_set(result, "cell_probabilities",
             selects && with_probabilities ? probabilities_json(&talk->answer, talk->table) : NULL);
    return result;
}
