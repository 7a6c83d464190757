/* print_tables VOCABULARY transformers|original MAX_LENGTH print|count QUESTIONS...
 *
 * Encodes every question that can be asked. It prints each as one line of JSON, or only the number of all tokens. */
#include <stdio.h>

#include "base/json.h"
#include "base/words.h"
#include "tasks/tables/encoding.h"
#include "tasks/tables/questions.h"

static void add_tokens(Json *line, const Encoding *encoding)
{
    Json *ids = json_set(line, "input_ids", json_new_array());
    Json *types = json_set(line, "token_type_ids", json_new_array());
    Json *labels = json_set(line, "labels", json_new_array());
    Json *values = json_set(line, "numeric_values", json_new_array());
    Json *scales = json_set(line, "numeric_values_scale", json_new_array());
    for (int64_t t = 0; t < encoding->ids.count; t++) {
        const TableToken *token = &encoding->tokens.items[t];
        json_push(ids, json_new_integer(encoding->ids.items[t]));
        Json *seven = json_push(types, json_new_array());
        for (int type = 0; type < TOKEN_TYPES; type++)
            json_push(seven, json_new_integer(token->types[type]));
        json_push(labels, json_new_integer(token->is_answer));
        json_push(values, json_new_real(token->value));
        json_push(scales, json_new_real(token->scale));
    }
}

/* `encoding` is NULL if the question does not fit. */
static void print_question(const Question *question, const Encoding *encoding)
{
    AUTO(Json) *line = json_new_object();
    json_set(line, "line", json_new_integer(question->line));
    json_set(line, "number", json_new_real(question->labels.number));
    Json *cells = json_set(line, "cells", json_new_array());
    for (int64_t i = 0; i < question->cells.count; i++) {
        Json *cell = json_push(cells, json_new_array());
        json_push(cell, json_new_integer(question->cells.items[i].row));
        json_push(cell, json_new_integer(question->cells.items[i].column));
    }
    if (encoding)
        add_tokens(line, encoding);
    AUTO_FREE char *text = json_line(line);
    puts(text);
}

static bool encode_all(const QuestionSet *set, const Tokenizer *tokenizer, EncodingRules rules, bool prints, Error *err)
{
    AUTO_FREE TokenizedTable **tokenized = NEW_ARRAY(TokenizedTable *, set->tables.count);
    for (int64_t t = 0; t < set->tables.count; t++)
        if (!(tokenized[t] = table_tokenize(set->tables.items[t], tokenizer, rules, err)))
            return false;
    AUTO_ENCODING encoding = {0};
    int64_t tokens = 0;
    for (int64_t i = 0; i < set->questions.count; i++) {
        const Question *question = &set->questions.items[i];
        if (question->problem)
            return refuse(err, "line %" PRId64 ": %s", question->line, question->problem);
        bool fits = table_encode(tokenized[question->table], question->text, &encoding, err);
        encoding_mark_answer(&encoding, &question->cells);
        if (question->position > 0)
            encoding_mark_previous_answer(&encoding, &question[-1].cells);
        tokens += fits ? encoding.ids.count : 0;
        if (prints)
            print_question(question, fits ? &encoding : NULL);
    }
    if (!prints)
        printf("%" PRId64 "\n", tokens);
    for (int64_t t = 0; t < set->tables.count; t++)
        tokenized_table_free(tokenized[t]);
    return true;
}

int main(int count, char **words)
{
    if (count < 6)
        return ERROR_INPUT;
    Error err;
    EncodingRules rules = {strtoll(words[3], NULL, 10),
                           equal(words[2], "original") ? LINEAGE_ORIGINAL : LINEAGE_TRANSFORMERS};
    AUTO(Tokenizer) *tokenizer = tokenizer_load(words[1], &err);
    AUTO(QuestionSet) *set = tokenizer ? questions_read((const char *const *)words + 5, count - 5,
                                                        (TableReading){.keeps_summary_rows = true}, &err)
                                       : NULL;
    if (set && encode_all(set, tokenizer, rules, equal(words[4], "print"), &err))
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return (int)err.kind;
}
