#include "data/pairs/choices.h"

#include <ctype.h>

#include "base/words.h"
#include "data/pairs/python_literal.h"
#include "formats/records/characters.h"
#include "formats/records/columns.h"

/* The column called `stem` and `mark`, as in "optionA", "option_a" or "Option A". */
static const char *marked_column(const Json *row, const char *stem, char mark)
{
    size_t length = strlen(stem);
    for (JsonMember m = json_first(row); m.key; m = json_next(m)) {
        const char *name = m.key + leading_space(m.key, strlen(m.key));
        if (strncasecmp(name, stem, length) != 0)
            continue;
        name += length;
        if (is_column(name + (length > 0 && (*name == '_' || *name == '-')), (char[]){mark, '\0'}))
            return m.key;
    }
    return NULL;
}

static bool is_list_or_blank(const Json *cell)
{
    AUTO(Json) *parsed = python_literal(cell);
    return parsed || json_kind(cell) == JSON_ARRAY || json_kind(cell) == JSON_OBJECT || is_blank_value(cell);
}

static const char *list_column(const Json *row, const Json *first)
{
    const char *column = first_column_of(row, CHOICES_NAMES, NULL);
    if (column)
        return column;
    bool has_key = first_column_of(row, ANSWER_KEY_NAMES "|label", NULL);
    for (JsonMember m = json_first(row); m.key; m = json_next(m)) {
        const Json *value = json_get(first, m.key);
        if ((strcasestr(m.key, "choices") || strcasestr(m.key, "options") ||
             (has_key && is_column(m.key, "answers"))) &&
            !is_blank_value(value) && is_list_or_blank(value))
            return m.key;
    }
    return NULL;
}

Strings choice_columns(const Json *row, const Json *first)
{
    static const char *const stems[] = {"", "option", "choice", "op", "ending", "answer", "sol"};
    static const char *const marks[] = {"abcdefghijklmnopqrstuvwxyz", "0123456789", "123456789"};
    Strings columns = {0};
    const char *list = list_column(row, first);
    if (list && is_list_or_blank(json_get(first, list))) {
        ARRAY_PUSH(&columns, string_copy(list));
        return columns;
    }
    for (size_t s = 0; s < COUNT_OF(stems); s++)
        for (size_t m = 0; m < (*stems[s] ? COUNT_OF(marks) : 1); m++) {
            const char *column;
            for (const char *mark = marks[m]; *mark && (column = marked_column(row, stems[s], *mark)); mark++)
                ARRAY_PUSH(&columns, string_copy(column));
            if (columns.count > 1)
                return columns;
            strings_free(&columns);
        }
    return columns;
}

void choices_free(Choices *choices)
{
    strings_free(&choices->texts);
    strings_free(&choices->labels);
}

static bool push_text(Strings *texts, const char *column, const Json *value, Error *err)
{
    AUTO_FREE Buffer text = {0};
    if (!append_value(&text, column, value, " ", err))
        return false;
    ARRAY_PUSH(texts, TAKE(text.items));
    return true;
}

/* The forms are ["a", "b"], [{label, text}, ...], {label: [...], text: [...]} and {"A": "a", "B": "b"}. */
static bool read_list(const char *column, const Json *list, Choices *choices, Error *err)
{
    const Json *labels = json_get(list, "label");
    if (json_kind(json_get(list, "text")) == JSON_ARRAY)
        list = json_get(list, "text");
    for (JsonMember m = json_first(list); m.key; m = json_next(m)) {
        if (!m.value) /* Parquet gives every row the keys of all */
            continue;
        ARRAY_PUSH(&choices->labels, string_copy(m.key));
        if (!push_text(&choices->texts, column, m.value, err))
            return false;
    }
    for (int64_t i = 0; json_kind(list) == JSON_ARRAY && i < json_length(list); i++) {
        const Json *item = json_at(list, i), *label = labels ? json_at(labels, i) : json_get(item, "label");
        if (json_kind(item) == JSON_OBJECT && !json_has(item, "text"))
            return refuse(err, "a choice in \"%s\" has no \"text\"", column);
        if (!push_text(&choices->texts, column, json_has(item, "text") ? json_get(item, "text") : item, err) ||
            (label && !push_text(&choices->labels, column, label, err)))
            return false;
    }
    return true;
}

/* Reads the letter of "B", "b.", "B) iron" or "(B)". Gives its number from 0 and what follows it, or else -1. */
static int leading_letter(const char *text, const char **rest)
{
    text += leading_space(text, strlen(text));
    text += *text == '(';
    int letter = toupper((unsigned char)*text) - 'A';
    if (letter < 0 || letter >= MOST_CHOICES)
        return -1;
    bool marked = text[1] && strchr(".):", text[1]);
    *rest = text + 1 + marked;
    *rest += leading_space(*rest, strlen(*rest));
    return marked || !**rest ? letter : -1;
}

/* Some files letter the choices themselves, and the letters must not be doubled. */
static void drop_own_letters(Strings *texts)
{
    const char *rest[MOST_CHOICES];
    for (int64_t i = 0; i < texts->count; i++)
        if (leading_letter(texts->items[i], &rest[i]) != i || !*rest[i])
            return;
    for (int64_t i = 0; texts->count > 1 && i < texts->count; i++)
        memmove(texts->items[i], rest[i], strlen(rest[i]) + 1);
}

bool choices_read(const Json *row, const Strings *columns, Choices *choices, Error *err)
{
    Strings *texts = &choices->texts;
    if (columns->count == 1) {
        const char *column = columns->items[0];
        const Json *cell = json_get(row, column);
        AUTO(Json) *parsed = python_literal(cell);
        const Json *list = parsed ? parsed : cell;
        if (!is_list_or_blank(list))
            return refuse(err, "\"%s\" is %s, not a list of choices", column, kind_name(list));
        if (!read_list(column, list, choices, err))
            return false;
    } else {
        for (int64_t i = 0; i < columns->count; i++)
            if (!push_text(texts, columns->items[i], json_get(row, columns->items[i]), err))
                return false;
    }
    while (texts->count > 0 && is_blank(texts->items[texts->count - 1], strlen(texts->items[texts->count - 1])))
        free(texts->items[--texts->count]);
    if (texts->count > MOST_CHOICES)
        return refuse(err, "there are %" PRId64 " choices, and only %d letters", texts->count, MOST_CHOICES);
    drop_own_letters(texts);
    return true;
}

void choices_append(const Choices *choices, Buffer *text)
{
    for (int i = 0; i < choices->texts.count; i++)
        buffer_printf(text, "\n%c. %s", 'A' + i, choices->texts.items[i]);
}

int choices_in_prompt(const char *prompt)
{
    int count = 0;
    for (const char *line = prompt; (line = strchr(line, '\n'));) {
        line++;
        if (starts_with(line, "A. "))
            count = 1;
        else if (count > 0 && count < MOST_CHOICES && *line == 'A' + count && starts_with(line + 1, ". "))
            count++;
    }
    return count > 1 ? count : 0;
}

/* Exactly, or else but for case and surrounding space. */
static int find_text(const Strings *texts, const char *wanted)
{
    AUTO_FREE char *trimmed = trimmed_copy(wanted);
    for (int exact = 1; exact >= 0; exact--)
        for (int i = 0; i < texts->count; i++)
            if (exact ? equal(texts->items[i], wanted) : is_column(texts->items[i], trimmed))
                return i;
    return -1;
}

/* Sets the choice that the answer means in each style, or -1. */
static void read_answer(const Choices *choices, const char *answer, int meant[ANSWER_STYLES])
{
    int count = choices->texts.count, own = find_text(&choices->labels, answer);
    for (int style = 0; style < ANSWER_STYLES; style++)
        meant[style] = -1;
    if (own >= 0 && own < count) {
        meant[ANSWER_LETTER] = own;
        return;
    }
    meant[ANSWER_TEXT] = find_text(&choices->texts, answer);
    const char *rest;
    int letter = leading_letter(answer, &rest);
    if (letter >= 0 && letter < count && (!*rest || find_text(&choices->texts, rest) == letter))
        meant[ANSWER_LETTER] = letter;
    double number;
    if (read_number(answer, &number) && number >= 0 && number <= count && number == (int)number) {
        meant[ANSWER_FROM_0] = number < count ? (int)number : -1;
        meant[ANSWER_FROM_1] = (int)number - 1;
    }
}

static bool leads(const AnswerVotes *votes, int style)
{
    for (int other = 0; other < ANSWER_STYLES; other++)
        if (votes->votes[other] > votes->votes[style])
            return false;
    return true;
}

bool answer_vote(AnswerVotes *votes, const Choices *choices, const char *answer)
{
    int meant[ANSWER_STYLES], leaders = 0;
    read_answer(choices, answer, meant);
    for (int style = 0; style < ANSWER_STYLES; style++)
        votes->votes[style] += meant[style] >= 0;
    for (int style = 0; style < ANSWER_STYLES; style++)
        leaders += leads(votes, style);
    return leaders == 1;
}

int answers_count_from(const AnswerVotes *votes)
{
    bool from_0 = leads(votes, ANSWER_FROM_0), from_1 = leads(votes, ANSWER_FROM_1);
    return from_0 == from_1 || leads(votes, ANSWER_TEXT) ? -1 : from_1;
}

/* Appends data.target_template={column<words>}. */
static void append_target_template(Error *err, const char *column, const char *before_letters, int letters)
{
    AUTO_FREE Buffer setting = {0};
    buffer_printf(&setting, "data.target_template={%s%s", column, before_letters);
    for (int i = 0; i < letters; i++)
        buffer_printf(&setting, "%s%c", i ? "|" : "", 'A' + i);
    error_hint(err, "", hint_word("%s}", setting.items));
}

static Fill refuse_ambiguous(const char *column, int choices, const int meant[ANSWER_STYLES], Error *err)
{
    static const char *const meanings[] = {"a letter", "the choice's text", "counted from 0", "counted from 1"};
    refuse(err, "the file does not show how \"%s\" names a choice; give ", column);
    for (int style = 0, listed = 0; style < ANSWER_STYLES; style++) {
        if (meant[style] < 0)
            continue;
        error_append(err, "%s", listed++ ? ", or " : "");
        append_target_template(err, column,
                               style == ANSWER_FROM_0   ? ":"
                               : style == ANSWER_FROM_1 ? ":|"
                                                        : "",
                               style >= ANSWER_FROM_0 ? max64(choices, 5) : 0);
        error_append(err, " if it is %s", meanings[style]);
    }
    return FILL_AMBIGUOUS;
}

Fill answer_to_letter(const AnswerVotes *votes, const Choices *choices, const char *column, char **answer, Error *err)
{
    int count = choices->texts.count, meant[ANSWER_STYLES], choice = -1;
    const char *rest;
    bool is_number = read_number(*answer, &(double){0}), fits_leader = false;
    if (count == 0 && !is_number && (leading_letter(*answer, &rest) < 0 || *rest))
        return FILLED; /* an open question among the others */
    read_answer(choices, *answer, meant);
    bool is_own_label = is_number && meant[ANSWER_LETTER] >= 0;
    for (int style = 0; style < ANSWER_STYLES; style++)
        fits_leader |= meant[style] >= 0 && leads(votes, style);
    /* Letters and texts may be mixed in a file, but a number is never read against the file's habit. */
    for (int style = 0; style < ANSWER_STYLES; style++)
        if (!leads(votes, style) && (fits_leader || is_number) && !is_own_label)
            meant[style] = -1;
    for (int style = 0; style < ANSWER_STYLES; style++) {
        if (meant[style] >= 0 && choice >= 0 && meant[style] != choice)
            return refuse_ambiguous(column, count, meant, err);
        choice = max64(choice, meant[style]);
    }
    if (choice < 0) {
        refuse(err, "the answer ");
        error_append_columns(err, &(Strings){.items = answer, .count = 1});
        error_append(err, " is none of the %d choices", count);
        if (is_number && answers_count_from(votes) >= 0) {
            error_append(err, ", which other rows count from %d", answers_count_from(votes));
        } else {
            error_append(err, " (");
            append_target_template(err, column, "", 0);
            error_append(err, " takes answers as they are written)");
        }
        return FILL_BAD_VALUE;
    }
    free(*answer);
    *answer = string_format("%c", 'A' + choice);
    return FILLED;
}
