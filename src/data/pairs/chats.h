/* Rows that hold conversations: OpenAI's `messages`, ShareGPT's `conversations`, and TRL's `prompt` and `completion`.
 * All become the conversation of tokenizer/chat_template.h. */
#pragma once

#include "base/json.h"

enum { MOST_MESSAGES = 1000 };
#define CHAT_LAYOUT "conversations"

/* The columns of the turns, in order. Only `prompt` is required. Either of the first two may be plain text. */
typedef struct {
    char *prompt, *completion, *system, *tools;
} ChatColumns;

/* Whether it is a list of turns, such as {"role", "content"}, or a cell in which one was printed. */
bool is_chat(const Json *value);
/* The first such column, or NULL. */
const char *first_chat_column(const Json *row);

/* `prompt` and `completion` are the columns that the settings name, or NULL. */
bool chat_columns_find(const Json *row, const char *prompt, const char *completion, ChatColumns *columns, Error *err);
void chat_columns_free(ChatColumns *columns);

/* A message does not say where the row is. */
Json *chat_from_row(const ChatColumns *columns, const Json *row, Error *err);
