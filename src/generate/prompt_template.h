/* How a model is prompted: the template that made its sources in training, which a bare input fills. */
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
} PromptTemplate;

/* generate.template, or else the model's. It borrows from both. Free it even on failure. */
bool prompt_template_open(const Settings *settings, const StoredModel *stored, Reporter *reporter, PromptTemplate *out,
                          Error *err);
void prompt_template_free(PromptTemplate *self);
#define AUTO_PROMPT_TEMPLATE __attribute__((cleanup(prompt_template_free))) PromptTemplate

/* Appends the prompt for an input. One that is empty, or follows the template already, is not wrapped in it. */
void prompt_from_text(PromptTemplate *self, const char *text, int64_t length, Buffer *prompt);

/* The same for a line of JSON: a string, an object with the template's columns, or an object with "prompt". */
bool prompt_from_json(PromptTemplate *self, const char *line, int64_t length, Buffer *prompt, Error *err);
