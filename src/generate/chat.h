/* A conversation with a model. The KV cache is kept between turns, so each turn reads only what is new. */
#pragma once

#include "generate/completer.h"

typedef struct Chat Chat;

/* Everything is borrowed. `stream`, which may be NULL, gets the pieces of each reply. */
Chat *chat_open(const LoadedModel *loaded, const Settings *settings, TextSink *stream, Reporter *reporter, Error *err);
void chat_close(Chat *chat);
DEFINE_AUTO(Chat, chat_close)

/* Forgets every turn. */
void chat_restart(Chat *chat);

/* Answers the user with {"text", "finish_reason", "prompt_tokens", "cached_tokens", "completion_tokens"}. The oldest
 * turns are forgotten when the model runs out of positions. On failure the conversation is as it was. */
Json *chat_reply(Chat *chat, const char *text, Error *err);

/* The same for a caller who keeps the conversation, as a row of training data has it. The KV cache is reused as far
 * as it begins like the last one. `index` seeds sampling; if it is negative, the number of earlier replies does. */
Json *chat_complete(Chat *chat, const Json *row, int64_t index, Error *err);
