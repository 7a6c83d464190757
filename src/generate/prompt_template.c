#include "generate/prompt_template.h"

#include "base/words.h"
#include "data/pairs/chats.h"
#include "data/pairs/column_guess.h"
#include "data/pairs/pair_format.h"
#include "data/pairs/pairs.h"
#include "data/pipeline/indexer.h"
#include "data/sources/file_reader.h"
#include "generate/decoding.h"
#include "generate/prompt.h"
#include "models/family.h"
#include "store/model/generation_config.h"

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
    const char *column = format.source.column, *end = ends_line ? "\n" : "";
    if (!column && source->index)
        column = index_unusual_source(source->index);
    if (words)
        return string_format("%s%s", words, end);
    if (column && !source->version_1 && column_number(column) == 0 && !strpbrk(column, "{}|") &&
        !source_holds_conversations(source, settings, NULL))
        return string_format("{%s}%s", column, end);
    return string_copy(ends_line ? "{" PROMPT_COLUMN "}\n" : "");
}

static void remember_targets(StoredModel *stored, const Sources *sources)
{
    AUTO(Json) *columns = json_new_array();
    for (int64_t s = 0; s < sources->count; s++) {
        const Json *own = sources->items[s].index ? index_unusual_targets(sources->items[s].index) : NULL;
        for (int64_t i = 0; i < json_length(own); i++)
            if (!is_listed_column(columns, json_as_string(json_at(own, i), "")))
                json_push(columns, json_clone(json_at(own, i)));
    }
    json_remove(stored->generation, TARGETS_KEY);
    if (json_length(columns) > 0)
        json_set(stored->generation, TARGETS_KEY, TAKE(columns));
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
    remember_targets(stored, sources);
}

const char *prompt_template_spelling(const Settings *settings, const StoredModel *stored, Error *err)
{
    const char *given = settings->generate.template;
    const char *spelling = given ? given : json_as_string(json_get(stored->generation, TEMPLATE_KEY), "none");
    spelling = glue_task(spelling) ? glue_task(spelling)->hub.source : spelling;
    AUTO_TEMPLATE template = {0};
    if (equal(spelling, "none") ||
        (template_parse(spelling, &template, err) &&
         (template.holes.count > 0 ||
          refuse(err, "\"%.60s\" has no place for the input, as \"summarize: {text}\" has", spelling))))
        return spelling;
    error_in(err, "%s", given ? "generate.template" : GENERATION_CONFIG "'s " TEMPLATE_KEY);
    return NULL;
}

bool prompt_template_open(const Settings *settings, const StoredModel *stored, Reporter *reporter, PromptTemplate *out,
                          Error *err)
{
    *out = (PromptTemplate){.spelling = prompt_template_spelling(settings, stored, err),
                            .reporter = reporter,
                            .stored = stored,
                            .system = settings->generate.system};
    if (!out->spelling)
        return false;
    if (uses_chat_template(settings, stored) &&
        !(out->chat = chat_template_open(stored->tokenizer, stored->model->family->has_encoder, err))) {
        error_append(err, "; generate.template=none gives the model its prompts as they are written");
        return false;
    }
    if (out->system && !out->chat)
        return refuse(err, "generate.system has no effect without a chat template");
    return equal(out->spelling, "none") || template_parse(out->spelling, &out->template, err);
}

void prompt_template_free(PromptTemplate *self)
{
    template_free(&self->template);
    RELEASE(chat_template_free, self->chat);
}

bool prompt_from_conversation(const PromptTemplate *self, const Json *given, Batch *prompts, Error *err)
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
    return prompt_from_conversation(self, conversation, prompts, err);
}

bool prompt_from_text(PromptTemplate *self, const char *text, int64_t length, Batch *prompts, Error *err)
{
    AUTO_FREE Buffer prompt = {0};
    if (!template_wrap(&self->template, text, length, &prompt) && !self->has_warned) {
        report_warning(self->reporter,
                       "a prompt does not follow the template \"%.200s\", and cannot fill its several columns, so "
                       "the model reads it as it is",
                       self->spelling);
        self->has_warned = true;
    }
    return add_text(self, prompt.items, prompt.count, prompts, err);
}

static bool add_chat_row(const PromptTemplate *self, const Json *row, Batch *prompts, Error *err)
{
    __attribute__((cleanup(chat_columns_free))) ChatColumns columns = {0};
    if (!self->chat)
        return refuse(err, "\"%.60s\" holds the turns of a chat, which need a chat template", first_chat_column(row));
    AUTO(Json) *conversation =
        chat_columns_find(row, NULL, NULL, &columns, err) ? chat_from_row(&columns, row, err) : NULL;
    return conversation && prompt_from_conversation(self, conversation, prompts, err);
}

static bool add_tokenized_row(const PromptTemplate *self, const Json *row, Batch *prompts, Error *err)
{
    AUTO_FREE Ids ids = {0};
    if (!row_token_ids(row, "input_ids", self->stored->model->vocabulary, false, &ids, err))
        return false;
    const Json *mask = json_get(row, "attention_mask");
    for (int64_t i = 0; i < json_length(mask); i++)
        if (json_as_integer(json_at(mask, i), 0) != 1)
            return refuse(err, "\"input_ids\" has padding; give a prompt without it");
    return (ids.count > 0 || refuse(err, "\"input_ids\" is empty")) && prompt_add(self->stored, &ids, "", prompts, err);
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
    if (self->template.holes.count == 0 && is_row && !text && json_has(value, "input_ids"))
        return add_tokenized_row(self, value, prompts, err);
    if (is_row && !template_has_only_column(&self->template, PROMPT_COLUMN)) {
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
