/* print_chat TOKENIZER
 *
 * Each line of standard input is {"template", "conversations"}. For each conversation it prints {"text", "prompt"},
 * rendered without and with the generation prompt, and {"ids", "replies"}. What fails is {"error"} instead. */
#include <stdio.h>

#include "tokenizer/chat_template.h"
#include "tokenizer/jinja/jinja.h"

static Json *error_of(const Error *err)
{
    Json *error = json_new_object();
    json_set(error, "error", json_new_string(err->message));
    return error;
}

static Json *rendered(const Tokenizer *tokenizer, const Json *conversation, bool as_prompt)
{
    Error err;
    const Json *messages = json_get(conversation, "messages");
    AUTO(Json) *specials = tokenizer_special_tokens(tokenizer);
    JinjaVariables variables = {messages, json_length(messages), json_get(conversation, "tools"), as_prompt, specials};
    AUTO(Jinja) *jinja = jinja_parse(tokenizer_chat_template(tokenizer, "default"), &err);
    AUTO_RENDERING out = {0};
    return jinja && jinja_render(jinja, &variables, &out, &err) ? json_new_text(out.text.items, out.text.count)
                                                                : error_of(&err);
}

static Json *list_of(const Ids *ids)
{
    Json *list = json_new_array();
    for (int64_t i = 0; i < ids->count; i++)
        json_push(list, json_new_integer(ids->items[i]));
    return list;
}

static void print_conversation(const Tokenizer *tokenizer, const Json *conversation)
{
    Error err;
    AUTO_FREE Ids ids = {0}, replies = {0};
    AUTO(ChatTemplate) *chat = chat_template_open(tokenizer, false, &err);
    int64_t count = json_length(json_get(conversation, "messages"));
    bool encoded = chat && chat_encode(chat, conversation, count, &ids, &replies, &err);
    AUTO(Json) *result = json_new_object();
    json_set(result, "text", rendered(tokenizer, conversation, false));
    json_set(result, "prompt", rendered(tokenizer, conversation, true));
    json_set(result, "ids", encoded ? list_of(&ids) : error_of(&err));
    json_set(result, "replies", list_of(&replies));
    AUTO_FREE char *line = json_line(result);
    puts(line);
}

int main(int count, char **words)
{
    Error err;
    AUTO(Tokenizer) *base = count == 2 ? tokenizer_load(words[1], &err) : NULL;
    AUTO_JSON_LINES lines = json_lines_open("/dev/stdin");
    while (base && json_lines_next(&lines)) {
        const Json *job = json_lines_parse(&lines), *conversations = json_get(job, "conversations");
        AUTO(Tokenizer) *tokenizer =
            tokenizer_with_chat_template(base, json_as_string(json_get(job, "template"), ""), &err);
        for (int64_t i = 0; tokenizer && i < json_length(conversations); i++)
            print_conversation(tokenizer, json_at(conversations, i));
    }
    return base ? 0 : ERROR_INPUT;
}
