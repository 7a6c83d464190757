#include "data/pairs/flat_rows.h"

#include "base/words.h"
#include "data/pairs/chats.h"
#include "data/pairs/layouts.h"

#define LABEL_MARK "__label__"
#define SPACE " \t\r\n\v\f"

static void copy_members(Json *row, const Json *object, const char *except)
{
    for (JsonMember m = json_first(object); m.key; m = json_next(m))
        if (!except || !equal(m.key, except))
            json_set(row, m.key, json_share(m.value));
}

static const char *inner_list(const Json *object)
{
    static const char *const keys[] = {"qas", "paragraphs", "data"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (json_kind(json_get(object, keys[i])) == JSON_ARRAY)
            return keys[i];
    return NULL;
}

static void find_questions(FlatRows *rows, NestedRow path, const Json *object)
{
    path.levels[path.depth++] = object;
    const char *key = path.depth < SQUAD_LEVELS && !json_has(object, "question") ? inner_list(object) : NULL;
    if (!key) {
        ARRAY_PUSH(&rows->rows, path);
        return;
    }
    const Json *list = json_get(object, key);
    for (int64_t i = 0; i < json_length(list); i++)
        find_questions(rows, path, json_at(list, i));
}

bool has_fasttext_label(const char *text)
{
    for (const char *mark = text; (mark = strstr(mark, LABEL_MARK)); mark++)
        if (mark == text || strchr(SPACE, mark[-1]))
            return true;
    return false;
}

/* The one member that lists the rows, as in {"version": 1, "data": [{...}]}, or NULL. */
static const Json *wrapped_rows(const Json *record)
{
    JsonMember list = {0};
    for (JsonMember m = json_first(record); m.key; m = json_next(m)) {
        if (json_kind(json_at(m.value, 0)) != JSON_OBJECT)
            continue;
        if (list.key || is_chat(m.value))
            return NULL;
        list = m;
    }
    if (!list.key || first_column_of(record, TARGET_NAMES "|" CHOICES_NAMES, NULL))
        return NULL;
    bool holds_rows = json_length(record) == 1 || is_one_of(list.key, "data|rows|records|examples|items|samples") ||
                      first_column_of(json_at(list.value, 0), TARGET_NAMES, NULL);
    return holds_rows ? list.value : NULL;
}

/* Text beside the list may be an instruction for all of its rows, so each gets it as a column. */
static Json *unwrap_rows(const Json *record, const Json *list)
{
    Json *rows = json_new_array();
    for (int64_t i = 0; i < json_length(list); i++) {
        Json *row = json_push(rows, json_new_object());
        copy_members(row, json_at(list, i), NULL);
        for (JsonMember m = json_first(record); m.key; m = json_next(m))
            if (json_kind(m.value) == JSON_STRING && !json_has(row, m.key))
                json_set(row, m.key, json_share(m.value));
    }
    return rows;
}

/* orient="split": {"columns": ["text", "label"], "data": [["good", 1]]} */
static Json *rows_under_names(const Json *names, const Json *lists)
{
    Json *rows = json_new_array();
    for (int64_t i = 0; i < json_length(lists); i++) {
        Json *row = json_push(rows, json_new_object());
        for (int64_t c = 0; c < json_length(names); c++) {
            AUTO_FREE char *name = json_text(json_at(names, c));
            json_set(row, name, json_share(json_at(json_at(lists, i), c)));
        }
    }
    return rows;
}

/* orient="columns": {"text": {"0": "good"}, "label": {"0": 1}}, or the same with lists. */
static Json *rows_from_columns(const Json *columns)
{
    const Json *first = json_first(columns).value;
    Json *rows = json_new_array();
    JsonMember index = json_first(first);
    for (int64_t i = 0; i < json_length(first); i++, index = index.key ? json_next(index) : index) {
        Json *row = json_push(rows, json_new_object());
        for (JsonMember m = json_first(columns); m.key; m = json_next(m))
            json_set(row, m.key, json_share(index.key ? json_get(m.value, index.key) : json_at(m.value, i)));
    }
    return rows;
}

/* The rows of a record that is a whole table, as a list of objects, or NULL if it is no table. */
static Json *table_rows(const Json *record)
{
    const Json *first = json_first(record).value, *names = json_get(record, "columns"),
               *data = json_get(record, "data");
    if (json_kind(names) == JSON_ARRAY && json_kind(json_at(data, 0)) == JSON_ARRAY)
        return rows_under_names(names, data);
    if (wrapped_rows(record))
        return unwrap_rows(record, wrapped_rows(record));
    bool same_kind = json_length(record) > 1, same_length = true, has_texts = false;
    for (JsonMember m = json_first(record); m.key; m = json_next(m)) {
        same_kind &= json_kind(m.value) == json_kind(first) && json_length(m.value) > 0;
        same_length &= json_length(m.value) == json_length(first);
        has_texts |= json_kind(json_at(m.value, 0)) == JSON_STRING;
    }
    if (same_kind && json_kind(first) == JSON_ARRAY)
        return same_length && has_texts ? rows_from_columns(record) : NULL;
    if (!same_kind || json_kind(first) != JSON_OBJECT)
        return NULL;
    /* Rows are numbered, or else there are many, and more of them than of columns. */
    enum { MANY = 8 };
    bool outer_numbers = read_number(json_first(record).key, &(double){0});
    bool inner_numbers = read_number(json_first(first).key, &(double){0});
    if (!outer_numbers && !inner_numbers && max64(json_length(first), json_length(record)) < MANY)
        return NULL;
    if (outer_numbers == inner_numbers ? json_length(first) > json_length(record) : inner_numbers)
        return same_length ? rows_from_columns(record) : NULL;
    Json *rows = json_new_array(); /* orient="index": {"0": {"text": "good", "label": 1}} */
    for (JsonMember m = json_first(record); m.key; m = json_next(m))
        json_push(rows, json_share(m.value));
    return rows;
}

RecordForm record_form(const Json *record, bool is_whole_file)
{
    if (json_length(record) == 1 && has_fasttext_label(json_as_string(json_first(record).value, "")))
        return FORM_FASTTEXT;
    if (json_has(json_get(record, "question"), "stem"))
        return FORM_ARC;
    AUTO_FLAT_ROWS nested = {0};
    find_questions(&nested, (NestedRow){0}, record);
    for (int64_t i = 0; i < nested.rows.count; i++) {
        const NestedRow *row = &nested.rows.items[i];
        if (row->depth > 1 && json_has(row->levels[row->depth - 1], "question"))
            return FORM_SQUAD;
    }
    AUTO(Json) *table = is_whole_file ? table_rows(record) : NULL;
    return table ? FORM_TABLE : FORM_FLAT;
}

void flat_rows_free(FlatRows *rows)
{
    json_free(rows->record);
    json_free(rows->row);
    free(rows->rows.items);
    *rows = (FlatRows){0};
}

void flat_rows_start(FlatRows *rows, RecordForm form, const Json *record)
{
    json_free(rows->record);
    rows->record = form == FORM_TABLE ? table_rows(record) : json_share(record);
    rows->form = form;
    rows->rows.count = rows->given = 0;
    if (form == FORM_SQUAD)
        find_questions(rows, (NestedRow){0}, record);
    else if (form != FORM_TABLE)
        ARRAY_PUSH(&rows->rows, (NestedRow){{record}, 1});
    for (int64_t i = 0; form == FORM_TABLE && i < json_length(rows->record); i++)
        ARRAY_PUSH(&rows->rows, (NestedRow){{json_at(rows->record, i)}, 1});
}

/* The answers take the hub's form, so that the same templates read both. */
static void flatten_squad(Json *row, const NestedRow *nested)
{
    for (int i = 0; i < nested->depth; i++)
        copy_members(row, nested->levels[i], i < nested->depth - 1 ? inner_list(nested->levels[i]) : NULL);
    const Json *answers = json_get(row, "answers");
    if (json_kind(answers) != JSON_ARRAY)
        return;
    Json *flat = json_new_object(), *texts = json_set(flat, "text", json_new_array());
    for (int64_t i = 0; i < json_length(answers) && !json_as_bool(json_get(row, "is_impossible"), false); i++) {
        const Json *answer = json_at(answers, i);
        json_push(texts, json_share(json_has(answer, "text") ? json_get(answer, "text") : answer));
    }
    json_set(row, "answers", flat);
    json_remove(row, "is_impossible"); /* these would be reported as unused columns */
    json_remove(row, "version");
}

static void flatten_arc(Json *row, const Json *record)
{
    const Json *question = json_get(record, "question");
    copy_members(row, record, NULL);
    copy_members(row, question, "stem");
    if (json_has(question, "stem"))
        json_set(row, "question", json_share(json_get(question, "stem")));
}

/* Labels may stand anywhere in the line. It comes as several cells if it has tabs. */
static void flatten_fasttext(Json *row, const Json *record)
{
    AUTO_FREE Buffer text = {0}, labels = {0};
    buffer_append(&text, "", 0);
    buffer_append(&labels, "", 0);
    for (JsonMember m = json_first(record); m.key; m = json_next(m)) {
        const char *gap = " ", *word = json_as_string(m.value, "");
        for (size_t gap_length = 1, length; *(word += strspn(word, SPACE)); word += length) {
            length = strcspn(word, SPACE);
            if (starts_with(word, LABEL_MARK)) {
                buffer_append(&labels, " ", labels.count > 0);
                buffer_append(&labels, word + strlen(LABEL_MARK), length - strlen(LABEL_MARK));
                continue;
            }
            buffer_append(&text, gap, text.count > 0 ? gap_length : 0);
            buffer_append(&text, word, length);
            gap = word + length;
            gap_length = strspn(gap, SPACE);
        }
    }
    json_set(row, "text", json_new_text(text.items, text.count));
    json_set(row, "label", json_new_text(labels.items, labels.count));
}

const Json *flat_rows_next(FlatRows *rows)
{
    json_free(TAKE(rows->row));
    if (rows->given == rows->rows.count)
        return NULL;
    const NestedRow *nested = &rows->rows.items[rows->given++];
    if (rows->form == FORM_FLAT || rows->form == FORM_TABLE)
        return nested->levels[0];
    rows->row = json_new_object();
    if (rows->form == FORM_SQUAD)
        flatten_squad(rows->row, nested);
    else if (rows->form == FORM_ARC)
        flatten_arc(rows->row, rows->record);
    else
        flatten_fasttext(rows->row, rows->record);
    return rows->row;
}
