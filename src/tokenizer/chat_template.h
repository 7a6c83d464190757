/* Conversations as token ids, through a tokenizer's chat template. The ids are those of transformers'
 * apply_chat_template(), except that a special token which a message spells stays text.
 *
 * A conversation is {"messages": [{"role", "content", ...}], "tools": [...]}. An assistant's message is a reply to be
 * learnt unless it has "weight": 0. */
#pragma once

#include "tokenizer/tokenizer.h"

/* Immutable, so threads may share one. */
typedef struct ChatTemplate ChatTemplate;

/* For a model that has none. */
const char *plain_chat_template(bool has_encoder);

/* `tokenizer` may be NULL. */
static inline bool has_chat_template(const Tokenizer *tokenizer)
{
    return tokenizer && tokenizer_chat_template(tokenizer, "default");
}

/* The tokenizer's own, or else the plain one. The tokenizer must outlive it. */
ChatTemplate *chat_template_open(const Tokenizer *tokenizer, bool has_encoder, Error *err);
void chat_template_free(ChatTemplate *chat);
DEFINE_AUTO(ChatTemplate, chat_template_free)

/* Of everything that rendering depends on. */
uint64_t chat_template_hash(const ChatTemplate *chat);

/* The special token that ends a reply, or -1. */
int32_t chat_end_of_turn(const ChatTemplate *chat);

/* Whether `text` ends as the template's prompts do, and so has been through it already. */
bool chat_is_applied(const ChatTemplate *chat, const char *text);

/* How many of a prompt's first ids are the template's usual opening. */
int64_t chat_opening_length(const ChatTemplate *chat, const Ids *prompt);

/* An empty conversation, or one with a system message. */
Json *chat_new(const char *system);
/* A new one that shares the first `count` messages. `system`, if not NULL, opens it unless it has its own. */
Json *chat_beginning(const Json *conversation, int64_t count, const char *system);
/* Returns the new message. */
Json *chat_add(Json *conversation, const char *role, const char *content);
bool message_has_role(const Json *message, const char *role);
bool message_is_learnt(const Json *message);
const char *message_content(const Json *message);

/* Removes the oldest exchanges, about `share` of the text and at least one, but not the system message or the last
 * exchange. Returns false if there are none. */
bool chat_drop_oldest(Json *conversation, double share);

/* The conversation to give this template. One that knows nothing of tools would drop them, so tools, calls and results
 * then become text in ordinary messages, between the tags that Qwen and Hermes use. The caller frees it. */
Json *chat_for_template(const ChatTemplate *chat, const Json *conversation);

/* These read the first `count` messages, and replace their outputs. With NULL for those, they only check that the
 * template takes the conversation. */

/* Ends with the generation prompt. */
bool chat_encode_prompt(const ChatTemplate *chat, const Json *conversation, int64_t count, Ids *ids, Error *err);

/* `replies` gets the start and the end in `ids` of each reply to be learnt: from where its generation prompt ends to
 * just after its end-of-turn token. */
bool chat_encode(const ChatTemplate *chat, const Json *conversation, int64_t count, Ids *ids, Ids *replies, Error *err);
