/* Rendering tells who wrote each byte (jinja.h), so replies are found without {% generation %}, and also where a
 * template words earlier turns differently from the last. */
#include "tokenizer/chat_template.h"

#include "base/random.h"
#include "base/words.h"
#include "tokenizer/jinja/jinja.h"
#include "tokenizer/matcher.h"

struct ChatTemplate {
    const Tokenizer *tokenizer;
    Jinja *usual, *for_tools; /* the second may be NULL */
    bool knows_tools;
    Json *special_tokens;
    Matcher markers; /* the added tokens */
    uint64_t hash;

    /* From a trial conversation. */
    int32_t end_of_turn;
    Ids trial_prompt;
    char *prompt_end; /* what follows the user's words, without the last white space */
};

/* An encoder would take an end token for the end of its source. */
#define PLAIN_TEMPLATE(begin, end)                                           \
    begin "{% for message in messages %}\n"                                  \
          "{{ message.role | capitalize }}:\n{{ message.content }}" end "\n" \
          "{% endfor %}\n"                                                   \
          "{% if add_generation_prompt %}Assistant:\n{% endif %}"

const char *plain_chat_template(bool has_encoder)
{
    return has_encoder ? PLAIN_TEMPLATE("", "")
                       : PLAIN_TEMPLATE("{{ bos_token or '' }}", "{{ eos_token if message.role == 'assistant' }}");
}

/* ---- Conversations ---- */

Json *chat_new(const char *system)
{
    Json *conversation = json_new_object();
    json_set(conversation, "messages", json_new_array());
    if (system)
        chat_add(conversation, "system", system);
    return conversation;
}

Json *chat_beginning(const Json *conversation, int64_t count, const char *system)
{
    const Json *messages = json_get(conversation, "messages");
    Json *part = chat_new(message_has_role(json_at(messages, 0), "system") ? NULL : system);
    for (int64_t i = 0; i < count; i++)
        json_push(json_get(part, "messages"), json_share(json_at(messages, i)));
    if (json_has(conversation, "tools"))
        json_set(part, "tools", json_share(json_get(conversation, "tools")));
    return part;
}

Json *chat_add(Json *conversation, const char *role, const char *content)
{
    Json *message = json_push(json_get(conversation, "messages"), json_new_object());
    json_set(message, "role", json_new_string(role));
    json_set(message, "content", json_new_string(content));
    return message;
}

bool message_has_role(const Json *message, const char *role)
{
    return equal(json_as_string(json_get(message, "role"), ""), role);
}

bool message_is_learnt(const Json *message)
{
    return message_has_role(message, "assistant") && json_as_real(json_get(message, "weight"), 1) != 0;
}

const char *message_content(const Json *message)
{
    return json_as_string(json_get(message, "content"), "");
}

bool chat_drop_oldest(Json *conversation, double share)
{
    const Json *messages = json_get(conversation, "messages");
    int64_t count = json_length(messages), first = message_has_role(json_at(messages, 0), "system"), next = first;
    double excess = 0;
    for (int64_t i = 0; i < count; i++)
        excess += share * (double)strlen(message_content(json_at(messages, i)));
    for (int64_t i = first + 1; i < count && (next == first || excess > 0); i++) {
        excess -= (double)strlen(message_content(json_at(messages, i - 1)));
        if (message_has_role(json_at(messages, i), "user") && (next == first || excess > 0))
            next = i;
    }
    Json *kept = json_new_array();
    for (int64_t i = 0; i < count; i++)
        if (i < first || i >= next)
            json_push(kept, json_share(json_at(messages, i)));
    json_set(conversation, "messages", kept);
    return next > first;
}

static void append_tagged(Buffer *text, const char *tag, const char *inner)
{
    buffer_printf(text, "%s<%s>\n%s\n</%s>", text->count ? "\n" : "", tag, inner, tag);
}

static void append_each_tagged(Buffer *text, const char *tag, const Json *functions)
{
    for (int64_t i = 0; i < json_length(functions); i++) {
        const Json *item = json_at(functions, i);
        AUTO_FREE char *line = json_line(json_has(item, "function") ? json_get(item, "function") : item);
        append_tagged(text, tag, line);
    }
}

static Json *spell_out_tools(const Json *conversation)
{
    const Json *messages = json_get(conversation, "messages"), *tools = json_get(conversation, "tools");
    bool adds_system = json_length(tools) > 0 && !message_has_role(json_at(messages, 0), "system");
    Json *spelt = chat_new(NULL);
    AUTO_FREE Buffer text = {0};
    for (int64_t i = -adds_system; i < json_length(messages); i++) {
        const Json *message = i < 0 ? NULL : json_at(messages, i);
        bool is_result = message_has_role(message, "tool");
        buffer_printf(&text, "%s", is_result ? "" : message_content(message));
        if (is_result)
            append_tagged(&text, "tool_response", message_content(message));
        append_each_tagged(&text, "tool", i == -adds_system ? tools : NULL);
        append_each_tagged(&text, "tool_call", json_get(message, "tool_calls"));
        if (is_result && message_has_role(json_at(messages, i + 1), "tool"))
            continue;
        Json *copy =
            chat_add(spelt, is_result ? "user" : json_as_string(json_get(message, "role"), "system"), text.items);
        if (json_has(message, "weight"))
            json_set(copy, "weight", json_clone(json_get(message, "weight")));
        text.count = 0;
    }
    return spelt;
}

static bool uses_tools(const Json *conversation)
{
    const Json *messages = json_get(conversation, "messages");
    bool uses = json_get(conversation, "tools");
    for (int64_t i = 0; i < json_length(messages); i++)
        uses |= message_has_role(json_at(messages, i), "tool") || json_has(json_at(messages, i), "tool_calls");
    return uses;
}

Json *chat_for_template(const ChatTemplate *chat, const Json *conversation)
{
    return !chat->knows_tools && uses_tools(conversation) ? spell_out_tools(conversation) : json_share(conversation);
}

/* ---- Text to ids ---- */

static bool render(const ChatTemplate *chat, const Json *conversation, int64_t count, bool as_prompt, Rendering *out,
                   Error *err)
{
    const Json *tools = json_get(conversation, "tools");
    JinjaVariables variables = {json_get(conversation, "messages"), count, tools, as_prompt, chat->special_tokens};
    return jinja_render(tools && chat->for_tools ? chat->for_tools : chat->usual, &variables, out, err) ||
           error_in(err, "the chat template");
}

static bool is_by_template(const Rendering *rendering, int64_t start, int64_t end)
{
    while (start < end && rendering->authors.items[start] == BY_TEMPLATE)
        start++;
    return start == end;
}

/* The next added token, passing over the special ones that the template did not write. */
static Match next_marker(const ChatTemplate *chat, const Rendering *rendering, int64_t from)
{
    StringView text = view_of_buffer(&rendering->text);
    for (;;) {
        Match match = matcher_find(&chat->markers, text, from, EVERY_SPECIAL_TOKEN);
        int64_t start = spaces_after(text, match.start);
        if (!match.pattern || !match.pattern->flags.special ||
            is_by_template(rendering, start, max64(spaces_before(text, match.end), start)))
            return match;
        from = start + 1;
    }
}

/* No token spans one of the ascending `cuts`, which turn from offsets in the text into offsets in `ids`. A model writes
 * its reply after the prompt's last token, so it has to learn it cut in that way. */
static bool tokenize(const ChatTemplate *chat, const Rendering *rendering, Ids *cuts, Ids *ids, Error *err)
{
    StringView text = view_of_buffer(&rendering->text);
    TextPosition position = AT_TEXT_START;
    int64_t cut = ids->count = 0;
    for (int64_t at = 0; at < text.length;) {
        Match match = next_marker(chat, rendering, at);
        int64_t marker_end = max64(spaces_before(text, match.end), match.start);
        for (bool is_cut = true; is_cut;) {
            is_cut = cut < cuts->count && cuts->items[cut] < marker_end;
            int64_t end = is_cut ? min64(max64(cuts->items[cut], at), match.start) : match.start;
            if (!tokenizer_encode_between(chat->tokenizer, view_part(text, at, end), position, ids, err))
                return false;
            position = end > at ? INSIDE_WORD : position;
            at = end;
            if (is_cut)
                cuts->items[cut++] = (int32_t)ids->count;
        }
        if (match.pattern)
            ARRAY_PUSH(ids, match.pattern->id);
        position = AFTER_ADDED_TOKEN;
        at = match.end;
    }
    while (cut < cuts->count)
        cuts->items[cut++] = (int32_t)ids->count;
    return true;
}

bool chat_encode_prompt(const ChatTemplate *chat, const Json *conversation, int64_t count, Ids *ids, Error *err)
{
    AUTO_RENDERING prompt = {0};
    return render(chat, conversation, count, true, &prompt, err) &&
           (!ids || tokenize(chat, &prompt, &(Ids){0}, ids, err));
}

/* ---- Finding the replies ---- */

/* Where the template's own words before `end` start. */
static int64_t after_last_message(const Rendering *rendering, int64_t end)
{
    while (end > 0 && rendering->authors.items[end - 1] == BY_TEMPLATE)
        end--;
    return end;
}

static int64_t first_byte_of(const Rendering *rendering, int64_t message)
{
    int64_t at = 0;
    while (at < rendering->text.count && rendering->authors.items[at] != BY_MESSAGE + message)
        at++;
    return at;
}

/* Where the words before a reply's first byte stop being the generation prompt's. The rest is the model's to write,
 * such as "<tool_call>". */
static bool find_start(const ChatTemplate *chat, const Json *conversation, int64_t message, const Rendering *whole,
                       int64_t first, int64_t *start, Error *err)
{
    AUTO_RENDERING prompt = {0};
    if (!render(chat, conversation, message, true, &prompt, err))
        return false;
    const char *header = prompt.text.items + after_last_message(&prompt, prompt.text.count);
    for (*start = after_last_message(whole, first); *start < first && *header == whole->text.items[*start]; ++*start)
        header++;
    while ((whole->text.items[*start] & 0xc0) == 0x80)
        --*start;
    return true;
}

/* Just after the first special token from `at` on, or after the end-of-turn token once that is known. It must come
 * before any other message. */
static Match find_end(const ChatTemplate *chat, const Rendering *whole, int64_t message, int64_t at)
{
    int64_t limit = at;
    for (; limit < whole->text.count; limit++)
        if (whole->authors.items[limit] == BY_MESSAGE + message)
            at = limit + 1;
        else if (whole->authors.items[limit] != BY_TEMPLATE)
            break;
    for (Match match; (match = next_marker(chat, whole, at)).start < limit; at = match.end)
        if (chat->end_of_turn < 0 ? match.pattern->flags.special : match.pattern->id == chat->end_of_turn)
            return match;
    return (Match){0};
}

static bool find_replies(const ChatTemplate *chat, const Json *conversation, int64_t count, const Rendering *whole,
                         Ids *cuts, Error *err)
{
    for (int64_t i = 0; i < count; i++) {
        const Json *message = json_at(json_get(conversation, "messages"), i);
        StringView content = view_of(message_content(message));
        int64_t first = first_byte_of(whole, i), start;
        if (first == whole->text.count && (message_is_learnt(message) || spaces_after(content, 0) < content.length))
            return refuse(err, "the chat template leaves out message %" PRId64, i + 1);
        if (!message_is_learnt(message))
            continue;
        Match end = find_end(chat, whole, i, first);
        if (!end.pattern)
            return refuse(err, "the chat template has no end-of-turn token after message %" PRId64, i + 1);
        if (!find_start(chat, conversation, i, whole, first, &start, err))
            return false;
        ids_append(cuts, (int32_t[]){(int32_t)start, (int32_t)end.end}, 2);
    }
    return true;
}

bool chat_encode(const ChatTemplate *chat, const Json *conversation, int64_t count, Ids *ids, Ids *replies, Error *err)
{
    AUTO_RENDERING whole = {0};
    AUTO_FREE Ids unwanted = {0};
    Ids *cuts = replies ? replies : &unwanted;
    cuts->count = 0;
    return render(chat, conversation, count, false, &whole, err) &&
           find_replies(chat, conversation, count, &whole, cuts, err) &&
           (!ids || tokenize(chat, &whole, cuts, ids, err));
}

/* ---- The template ---- */

static bool try_out(ChatTemplate *chat, Error *err)
{
    AUTO(Json) *trial = chat_new(NULL);
    AUTO_RENDERING text = {0};
    chat_add(trial, "user", "?");
    chat_add(trial, "assistant", "!");
    if (!render(chat, trial, 1, true, &text, err) || !tokenize(chat, &text, &(Ids){0}, &chat->trial_prompt, err))
        return false;
    int64_t start = after_last_message(&text, text.text.count);
    int64_t end = max64(spaces_before(view_of_buffer(&text.text), text.text.count), start);
    chat->prompt_end = string_format("%.*s", (int)(end - start), text.text.items + start);
    if (!render(chat, trial, 2, false, &text, err))
        return false;
    const Pattern *marker = find_end(chat, &text, 1, first_byte_of(&text, 1)).pattern;
    chat->end_of_turn = marker ? marker->id : -1;
    return true;
}

/* A special token is found as the template spells it, even if transformers would look in the normalised text. */
static void collect_markers(ChatTemplate *chat)
{
    const TokenizerSpec *spec = tokenizer_spec(chat->tokenizer);
    for (int32_t id = 0; id < spec->tokens.count; id++) {
        Token token = spec->tokens.items[id];
        if (token.special || (token.added && !token.normalized))
            matcher_add(&chat->markers, spec_text(spec, id), id, token, AFTER_ADDED_TOKEN);
    }
    matcher_finish(&chat->markers);
}

ChatTemplate *chat_template_open(const Tokenizer *tokenizer, bool has_encoder, Error *err)
{
    const char *own = tokenizer_chat_template(tokenizer, "default"),
               *source = own ? own : plain_chat_template(has_encoder);
    const char *for_tools = tokenizer_chat_template(tokenizer, "tool_use");
    AUTO(ChatTemplate) *chat = NEW(ChatTemplate);
    *chat = (ChatTemplate){tokenizer, .knows_tools = for_tools || strstr(source, "tool_calls"),
                           tokenizer_special_tokens(tokenizer), .end_of_turn = -1};
    AUTO_FREE char *specials = json_line(chat->special_tokens);
    chat->hash = random_fold_name(random_fold_name(random_fold_name(0, source), for_tools ? for_tools : ""), specials);
    collect_markers(chat);
    if (!(chat->usual = jinja_parse(source, err)) || (for_tools && !(chat->for_tools = jinja_parse(for_tools, err)))) {
        error_prepend(err, "the chat template");
        return NULL;
    }
    return try_out(chat, err) ? TAKE(chat) : NULL;
}

void chat_template_free(ChatTemplate *chat)
{
    RELEASE(jinja_free, chat->usual);
    RELEASE(jinja_free, chat->for_tools);
    json_free(chat->special_tokens);
    matcher_free(&chat->markers);
    free(chat->trial_prompt.items);
    free(chat->prompt_end);
    free(chat);
}

uint64_t chat_template_hash(const ChatTemplate *chat)
{
    return chat->hash;
}

int32_t chat_end_of_turn(const ChatTemplate *chat)
{
    return chat->end_of_turn;
}

bool chat_is_applied(const ChatTemplate *chat, const char *text)
{
    StringView view = view_of(text);
    int64_t start = spaces_before(view, view.length) - (int64_t)strlen(chat->prompt_end);
    return *chat->prompt_end && start >= 0 && view_has_at(view, start, chat->prompt_end);
}

int64_t chat_opening_length(const ChatTemplate *chat, const Ids *prompt)
{
    int64_t length = 0, most = min64(prompt->count, chat->trial_prompt.count);
    while (length < most && prompt->items[length] == chat->trial_prompt.items[length])
        length++;
    return length;
}
