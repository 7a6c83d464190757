#include "data/pairs/column_guess.h"

#include "base/words.h"
#include "data/pairs/layouts.h"
#include "data/pairs/pair_format.h"
#include "formats/records/characters.h"
#include "formats/records/columns.h"

#define ID_NAMES "id|idx|index|uid|uuid|guid|url"
#define EXPLANATION_NAMES "explanation|rationale|solution|reasoning"

bool is_unnamed_column(const char *column)
{
    return is_blank(column, strlen(column)) || starts_with(column, " (column ") || starts_with(column, "Unnamed: ");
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
    if (column || advise_on_translation(guess->row, err))
        return column;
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

static bool is_in_target(const ColumnGuess *guess, const char *column)
{
    for (int64_t i = 0; i < guess->target->holes.count; i++) {
        const char *path = guess->target->holes.items[i].column;
        if (equal(path, column) || (starts_with(path, column) && path[strlen(column)] == '.'))
            return true;
    }
    return false;
}

static bool belongs_in_source(const ColumnGuess *guess, const char *column)
{
    if (is_in_target(guess, column) || is_rendering(guess, column) || is_provenance(guess, column))
        return false;
    if (is_one_of(column, SOURCE_NAMES "|" SUPPORT_NAMES) || has_string(guess->used, column))
        return true;
    const Json *value = json_get(guess->first, column);
    return !is_unnamed_column(column) && !is_one_of(column, ID_NAMES "|" EXPLANATION_NAMES "|" TARGET_NAMES) &&
           !ends_with(column, "_id") && !json_is_number(value) && !read_number(json_as_string(value, ""), &(double){0});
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
    buffer_printf(&setting, "data.template=");
    for (JsonMember m = json_first(guess->row); m.key && listed <= MOST_COLUMNS; m = json_next(m)) {
        number++;
        if (!belongs_in_source(guess, m.key))
            continue;
        JsonType kind = json_kind(json_get(guess->first, m.key));
        buffer_printf(&setting, "%s", listed++ ? " " : "");
        if (is_plain_name(m.key) && column_number(m.key) == 0)
            buffer_printf(&setting, "%s: {%s%s}", m.key, m.key, kind == JSON_ARRAY || kind == JSON_OBJECT ? ".*" : "");
        else if (is_plain_name(m.key))
            buffer_printf(&setting, "{%s}", m.key);
        else
            buffer_printf(&setting, "{%d}", number);
    }
    if (listed == 0 || listed > MOST_COLUMNS)
        return;
    error_hint(err, ", as in ", HINT(HINT_WORDS, setting.items));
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
    if (found == wanted && (!*column || is_one_of(*column, SOURCE_NAMES)))
        return true;
    refuse_unclear(guess->row, &SOURCE_SIDE, err);
    advise_on_template(guess, err);
    return false;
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
    for (JsonMember m = json_first(row); m.key; m = json_next(m))
        if (is_chat(m.value))
            return true;
    return json_kind(json_get(row, "translation")) == JSON_OBJECT ||
           (has_target && first_column_of(row, SOURCE_NAMES, NULL));
}
