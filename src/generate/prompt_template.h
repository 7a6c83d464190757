/* How a model is prompted: the template that made its sources in training, which a bare input fills, and then its
 * chat template. */
#pragma once

#include "data/pairs/template.h"
#include "data/sources/corpus.h"
#include "store/model/stored_model.h"

/* Stores in the model's generation config the template that all of the prepared training sources share, or else removes
 * the one that it had. */
void prompt_template_remember(StoredModel *stored, const Corpus *corpus);

/* Whether the model was trained on sources that end with a line break. */
bool prompt_template_ends_line(const StoredModel *stored);

/* Warns if the prepared held-out pairs have no template, and so are not the prompts that the model is used to. */
void prompt_template_warn_if_unused(const StoredModel *stored, const Corpus *corpus, Reporter *reporter);

typedef struct {
    Template template; /* without holes if there is none */
    const char *spelling;
    Reporter *reporter;
    bool has_warned;
    const StoredModel *stored;
    ChatTemplate *chat; /* or NULL */
    const char *system;
} PromptTemplate;

/* generate.template, or else the model's. It borrows from both. Free it even on failure. */
bool prompt_template_open(const Settings *settings, const StoredModel *stored, Reporter *reporter, PromptTemplate *out,
                          Error *err);
void prompt_template_free(PromptTemplate *self);
#define AUTO_PROMPT_TEMPLATE __attribute__((cleanup(prompt_template_free))) PromptTemplate

/* Adds the prompt for an input. One that is empty, or follows a template already, is not wrapped in that. */
bool prompt_from_text(PromptTemplate *self, const char *text, int64_t length, Batch *prompts, Error *err);

/* The same for a line of JSON: a string, an object with the template's columns or with "prompt", or a
 * conversation, whose last reply is then left out. */
bool prompt_from_json(PromptTemplate *self, const char *line, int64_t length, Batch *prompts, Error *err);
