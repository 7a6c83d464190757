#include "data/pairs/chats.h"

#include "base/words.h"
#include "data/pairs/python_literal.h"
#include "data/pairs/row_values.h"
#include "tokenizer/chat_template.h"

/* A CSV cell, and often a column of tools, holds its list as text. */
static Json *parsed(const Json *value)
{
    Json *literal = python_literal(value);
    return literal ? literal : json_share(value);
}

static const Json *member(const Json *turn, const char *names)
{
    const char *key = first_column_of(turn, names, NULL);
    return key ? json_get(turn, key) : NULL;
}

static bool is_turn(const Json *turn)
{
    return (json_has(turn, "role") && json_has(turn, "content")) || (json_has(turn, "from") && json_has(turn, "value"));
}

/* One faulty turn should be reported as that. */
bool is_chat(const Json *value)
{
    AUTO(Json) *list = parsed(value);
    return is_turn(json_at(list, 0)) || is_turn(json_at(list, 1));
}

/* The role as chat templates name it, or NULL. */
static const char *role_of(const Json *turn)
{
    static const struct {
        const char *role, *names;
    } roles[] = {{"system", "system|developer"},
                 {"user", "user|human|prompter"},
                 {"assistant", "assistant|gpt|chatgpt|model|bot|ai|bing|bard|function_call"},
                 {"tool", "tool|function|observation|function_response|ipython"}};
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (is_one_of(json_as_string(member(turn, "role|from"), ""), roles[i].names))
            return roles[i].role;
    return NULL;
}

static bool turn_is(const Json *turn, const char *roles)
{
    return role_of(turn) && is_one_of(role_of(turn), roles);
}

/* ---- Columns ---- */

static const char *chat_column_after(const Json *row, const char *earlier)
{
    for (JsonMember m = json_first(row); m.key; m = json_next(m))
        if (earlier)
            earlier = equal(m.key, earlier) ? NULL : earlier;
        else if (is_chat(m.value))
            return m.key;
    return NULL;
}

const char *first_chat_column(const Json *row)
{
    return chat_column_after(row, NULL);
}

bool chat_columns_find(const Json *row, const char *prompt, const char *completion, ChatColumns *columns, Error *err)
{
    const char *whole = first_column_of(row, "messages|conversations|conversation", NULL);
    const char *first = first_chat_column(row), *second = first ? chat_column_after(row, first) : NULL;
    if (!prompt)
        prompt = whole && is_chat(json_get(row, whole))
                     ? whole
                     : first_column_of(row, "prompt|instruction|question|query|input", NULL);
    if (!prompt && (completion || !second))
        prompt = first;
    AUTO(Json) *turns = prompt ? parsed(json_get(row, prompt)) : NULL;
    if (!completion && !turn_is(json_at(turns, json_length(turns) - 1), "assistant"))
        completion = first_column_of(row, "completion|response|output|answer|target", NULL);
    if (!is_chat(turns) && !completion && !second)
        completion = first;
    if (!prompt || !(is_chat(turns) || (completion && is_chat(json_get(row, completion)))))
        return refuse(err,
                      "\"%.60s\" holds the turns of a chat, but it is not clear that they are the ones to learn; "
                      "data.target_column names those",
                      first);
    bool is_one = completion && equal(prompt, completion);
    *columns = (ChatColumns){string_copy(prompt), string_copy_or_null(is_one ? NULL : completion),
                             string_copy_or_null(first_column_of(row, "system|system_prompt|system_message", NULL)),
                             string_copy_or_null(first_column_of(row, "tools|functions", NULL))};
    return true;
}

void chat_columns_free(ChatColumns *columns)
{
    free(columns->prompt);
    free(columns->completion);
    free(columns->system);
    free(columns->tools);
}

/* ---- Messages ---- */

/* Parquet gives every object the keys of all the others, as nulls. */
static Json *without_nulls(const Json *value)
{
    if (json_kind(value) != JSON_OBJECT && json_kind(value) != JSON_ARRAY)
        return json_share(value);
    Json *copy = json_kind(value) == JSON_OBJECT ? json_new_object() : json_new_array();
    for (int64_t i = 0; json_kind(value) == JSON_ARRAY && i < json_length(value); i++)
        json_push(copy, without_nulls(json_at(value, i)));
    for (JsonMember m = json_first(value); m.key; m = json_next(m))
        if (m.value)
            json_set(copy, m.key, without_nulls(m.value));
    return copy;
}

/* A tool or a call, as {"type": "function", "function": {"name", ...}}. Templates expect arguments to be an object,
 * where OpenAI's files have JSON text. */
static Json *function_of(const Json *item)
{
    Json *wrapped = json_has(item, "function") ? without_nulls(item) : json_new_object();
    if (!json_has(item, "function")) {
        json_set(wrapped, "type", json_new_string("function"));
        json_set(wrapped, "function", without_nulls(item));
    }
    Json *function = json_get(wrapped, "function");
    if (json_has(function, "arguments"))
        json_set(function, "arguments", parsed(json_get(function, "arguments")));
    return wrapped;
}

/* Sets `key` to the list of functions in `value`, unless it has none. */
static bool set_functions(Json *object, const char *key, const Json *value, Error *err)
{
    AUTO(Json) *given = parsed(value);
    int64_t count = is_blank_value(given) ? 0 : json_item_count(given);
    Json *list = count > 0 ? json_set(object, key, json_new_array()) : NULL;
    for (int64_t i = 0; i < count; i++) {
        const Json *function = json_get(json_push(list, function_of(json_item(given, i))), "function");
        if (json_kind(json_get(function, "name")) != JSON_STRING)
            return refuse(err, "\"%s\" holds something other than a function with a name", key);
    }
    return true;
}

/* Text, or a list of parts such as {"type": "text", "text": ...}. A tool may also give any JSON. */
static bool append_content(Buffer *text, const Json *content, bool is_tool, Error *err)
{
    bool has_parts = json_has(json_at(content, 0), "type") || (!is_tool && json_kind(content) == JSON_ARRAY);
    if (!has_parts && json_kind(content) >= JSON_ARRAY) {
        AUTO_FREE char *line = json_line(content);
        buffer_printf(text, "%s", line);
        return true;
    }
    for (int64_t i = 0; has_parts && i < json_length(content); i++) {
        const Json *part = json_at(content, i), *words = json_kind(part) == JSON_STRING ? part : json_get(part, "text");
        if (!words)
            return refuse(err, "it has a part of type \"%.40s\", and only text can be read",
                          json_as_string(json_get(part, "type"), ""));
        if (!append_value(text, "content", words, "", err))
            return false;
    }
    return append_value(text, "content", has_parts ? NULL : content, "", err);
}

static bool add_turn(Json *conversation, const Json *turn, Error *err)
{
    const char *role = role_of(turn), *spelt = json_as_string(member(turn, "role|from"), NULL);
    if (!role)
        return spelt ? refuse(err, "its role \"%.40s\" is not system, user, assistant or tool", spelt)
                     : refuse(err, "it has no role");
    bool is_call = is_one_of(spelt, "function_call");
    const Json *content = member(turn, "content|value"), *calls = json_get(turn, "tool_calls");
    AUTO_FREE Buffer text = {0};
    if (!append_content(&text, is_call ? NULL : content, equal(role, "tool"), err))
        return false;
    Json *message = chat_add(conversation, role, text.items);
    if (equal(role, "user") && is_blank_value(json_get(message, "content")))
        return refuse(err, "it is empty");
    for (JsonMember m = json_first(turn); m.key; m = json_next(m))
        if (m.value && !is_one_of(m.key, "role|from|content|value|tool_calls|function_call|weight"))
            json_set(message, m.key, json_share(m.value));
    const Json *given = json_get(turn, "weight");
    double weight = json_as_real(given, json_as_bool(given, true));
    if (json_kind(given) == JSON_STRING && !read_number(json_as_string(given, ""), &weight))
        return refuse(err, "its weight is not a number");
    if (weight == 0 && equal(role, "assistant"))
        json_set(message, "weight", json_new_integer(0));
    return set_functions(message, "tool_calls",
                         is_call ? content
                         : calls ? calls
                                 : json_get(turn, "function_call"),
                         err);
}

/* Plain text is one message in `role`. */
static bool add_column(Json *conversation, const Json *row, const char *column, const char *role, Error *err)
{
    const Json *value = json_get(row, column);
    AUTO(Json) *turns = parsed(value);
    if (json_kind(value) != JSON_ARRAY && !is_chat(turns)) {
        AUTO_FREE Buffer text = {0};
        if (is_blank_value(value))
            return refuse(err, "\"%s\" is %s", column, json_has(row, column) ? "empty" : "missing");
        return append_value(&text, column, value, "\n", err) && chat_add(conversation, role, text.items);
    }
    if (json_length(turns) > MOST_MESSAGES)
        return refuse(err, "\"%s\" has more than %d messages", column, MOST_MESSAGES);
    for (int64_t i = 0; i < json_length(turns); i++)
        if (!add_turn(conversation, json_at(turns, i), err))
            return error_in(err, "message %" PRId64 " of \"%s\"", i + 1, column);
    return true;
}

Json *chat_from_row(const ChatColumns *columns, const Json *row, Error *err)
{
    AUTO(Json) *conversation = chat_new(NULL);
    AUTO(Json) *completion = columns->completion ? parsed(json_get(row, columns->completion)) : NULL;
    /* Preference data repeats the prompt in each of its completions. */
    bool repeats_prompt = turn_is(json_at(completion, 0), "system|user");
    AUTO(Json) *opening = repeats_prompt ? json_share(completion) : parsed(json_get(row, columns->prompt));
    bool adds_system =
        columns->system && !is_blank_value(json_get(row, columns->system)) && !turn_is(json_at(opening, 0), "system");
    if ((adds_system && !add_column(conversation, row, columns->system, "system", err)) ||
        (!repeats_prompt && !add_column(conversation, row, columns->prompt, "user", err)))
        return NULL;
    /* Only a completion is learnt, as in TRL. Nor is a greeting, which has no prompt. */
    const Json *messages = json_get(conversation, "messages");
    for (int64_t i = 0; i < (columns->completion ? json_length(messages) : 1); i++)
        if (message_is_learnt(json_at(messages, i)))
            json_set(json_at(messages, i), "weight", json_new_integer(0));
    bool is_read = (!columns->completion || add_column(conversation, row, columns->completion, "assistant", err)) &&
                   (!columns->tools || set_functions(conversation, "tools", json_get(row, columns->tools), err));
    return is_read ? TAKE(conversation) : NULL;
}
