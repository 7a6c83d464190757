/* A conversation with a model. The KV cache is kept between turns, so each turn reads only what is new. */
#pragma once

#include "generate/generator.h"
#include "store/model/loaded.h"

typedef struct Chat Chat;

/* Called with each further piece of a reply, in whole characters. */
typedef void ChatStream(const char *text);

/* Everything is borrowed. `stream` may be NULL. */
Chat *chat_open(const LoadedModel *loaded, const Settings *settings, ChatStream *stream, Reporter *reporter,
                Error *err);
void chat_close(Chat *chat);
DEFINE_AUTO(Chat, chat_close)

/* Forgets every turn. */
void chat_restart(Chat *chat);

/* Answers the user with {"text", "finish_reason", "prompt_tokens", "cached_tokens", "completion_tokens"}. The oldest
 * turns are forgotten when the model runs out of positions. On failure the conversation is as it was. */
Json *chat_reply(Chat *chat, const char *text, Error *err);
