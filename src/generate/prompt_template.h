/* How a model is prompted: the template that made its sources in training, which a bare input fills, and then its
 * chat template. */
#pragma once

#include "data/pairs/template.h"
#include "data/sources/corpus.h"
#include "store/model/stored_model.h"

/* Stores in the model's generation config the template that all of the prepared training sources share, or else removes
 * the one that it had. Likewise the columns of their targets. */
void prompt_template_remember(StoredModel *stored, const Corpus *corpus);

/* generate.template, or else the model's, or "none". It borrows from both. */
const char *prompt_template_spelling(const Settings *settings, const StoredModel *stored, Error *err);

typedef struct {
    Template template; /* without holes if there is none */
    const char *spelling;
    Reporter *reporter;
    bool has_warned;
    const StoredModel *stored;
    ChatTemplate *chat; /* or NULL */
    const char *system;
} PromptTemplate;

/* That template, and the chat template. Free it even on failure. */
bool prompt_template_open(const Settings *settings, const StoredModel *stored, Reporter *reporter, PromptTemplate *out,
                          Error *err);
void prompt_template_free(PromptTemplate *self);
#define AUTO_PROMPT_TEMPLATE __attribute__((cleanup(prompt_template_free))) PromptTemplate

/* Adds the prompt for an input. One that is empty, or follows a template already, is not wrapped in that. */
bool prompt_from_text(PromptTemplate *self, const char *text, int64_t length, Batch *prompts, Error *err);

/* Adds the prompt for a conversation's next reply, or for its last if it ends with one. `self->chat` must be set. */
bool prompt_from_conversation(const PromptTemplate *self, const Json *given, Batch *prompts, Error *err);

/* The same for a line of JSON: a string, an object with the template's columns or with "prompt", or a
 * conversation. */
bool prompt_from_json(PromptTemplate *self, const char *line, int64_t length, Batch *prompts, Error *err);
