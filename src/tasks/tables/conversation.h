/* Questions about one table, each of which follows from the answer to the one before. */
#pragma once

#include "store/model/loaded.h"
#include "tasks/tables/encoding.h"
#include "tasks/tables/prediction.h"

typedef struct {
    const LoadedModel *loaded;
    const Table *table;
    Reporter *reporter;
    TokenizedTable *tokenized;
    int64_t max_length;

    TableAnswer answer; /* the last */
    int64_t rows_read;  /* for that answer; 0 after an empty question */

    int64_t rows_told; /* that fit, as the last warning said */
    bool merging_told;
} Conversation;

/* Refuses a model that answers no questions. `name` is the model's. */
bool conversation_check_model(const StoredModel *stored, const char *name, Error *err);

/* Everything is borrowed. */
Conversation *conversation_new(const LoadedModel *loaded, const Table *table, const Settings *settings,
                               Reporter *reporter, Error *err);
void conversation_free(Conversation *conversation);
DEFINE_AUTO(Conversation, conversation_free)

bool question_is_empty(const char *question);

/* An empty question starts afresh. */
bool conversation_ask(Conversation *conversation, const char *text, int64_t length, Error *err);

/* table_answer_json() of the last answer, with "cell_probabilities" if they are wanted and it selects cells. */
Json *conversation_json(const Conversation *conversation, bool with_probabilities);
