#include "data/pairs/column_guess.h"

#include "base/words.h"
#include "data/pairs/chats.h"
#include "data/pairs/layouts.h"
#include "data/pairs/pair_format.h"
#include "formats/records/characters.h"
#include "formats/records/columns.h"

#define ID_NAMES "id|idx|index|uid|uuid|guid|url"
/* These are as often a source, so they are a target only beside a source that the user has named. */
#define LIKELY_TARGET_NAMES "headline|abstract|reply"
#define EXPLANATION_NAMES "explanation|rationale|solution|reasoning"

bool is_unnamed_column(const char *column)
{
    return is_blank(column, strlen(column)) || starts_with(column, " (column ") || starts_with(column, "Unnamed: ");
}

bool is_id_column(const char *column)
{
    size_t length = strlen(column);
    const char *end = column + length - min64((int64_t)length, 3);
    return is_one_of(column, ID_NAMES) || strcasecmp(end, "_id") == 0 || strcasecmp(end, " id") == 0;
}

const char *only_column_of(const ColumnGuess *guess, const char *names)
{
    const char *found = NULL;
    for (JsonMember m = json_first(guess->row); m.key; m = json_next(m)) {
        if (!is_one_of(m.key, names) || has_string(guess->used, m.key))
            continue;
        if (found)
            return NULL;
        found = m.key;
    }
    return found;
}

static void refuse_unclear(const Json *row, const Side *side, Error *err)
{
    AUTO_STRINGS names = member_names(row);
    refuse(err, "it is not clear which of the columns ");
    error_append_columns(err, &names);
    error_append(err, " holds the %s; say so with data.%s or data.%s", side->name, side->column_key,
                 side->template_key);
}

/* The hub's translation sets: {"translation": {"de": "...", "en": "..."}}. */
static bool advise_on_translation(const Json *row, Error *err)
{
    const Json *languages = json_get(row, "translation");
    if (json_kind(languages) != JSON_OBJECT || json_length(languages) < 2)
        return false;
    JsonMember from = json_first(languages), to = json_next(from);
    refuse(err, "it is not clear in which direction to translate");
    error_hint(err, "; give ", hint_word("data.source_column=translation.%.20s", from.key));
    error_hint(err, " ", hint_word("data.target_column=translation.%.20s", to.key));
    error_append(err, ", or the other way round");
    return true;
}

const char *guess_target_column(const ColumnGuess *guess, Error *err)
{
    const char *column = only_column_of(guess, TARGET_NAMES);
    if (!guess->has_layout && json_length(guess->row) > 1 && !first_column_of(guess->row, TARGET_NAMES, NULL))
        column = only_column_of(guess, CLASS_NAMES);
    if (!column && !guess->has_layout && guess->used->count > 0 &&
        !first_column_of(guess->row, TARGET_NAMES "|" CLASS_NAMES, NULL))
        column = only_column_of(guess, LIKELY_TARGET_NAMES);
    if (column || advise_on_translation(guess->row, err))
        return column;
    if (json_length(guess->row) == 1 && json_kind(json_first(guess->row).value) == JSON_STRING) {
        refuse(err,
               "the data has only one column, so it has no targets, and pawl takes none from the names of files or "
               "folders; for task=ft, save each text beside its target in a CSV or JSON Lines file");
        return NULL;
    }
    bool lacks_both = guess->used->count == 0 && !first_column_of(guess->row, SOURCE_NAMES, NULL);
    refuse_unclear(guess->row, lacks_both ? &SOURCE_SIDE : &TARGET_SIDE, err);
    if (lacks_both)
        error_append(err, ", and name the target with data.target_column");
    return NULL;
}

static bool contains(const char *text, const char *part)
{
    AUTO_FREE char *trimmed = trimmed_copy(part);
    return *trimmed && strlen(text) > strlen(trimmed) && strstr(text, trimmed);
}

/* Many files repeat the example in `text`, or its source in `prompt`, as some other trainer's template words it. */
static bool is_rendering(const ColumnGuess *guess, const char *column)
{
    if (!is_one_of(column, "text|prompt"))
        return false;
    const char *text = json_as_string(json_get(guess->first, column), "");
    bool has_source = false;
    for (JsonMember m = json_first(guess->first); m.key; m = json_next(m))
        has_source |= is_one_of(m.key, SOURCE_NAMES) && contains(text, json_as_string(m.value, ""));
    if (!has_source || (guess->has_layout && is_column(column, "prompt")))
        return has_source;
    AUTO_STRINGS targets = {0};
    Error ignored;
    return template_fill(guess->target, guess->first, true, &targets, &ignored) == FILLED && targets.count > 0 &&
           contains(text, targets.items[0]);
}

/* Beside a layout, `source` mostly names the data set that a row came from, as "gsm8k" or "cot/aqua_rat" does. */
static bool is_provenance(const ColumnGuess *guess, const char *column)
{
    const char *value = json_as_string(json_get(guess->first, column), "");
    for (const char *c = value; *c; c++)
        if (*c <= ' ' || *c > '~')
            return false;
    return guess->has_layout && is_one_of(column, "source|src") && strpbrk(value, "/_0123456789") &&
           !first_column_of(guess->row, "target|tgt", NULL);
}

bool template_reads_column(const Template *template, const char *column)
{
    for (int64_t i = 0; i < template->holes.count; i++) {
        const char *path = template->holes.items[i].column;
        if (equal(path, column) || (starts_with(path, column) && path[strlen(column)] == '.'))
            return true;
    }
    return false;
}

bool is_listed_column(const Json *names, const char *column)
{
    for (int64_t i = 0; json_kind(names) == JSON_ARRAY && i < json_length(names); i++)
        if (is_column(column, json_as_string(json_at(names, i), "")))
            return true;
    return false;
}

static bool belongs_in_source(const ColumnGuess *guess, const char *column)
{
    if (template_reads_column(guess->target, column) || is_listed_column(guess->model_targets, column) ||
        is_rendering(guess, column) || is_provenance(guess, column))
        return false;
    if (is_one_of(column, SOURCE_NAMES "|" SUPPORT_NAMES) || has_string(guess->used, column))
        return true;
    const Json *value = json_get(guess->first, column);
    return !is_unnamed_column(column) && !is_one_of(column, EXPLANATION_NAMES "|" TARGET_NAMES) &&
           !is_id_column(column) && !json_is_number(value) && !read_number(json_as_string(value, ""), &(double){0});
}

static bool is_plain_name(const char *name)
{
    for (const char *c = name; *c; c++)
        if ((uint8_t)*c < ' ' || strchr("{}|", *c))
            return false;
    return strlen(name) <= 40;
}

static void advise_on_template(const ColumnGuess *guess, Error *err)
{
    enum { MOST_COLUMNS = 12 };
    AUTO_FREE Buffer setting = {0};
    int number = 0, listed = 0;
    const char *last = NULL;
    buffer_printf(&setting, "data.template=");
    for (JsonMember m = json_first(guess->row); m.key && listed <= MOST_COLUMNS; m = json_next(m)) {
        number++;
        if (!belongs_in_source(guess, m.key))
            continue;
        last = m.key;
        JsonType kind = json_kind(json_get(guess->first, m.key));
        buffer_printf(&setting, "%s", listed++ ? " " : "");
        if (is_plain_name(m.key) && column_number(m.key) == 0)
            buffer_printf(&setting, "%s: {%s%s}", m.key, m.key, kind == JSON_ARRAY || kind == JSON_OBJECT ? ".*" : "");
        else if (is_plain_name(m.key))
            buffer_printf(&setting, "{%s}", m.key);
        else
            buffer_printf(&setting, "{%d}", number);
    }
    if (listed == 1 && guess->wants_own_column && is_plain_name(last)) /* which keeps the model's wording */
        error_hint(err, ", as in ", hint_word("data.source_column=%s", last));
    else if (listed > 0 && listed <= MOST_COLUMNS)
        error_hint(err, ", as in ", HINT(HINT_WORDS, setting.items));
}

/* Beside a column of classes, the only column of text is what they classify, whatever its name. */
static bool is_classified(const ColumnGuess *guess)
{
    return guess->target->holes.count == 1 && is_one_of(guess->target->holes.items[0].column, CLASS_NAMES);
}

bool guess_source_column(const ColumnGuess *guess, const char **column, Error *err)
{
    int wanted = guess->has_layout ? 0 : 1, found = 0;
    *column = NULL;
    for (JsonMember m = json_first(guess->row); m.key; m = json_next(m))
        if (is_one_of(m.key, SOURCE_NAMES "|" SUPPORT_NAMES) && !has_string(guess->used, m.key) &&
            belongs_in_source(guess, m.key)) {
            *column = m.key;
            found++;
        }
    /* The first row decides, or one that lacks its text would be answered from some other column. */
    bool takes_any = (guess->takes_any_name || is_classified(guess)) && found < wanted &&
                     !first_column_of(guess->first, SOURCE_NAMES, NULL);
    for (JsonMember m = json_first(guess->first); m.key && takes_any; m = json_next(m))
        if (json_length(guess->first) == 1
                ? !is_one_of(m.key, ID_NAMES) && !is_listed_column(guess->model_targets, m.key)
                : belongs_in_source(guess, m.key)) {
            *column = m.key;
            found++;
        }
    if (found == wanted && (!*column || takes_any || is_one_of(*column, SOURCE_NAMES)))
        return true;
    refuse_unclear(guess->row, &SOURCE_SIDE, err);
    advise_on_template(guess, err);
    return false;
}

enum {
    LEAST_ROWS = 8,   /* in which repeated values mean something */
    SHORT_BYTES = 32, /* as a name or a class is */
    LONG_BYTES = 64,
};

typedef struct {
    int64_t mean_bytes;
    bool is_text;     /* some value is a string, and not a number */
    bool is_category; /* it has a few values, which repeat */
    bool is_constant;
} ColumnProfile;

static ColumnProfile profile_column(const RowSample *sample, const char *column)
{
    AUTO(Json) *seen = json_new_object();
    int64_t rows = json_length(sample->rows), bytes = 0;
    bool is_text = false;
    for (int64_t i = 0; i < rows; i++) {
        const Json *value = json_get(json_at(sample->rows, i), column);
        AUTO_FREE char *spelling = json_line(value);
        json_set(seen, spelling, NULL);
        bytes += (int64_t)strlen(spelling);
        is_text |= json_kind(value) == JSON_STRING && !is_blank_value(value) &&
                   !read_number(json_as_string(value, ""), &(double){0});
    }
    bool is_category = rows >= LEAST_ROWS && 4 * json_length(seen) <= rows;
    return (ColumnProfile){bytes / max64(rows, 1), is_text, is_category, is_category && json_length(seen) == 1};
}

static bool refuse_guess(const RowSample *sample, const Side *side, const char *column, Error *err)
{
    AUTO_FREE char *example = json_line(json_get(json_at(sample->rows, 0), column));
    int shown = (int)leading_utf8(example, (int64_t)strnlen(example, 60));
    refuse(err, "by its name \"%.60s\" would be the %s, but it holds values such as %.*s, and the model would not see ",
           column, side->name, shown, example);
    error_append_columns(err, sample->unused);
    error_append(err, "; say which is the %s with data.%s or data.%s", side->name, side->column_key,
                 side->template_key);
    return false;
}

bool check_guessed_source(const RowSample *sample, const char *column, Error *err)
{
    const Json *first = json_at(sample->rows, 0);
    ColumnProfile source = profile_column(sample, column);
    /* Without a `target` to match, `source` often says where a text came from. */
    bool may_be_origin = is_one_of(column, "source|src") && !first_column_of(first, "target|tgt", NULL);
    bool is_tag = source.mean_bytes <= SHORT_BYTES && (source.is_category || may_be_origin);
    bool is_link = starts_with(json_as_string(json_get(first, column), ""), "http") && may_be_origin;
    for (int64_t i = 0; i < sample->unused->count; i++) {
        const char *name = sample->unused->items[i];
        ColumnProfile other = profile_column(sample, name);
        if (!other.is_text || is_id_column(name) || is_one_of(name, EXPLANATION_NAMES))
            continue;
        bool is_long = other.mean_bytes > LONG_BYTES;
        if ((source.is_constant && !other.is_constant) || ((is_tag || is_link) && is_long))
            return refuse_guess(sample, &SOURCE_SIDE, column, err);
    }
    return true;
}

/* A file may be sorted by its class, or hold only one, so a constant target is not wrong by itself. */
bool check_guessed_target(const RowSample *sample, const char *column, Error *err)
{
    ColumnProfile target = profile_column(sample, column);
    if (!target.is_text || is_one_of(column, CLASS_NAMES))
        return true;
    bool may_be_topic = is_one_of(column, "target") && target.mean_bytes <= SHORT_BYTES;
    for (int64_t i = 0; i < sample->unused->count; i++) {
        const char *name = sample->unused->items[i];
        ColumnProfile other = profile_column(sample, name);
        bool varies = !other.is_constant && (other.is_text || other.is_category) && !is_id_column(name);
        if ((may_be_topic && is_one_of(name, "stance|sentiment|polarity")) ||
            (target.is_constant && varies && (sample->is_whole_file || (may_be_topic && other.is_category))))
            return refuse_guess(sample, &TARGET_SIDE, column, err);
    }
    return true;
}

/* Such as 2026-01-31, 1/31/26 9:00 or 2026-01-31T09:00:00+01:00. */
static bool is_date(const char *text)
{
    int64_t length = (int64_t)strlen(text);
    bool has_parts =
        count_byte(text, length, '-') >= 2 || count_byte(text, length, '/') == 2 || count_byte(text, length, '.') == 2;
    return has_parts && (int64_t)strspn(text, "0123456789-/.:+ TZAPM") == length;
}

/* Such as T-1042, or a hash. */
static bool is_code(const char *text)
{
    return strpbrk(text, "0123456789") && !read_number(text, &(double){0}) &&
           text[strspn(text, "0123456789abcdefABCDEFGHIJKLMNOPQRSTUVWXYZ#_-")] == '\0';
}

static bool all_values_are(bool (*test)(const char *), const RowSample *sample, const char *column)
{
    for (int64_t i = 0; i < json_length(sample->rows); i++) {
        const Json *value = json_get(json_at(sample->rows, i), column);
        if (!is_blank_value(value) && !test(json_as_string(value, "")))
            return false;
    }
    return true;
}

/* As when the file has no header. */
static bool name_is_a_value(const RowSample *sample, const char *column)
{
    for (int64_t i = 0; i < json_length(sample->rows); i++)
        if (equal(json_as_string(json_get(json_at(sample->rows, i), column), ""), column))
            return true;
    return false;
}

bool find_text_and_label(const RowSample *sample, const char **text, const char **label)
{
    enum { LEAST_TEXT_BYTES = 24 }; /* longer than names are */
    *text = *label = NULL;
    for (JsonMember m = json_first(json_at(sample->rows, 0)); m.key; m = json_next(m)) {
        ColumnProfile column = profile_column(sample, m.key);
        /* In a sorted file, the column of labels looks constant at first. */
        if (column.is_constant && !sample->is_whole_file)
            return false;
        if (column.is_constant || is_unnamed_column(m.key) || all_values_are(is_date, sample, m.key) ||
            (!column.is_category && (is_id_column(m.key) || all_values_are(is_code, sample, m.key))))
            continue;
        bool is_label = column.is_category && column.mean_bytes <= SHORT_BYTES && !is_id_column(m.key);
        bool is_text = !column.is_category && column.is_text && column.mean_bytes >= LEAST_TEXT_BYTES;
        const char **role = is_label ? label : is_text ? text : NULL;
        if (!role || *role || column_number(m.key) > 0 || name_is_a_value(sample, m.key))
            return false;
        *role = m.key;
    }
    return *text && *label;
}

bool columns_rule_out_text(const Json *row)
{
    int count = 0;
    for (JsonMember m = json_first(row); m.key; m = json_next(m))
        count += !is_id_column(m.key) && !is_unnamed_column(m.key);
    return count > 1 && !first_column_of(row, "text", NULL);
}

bool columns_suggest_pairs(const Json *row)
{
    LayoutMatch match = layout_match(row, row, &(Strings){0});
    const Layout *layout = match.layout;
    layout_match_free(&match);
    bool has_target = first_column_of(row, TARGET_NAMES, NULL) ||
                      (layout && layout->targets && first_column_of(row, layout->targets, NULL));
    if (layout && has_target)
        return true;
    if (first_column_of(row, "text", NULL))
        return false;
    return first_chat_column(row) || json_kind(json_get(row, "translation")) == JSON_OBJECT ||
           (has_target && first_column_of(row, SOURCE_NAMES, NULL)) ||
           (json_length(row) > 1 && first_column_of(row, CLASS_NAMES, NULL));
}

bool columns_label_text(const Json *row)
{
    return first_column_of(row, "text", NULL) && first_column_of(row, TARGET_NAMES, NULL);
}
