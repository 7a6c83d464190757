/* Encodes prompts and decodes answers. */
#pragma once

#include "data/batch.h"
#include "store/model/folder.h"

enum { MOST_PROMPT_TOKENS = 1 << 20 };

/* `name` is the model's. */
bool prompt_check_tokenizer(const StoredModel *stored, const char *name, Error *err);
bool prompt_check_model(const StoredModel *stored, const char *name, Error *err);

/* The first is for a text of any length; the second refuses one that is too long for the model. */
bool prompt_ids(const StoredModel *stored, const char *text, int64_t length, Ids *ids, Error *err);
bool prompt_encode(const StoredModel *stored, const char *text, int64_t length, Ids *ids, Error *err);

/* Encodes a prompt, and adds it to `prompts` with its text. */
bool prompt_add(const StoredModel *stored, const Buffer *text, Batch *prompts, Error *err);

/* Decodes the answer to a prompt of `prompt_length` tokens. */
char *prompt_answer_text(const StoredModel *stored, int64_t prompt_length, const Ids *answer);
