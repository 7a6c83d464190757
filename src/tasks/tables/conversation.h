/* Questions about a table, or about whichever of several they point to, each of which follows from the answer to the
 * one before. */
#pragma once

#include "store/model/loaded.h"
#include "tasks/tables/prediction.h"
#include "tasks/tables/search.h"

typedef struct {
    const LoadedModel *loaded;
    Reporter *reporter;
    ARRAY(TableIndex *) indexes;
    bool *is_described; /* for each: the user has been told what was left out of it */

    TableAnswer answer; /* the last */
    int64_t chosen;     /* the number of that answer's table; -1 after an empty question */
    const Table *table; /* that table, or NULL */
} Conversation;

/* Refuses a model that answers no questions. `name` is the model's. */
bool conversation_check_model(const StoredModel *stored, const char *name, Error *err);

/* Everything is borrowed. */
Conversation *conversation_new(const LoadedModel *loaded, const Tables *tables, const Settings *settings,
                               Reporter *reporter, Error *err);
void conversation_free(Conversation *conversation);
DEFINE_AUTO(Conversation, conversation_free)

bool question_is_empty(const char *question);

/* An empty question starts afresh. */
bool conversation_ask(Conversation *conversation, const char *text, int64_t length, Error *err);

/* table_answer_json() of the last answer, with "cell_probabilities" if they are wanted and it selects cells, and with
 * "table" if there are several. */
Json *conversation_json(const Conversation *conversation, bool with_probabilities);
