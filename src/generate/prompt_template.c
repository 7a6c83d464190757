#include "generate/prompt_template.h"

#include "base/words.h"
#include "data/pairs/chats.h"
#include "data/pairs/pair_format.h"
#include "data/pipeline/indexer.h"
#include "generate/decoding.h"
#include "generate/prompt.h"
#include "models/family.h"
#include "store/model/generation_config.h"

#define PROMPT_COLUMN "prompt"

/* "" if it has none. */
static char *template_of(const Source *source, const Settings *settings, const StoredModel *stored)
{
    PairFormat format = pair_format(settings, source->entry);
    if (source->has_instructions || source->tokenised)
        return string_copy("");
    bool has_layout = !format.source.column && !source->version_1 && source->index && index_layout(source->index);
    bool ends_line = !stored->model->family->has_encoder && !has_chat_template(stored->tokenizer) &&
                     (format.ends_with_newline || (has_layout && !format.source.template));
    const char *words = pair_format_glue(&format) ? pair_format_glue(&format)->hub.source : format.source.template;
    return string_format("%s%s", words ? words : ends_line ? "{" PROMPT_COLUMN "}" : "", ends_line ? "\n" : "");
}

void prompt_template_remember(StoredModel *stored, const Corpus *corpus)
{
    const Sources *sources = corpus_sources(corpus, SPLIT_TRAIN);
    AUTO_FREE char *shared = NULL;
    for (int64_t s = 0; s < sources->count; s++) {
        AUTO_FREE char *own = template_of(&sources->items[s], corpus_settings(corpus), stored);
        if (!shared)
            shared = TAKE(own);
        else if (!equal(own, shared))
            *shared = '\0';
    }
    if (shared && *shared)
        json_set(stored->generation, TEMPLATE_KEY, json_new_string(shared));
    else
        json_remove(stored->generation, TEMPLATE_KEY);
}

bool prompt_template_ends_line(const StoredModel *stored)
{
    return ends_with(json_as_string(json_get(stored->generation, TEMPLATE_KEY), ""), "\n");
}

void prompt_template_warn_if_unused(const StoredModel *stored, const Corpus *corpus, Reporter *reporter)
{
    const char *remembered = json_as_string(json_get(stored->generation, TEMPLATE_KEY), NULL);
    const Sources *sources = corpus_sources(corpus, SPLIT_VALID);
    for (int64_t s = 0; s < sources->count && remembered; s++) {
        const Source *source = sources->items[s].whole ? sources->items[s].whole : &sources->items[s];
        AUTO_FREE char *own = template_of(source, corpus_settings(corpus), stored);
        if (!source->tokenised && !*own) {
            report_warning(reporter,
                           "the model was trained with the template \"%.200s\", and %s is scored without it; "
                           "data.template gives one",
                           remembered, source->name);
            return;
        }
    }
}

bool prompt_template_open(const Settings *settings, const StoredModel *stored, Reporter *reporter, PromptTemplate *out,
                          Error *err)
{
    const char *given = settings->generate.template;
    const char *spelling = given ? given : json_as_string(json_get(stored->generation, TEMPLATE_KEY), "none");
    const GlueTask *glue = glue_task(spelling);
    *out = (PromptTemplate){.spelling = glue ? glue->hub.source : spelling,
                            .reporter = reporter,
                            .stored = stored,
                            .system = settings->generate.system};
    if (uses_chat_template(settings, stored) &&
        !(out->chat = chat_template_open(stored->tokenizer, stored->model->family->has_encoder, err))) {
        error_append(err, "; generate.template=none gives the model its prompts as they are written");
        return false;
    }
    if (out->system && !out->chat)
        return refuse(err, "generate.system has no effect without a chat template");
    if (equal(spelling, "none"))
        return true;
    bool parsed = template_parse(out->spelling, &out->template, err) &&
                  (out->template.holes.count > 0 ||
                   refuse(err, "\"%.60s\" has no place for the input, as \"summarize: {text}\" has", spelling));
    return parsed || error_in(err, "%s", given ? "generate.template" : GENERATION_CONFIG "'s " TEMPLATE_KEY);
}

void prompt_template_free(PromptTemplate *self)
{
    template_free(&self->template);
    RELEASE(chat_template_free, self->chat);
}

static bool has_only_column(const Template *template, const char *column)
{
    for (int64_t i = 0; i < template->holes.count; i++)
        if (!equal(template->holes.items[i].column, column))
            return false;
    return true;
}

/* Whether `text` has the template's own words, in order, and ends with the first `end_length` bytes of its end. */
static bool follows(const Template *template, const char *text, int64_t length, int64_t end_length)
{
    int64_t at = 0, last = length - end_length;
    for (int64_t i = 0; i < template->holes.count; i++) {
        const char *words = template->holes.items[i].before;
        int64_t count = (int64_t)strlen(words);
        while (i > 0 && at + count <= last && memcmp(text + at, words, count) != 0)
            at++;
        if (at + count > last || memcmp(text + at, words, count) != 0)
            return false;
        at += count;
    }
    return end_length == 0 || memcmp(text + last, template->end.items, end_length) == 0;
}

static void fill_template(PromptTemplate *self, const char *text, int64_t length, Buffer *prompt)
{
    const Template *template = &self->template;
    if (template->holes.count == 0 || length == 0) {
        buffer_append(prompt, text, length);
        return;
    }
    /* White space at the end is hard to type, so a prompt that lacks only that is given it. */
    const char *end = template->end.count ? template->end.items : "";
    int64_t typed = template->end.count;
    bool fits = follows(template, text, length, typed);
    while (!fits && typed > 0 && strchr(" \t\r\n", end[typed - 1]))
        fits = follows(template, text, length, --typed);
    if (fits) {
        buffer_append(prompt, text, length);
        buffer_printf(prompt, "%s", end + typed);
    } else if (has_only_column(template, template->holes.items[0].column)) {
        for (int64_t i = 0; i < template->holes.count; i++) {
            buffer_printf(prompt, "%s", template->holes.items[i].before);
            buffer_append(prompt, text, length);
        }
        buffer_printf(prompt, "%s", end);
    } else {
        buffer_append(prompt, text, length);
        if (!self->has_warned)
            report_warning(self->reporter,
                           "a prompt does not follow the template \"%.200s\", and cannot fill its several columns, so "
                           "the model reads it as it is",
                           self->spelling);
        self->has_warned = true;
    }
}

static bool add_conversation(const PromptTemplate *self, const Json *given, Batch *prompts, Error *err)
{
    const Json *messages = json_get(given, "messages");
    int64_t count = json_length(messages);
    count -= message_has_role(json_at(messages, count - 1), "assistant");
    AUTO(Json) *conversation = chat_beginning(given, count, self->system);
    AUTO_FREE Ids ids = {0};
    return prompt_of_conversation(self->stored, self->chat, conversation, &ids, err) &&
           prompt_add(self->stored, &ids, message_content(json_at(messages, count - 1)), prompts, err);
}

static bool add_text(const PromptTemplate *self, const char *text, int64_t length, Batch *prompts, Error *err)
{
    AUTO_FREE Ids ids = {0};
    if (!self->chat || length == 0 || chat_is_applied(self->chat, text))
        return prompt_check_size(self->stored, text, length, err) &&
               prompt_ids(self->stored, text, length, &ids, err) && prompt_add(self->stored, &ids, text, prompts, err);
    AUTO(Json) *conversation = chat_new(NULL);
    json_set(chat_add(conversation, "user", ""), "content", json_new_text(text, length));
    return add_conversation(self, conversation, prompts, err);
}

bool prompt_from_text(PromptTemplate *self, const char *text, int64_t length, Batch *prompts, Error *err)
{
    AUTO_FREE Buffer prompt = {0};
    fill_template(self, text, length, &prompt);
    return add_text(self, prompt.items, prompt.count, prompts, err);
}

static bool add_chat_row(const PromptTemplate *self, const Json *row, Batch *prompts, Error *err)
{
    __attribute__((cleanup(chat_columns_free))) ChatColumns columns = {0};
    if (!self->chat)
        return refuse(err, "\"%.60s\" holds the turns of a chat, which need a chat template", first_chat_column(row));
    AUTO(Json) *conversation =
        chat_columns_find(row, NULL, NULL, &columns, err) ? chat_from_row(&columns, row, err) : NULL;
    return conversation && add_conversation(self, conversation, prompts, err);
}

bool prompt_from_json(PromptTemplate *self, const char *line, int64_t length, Batch *prompts, Error *err)
{
    AUTO(Json) *value = NULL;
    if (!json_parse(line, length, &value, NULL, err))
        return false;
    bool is_row = json_kind(value) == JSON_OBJECT;
    const Json *text = is_row ? json_get(value, PROMPT_COLUMN) : value;
    if (self->template.holes.count == 0 && first_chat_column(value))
        return add_chat_row(self, value, prompts, err);
    if (is_row && !has_only_column(&self->template, PROMPT_COLUMN)) {
        AUTO_STRINGS filled = {0};
        json_keep_spelling(value, line, length);
        Fill fill = template_fill(&self->template, value, false, &filled, err);
        if (fill == FILLED && filled.count > 0)
            return add_text(self, filled.items[0], (int64_t)strlen(filled.items[0]), prompts, err);
        if (fill != FILL_NO_COLUMN || !text)
            return fill == FILLED ? refuse(err, "the template's columns are empty") : false;
    }
    if (json_kind(text) != JSON_STRING)
        return refuse(err, "a prompt must be a JSON string, or an object with one under \"" PROMPT_COLUMN "\"");
    return prompt_from_text(self, json_as_string(text, ""), json_length(text), prompts, err);
}
