#include "data/pairs/template.h"

#include "base/words.h"
#include "formats/records/characters.h"
#include "formats/records/columns.h"

void template_free(Template *template)
{
    for (int64_t i = 0; i < template->holes.count; i++) {
        Hole *hole = &template->holes.items[i];
        free(hole->before);
        free(hole->column);
        strings_free(&hole->words);
    }
    free(template->holes.items);
    free(template->end.items);
}

void template_add_column(Template *template, const char *column)
{
    buffer_append(&template->end, "", 0);
    ARRAY_PUSH(&template->holes, (Hole){.before = template->end.items, .column = string_copy(column)});
    template->end = (Buffer){0};
}

static void add_hole(Template *template, char *inside)
{
    char *colon = strrchr(inside, ':'), *words = NULL;
    if (colon && strchr(colon, '|')) {
        *colon = '\0';
        words = colon + 1;
    }
    template_add_column(template, inside);
    while (words)
        ARRAY_PUSH(&template->holes.items[template->holes.count - 1].words, string_copy(strsep(&words, "|")));
}

bool template_parse(const char *text, Template *template, Error *err)
{
    while (*text) {
        bool is_brace = *text == '{' || *text == '}';
        if (!is_brace || text[1] == text[0]) {
            buffer_append(&template->end, text, 1);
            text += 1 + is_brace;
            continue;
        }
        int length = strcspn(text + 1, "{}");
        if (*text == '}' || length == 0 || text[1 + length] != '}')
            return refuse(err, "the brace at \"%.24s\" does not enclose a column's name; a brace itself is {{ or }}",
                          text);
        AUTO_FREE char *inside = string_format("%.*s", length, text + 1);
        add_hole(template, inside);
        text += length + 2;
    }
    return true;
}

int64_t column_number(const char *name)
{
    return strlen(name) <= 6 && !name[strspn(name, "0123456789")] ? strtoll(name, NULL, 10) : 0;
}

/* A column's whole name comes first, since it may hold dots. */
static bool find_value(const Json *within, const char *name, const Json **value, Error *err)
{
    bool is_list = json_kind(within) == JSON_ARRAY;
    if (!is_list && find_member(within, name, value, err))
        return true;
    AUTO_FREE char *head = string_format("%.*s", (int)strcspn(name, "."), name);
    const char *rest = name + strlen(head);
    if (is_list && *head && !head[strspn(head, "0123456789")])
        *value = json_at(within, strtoll(head, NULL, 10));
    else if (is_list)
        return refuse(err, "there is no item \"%s\" in a list; they are numbered from 0", head);
    else if (!*rest || !find_member(within, head, value, err))
        return false;
    if (!*rest || !*value || equal(rest, ".*"))
        return true;
    if (json_kind(*value) != JSON_ARRAY && json_kind(*value) != JSON_OBJECT)
        return refuse(err, "\"%s\" is %s, with no \"%s\" in it", head, kind_name(*value), rest + 1);
    return find_value(*value, rest + 1, value, err);
}

static bool spell(const char *column, const Json *value, Buffer *text, Error *err)
{
    if ((json_kind(value) != JSON_ARRAY && json_kind(value) != JSON_OBJECT) || ends_with(column, ".*"))
        return append_value(text, column, value, " ", err);
    const char *part = json_first(value).key;
    return refuse(err,
                  "\"%s\" is %s, not text; a template can take all of it, as in {%s.*}, or a part, as in {%s.%.60s}",
                  column, kind_name(value), column, column, part ? part : "0");
}

static bool name_class(const Hole *hole, Buffer *text, Error *err)
{
    double number;
    bool is_number = read_number(text->items, &number);
    int64_t found = -1;
    for (int64_t i = 0; i < hole->words.count; i++)
        if (is_number ? number == (double)i : is_column(text->items, hole->words.items[i]))
            found = i;
    if (found < 0) {
        AUTO(Json) *value = json_new_string(text->items);
        AUTO_FREE char *quoted = json_line(value);
        refuse(err, "\"%s\" is %.60s, and not a number from 0 to %" PRId64 " or one of ", hole->column, quoted,
               hole->words.count - 1);
        error_append_columns(err, &hole->words);
        return false;
    }
    text->count = 0;
    buffer_printf(text, "%s", hole->words.items[found]);
    return true;
}

static bool add_text(const Template *template, const Json *const *values, Strings *texts, Error *err)
{
    AUTO_FREE Buffer text = {0};
    bool has_words = template->holes.count == 0;
    for (int64_t i = 0; i < template->holes.count; i++) {
        const Hole *hole = &template->holes.items[i];
        AUTO_FREE Buffer cell = {0};
        if (!spell(hole->column, values[i], &cell, err))
            return false;
        if (hole->words.count > 0 && !is_blank(cell.items, cell.count) && !name_class(hole, &cell, err))
            return false;
        has_words |= !is_blank(cell.items, cell.count);
        buffer_append(&text, hole->before, strlen(hole->before));
        buffer_append(&text, cell.items, cell.count);
    }
    buffer_append(&text, template->end.count ? template->end.items : "", template->end.count);
    if (has_words)
        ARRAY_PUSH(texts, TAKE(text.items));
    return true;
}

Fill template_fill(const Template *template, const Json *row, bool several, Strings *texts, Error *err)
{
    AUTO_FREE const Json **values = NEW_ARRAY(const Json *, template->holes.count + 1);
    for (int64_t i = 0; i < template->holes.count; i++)
        if (!find_value(row, template->holes.items[i].column, &values[i], err))
            return FILL_NO_COLUMN;
    several &= template->holes.count == 1 && !ends_with(template->holes.items[0].column, ".*");
    const Json *list = several && json_kind(values[0]) == JSON_ARRAY ? values[0] : NULL;
    for (int64_t i = 0; i < (list ? json_length(list) : 1); i++) {
        values[0] = list ? json_at(list, i) : values[0];
        if (!add_text(template, values, texts, err))
            return FILL_BAD_VALUE;
    }
    return FILLED;
}

bool template_has_only_column(const Template *template, const char *column)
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

bool template_wrap(const Template *template, const char *text, int64_t length, Buffer *prompt)
{
    if (template->holes.count == 0 || length == 0) {
        buffer_append(prompt, text, length);
        return true;
    }
    /* White space at the end is hard to type, so a prompt that lacks only that is given it. */
    const char *end = template->end.count ? template->end.items : "";
    int64_t typed = template->end.count;
    bool fits = follows(template, text, length, typed);
    while (!fits && typed > 0 && strchr(" \t\r\n", end[typed - 1]))
        fits = follows(template, text, length, --typed);
    if (fits || !template_has_only_column(template, template->holes.items[0].column)) {
        buffer_append(prompt, text, length);
        buffer_printf(prompt, "%s", fits ? end + typed : "");
        return fits;
    }
    for (int64_t i = 0; i < template->holes.count; i++) {
        buffer_printf(prompt, "%s", template->holes.items[i].before);
        buffer_append(prompt, text, length);
    }
    buffer_printf(prompt, "%s", end);
    return true;
}
