/* Encodes prompts and decodes answers. */
#pragma once

#include "generate/generator.h"
#include "store/model/folder.h"
#include "tokenizer/chat_template.h"

enum { MOST_PROMPT_TOKENS = 1 << 20 };

/* `name` is the model's. */
bool prompt_check_tokenizer(const StoredModel *stored, const char *name, Error *err);
bool prompt_check_model(const StoredModel *stored, const char *name, Error *err);

/* Of a text of any length. */
bool prompt_ids(const StoredModel *stored, const char *text, int64_t length, Ids *ids, Error *err);

/* Refuses at once a text that is far too long, and would be slow to tokenize. */
bool prompt_check_size(const StoredModel *stored, const char *text, int64_t length, Error *err);

/* Replaces `ids` with the prompt for the next reply, which may be too long for the model. */
bool prompt_of_conversation(const StoredModel *stored, const ChatTemplate *chat, const Json *conversation, Ids *ids,
                            Error *err);

/* Adds a prompt to `prompts`, with its text, unless it is too long for the model. */
bool prompt_add(const StoredModel *stored, const Ids *ids, const char *text, Batch *prompts, Error *err);

/* Whether the answer so far can be shown: its last token completes a character. */
bool answer_ends_character(const Tokenizer *tokenizer, const Ids *answer);

/* Decodes the answer to a prompt of `prompt_length` tokens. Give 0 for a reply in a chat, which continues no text. */
char *prompt_answer_text(const StoredModel *stored, int64_t prompt_length, const Ids *answer);

/* The finished answer to prompt `e`: its label, or its text. It is what the user gets, and what is scored. */
char *prompt_answer(const StoredModel *stored, const Decoding *decoding, const Batch *prompts,
                    const Generation *generation, int64_t e);
