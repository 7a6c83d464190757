#include "data/pairs/first_line.h"

#include "data/pairs/layouts.h"
#include "formats/records/characters.h"
#include "formats/records/columns.h"

#define HEADER_NAMES                                                                                               \
    SOURCE_NAMES "|" TARGET_NAMES "|" SUPPORT_NAMES "|id|idx|index|url|date|title|headline|abstract|body|content|" \
                 "description|review|comment|message|tweet|labels|class|category|sentiment|intent|score|rating|"   \
                 "original|translation|correction|paraphrase"
#define LANGUAGE_NAMES                                                                                             \
    "en|de|fr|es|it|pt|nl|ru|pl|cs|ro|tr|ar|hi|zh|ja|ko|vi|eng|deu|fra|spa|english|german|french|spanish|italian|" \
    "portuguese|dutch|russian|polish|czech|romanian|turkish|arabic|hindi|chinese|japanese|korean|vietnamese"

enum { SAMPLE_ROWS = 50 };

static bool is_number(const char *cell)
{
    return read_number(cell, &(double){0});
}

static bool is_sentence(const char *cell)
{
    AUTO_FREE char *text = trimmed_copy(cell);
    int64_t length = strlen(text);
    return length > 40 || count_byte(text, length, ' ') >= 3 || (length > 4 && strchr(".?!", text[length - 1]));
}

/* Any word of a name counts, as in "review_text" or "English words". */
static bool has_word_of(const char *cell, const char *names, const char *between_words)
{
    AUTO_FREE char *copy = string_copy(cell);
    for (char *rest = copy, *word; (word = strsep(&rest, between_words));)
        if (is_one_of(word, names))
            return true;
    return false;
}

static bool are_usual_names(const Strings *cells)
{
    int64_t usual = 0, languages = 0, by_a_word = 0;
    for (int64_t i = 0; i < cells->count; i++) {
        const char *cell = cells->items[i];
        if (is_sentence(cell))
            return false;
        usual += is_one_of(cell, HEADER_NAMES) || has_word_of(cell, HEADER_NAMES, "_");
        languages += is_one_of(cell, LANGUAGE_NAMES);
        by_a_word += has_word_of(cell, HEADER_NAMES "|" LANGUAGE_NAMES, " _");
    }
    return usual > 0 || languages > 1 || by_a_word == cells->count;
}

bool has_usual_header(const Json *row)
{
    AUTO_STRINGS names = member_names(row);
    return are_usual_names(&names);
}

bool is_lone_sentence(const Json *row)
{
    return json_length(row) == 1 && is_sentence(json_first(row).key);
}

bool may_be_pairs_without_header(const Json *row)
{
    bool has_sentence = false;
    for (JsonMember m = json_first(row); m.key; m = json_next(m))
        has_sentence |= is_sentence(m.key);
    if (json_length(row) == 2 && is_one_of(json_first(row).key, LANGUAGE_NAMES))
        return !first_column_of(row, HEADER_NAMES, NULL);
    return !has_usual_header(row) && (json_length(row) == 2 || (json_length(row) > 2 && has_sentence));
}

/* pandas calls unnamed columns 0, 1, 2... */
static bool are_column_numbers(const Strings *cells)
{
    for (int64_t i = 0; i < cells->count; i++) {
        double number;
        if (!read_number(cells->items[i], &number) || number < 0 || number > cells->count)
            return false;
    }
    return true;
}

typedef struct {
    int numbers, texts;
    bool repeats_first; /* so the first cell is a value, such as the class "question" */
} ColumnSample;

bool line_is_header(const char *path, const RecordOptions *options, int64_t line)
{
    RecordOptions numbered = *options;
    numbered.no_header = true;
    Error met_again_later;
    AUTO(RecordReader) *records = records_open(path, &numbered, &met_again_later);
    AUTO_STRINGS first = {0};
    AUTO_FREE ColumnSample *columns = NULL;
    for (int rows = 0; records && rows < SAMPLE_ROWS; rows++) {
        Record record;
        if (records_next(records, &record, &met_again_later) != RECORD_OK || record.line < line)
            continue;
        bool is_first = !columns;
        if (is_first)
            columns = NEW_ARRAY(ColumnSample, json_length(record.fields) + 1);
        int64_t i = 0, repeats = 0;
        for (JsonMember m = json_first(record.fields); m.key && is_first; m = json_next(m))
            ARRAY_PUSH(&first, string_copy(json_as_string(m.value, "")));
        for (JsonMember m = json_first(record.fields); m.key && i < first.count; m = json_next(m), i++)
            repeats += equal(json_as_string(m.value, ""), first.items[i]);
        if (repeats == first.count) /* files that were joined end to end keep their headers */
            continue;
        i = 0;
        for (JsonMember m = json_first(record.fields); m.key && i < first.count; m = json_next(m), i++) {
            const char *cell = json_as_string(m.value, "");
            columns[i].numbers += is_number(cell);
            columns[i].texts += !is_number(cell) && !is_blank_value(m.value);
            columns[i].repeats_first |= equal(cell, first.items[i]) && is_one_of(cell, HEADER_NAMES);
        }
    }
    bool above_numbers = false, above_text = false, repeats = false, has_sentence = false;
    for (int64_t i = 0; i < first.count; i++) {
        above_numbers |= !is_number(first.items[i]) && columns[i].numbers > 0 && columns[i].texts == 0;
        above_text |= columns[i].texts > 0;
        repeats |= columns[i].repeats_first;
        has_sentence |= is_sentence(first.items[i]);
    }
    return (are_usual_names(&first) && !repeats) || (above_numbers && !has_sentence) ||
           (are_column_numbers(&first) && above_text);
}

/* Only two layouts are clear from one line: two columns, and MMLU's question, choices and letter. */
void advise_on_numbers(const Json *row, Error *err)
{
    enum { MOST_SHOWN = 12, SHOWN_BYTES = 24 };
    AUTO_STRINGS cells = member_names(row);
    int count = (int)cells.count;
    if (count < 2)
        return;
    const char *first = cells.items[0], *second = cells.items[1], *last = cells.items[count - 1];
    error_append(err, "; if that line is a pair and the file has no header, number the columns");
    if (count == 2) {
        bool label_first = is_number(first) ? !is_number(second) : !strpbrk(first, " .?!") && is_sentence(second);
        error_append(err, ", as in data.source_column=%d data.target_column=%d", 1 + label_first, 2 - label_first);
    } else if (count > 3 && !is_number(first) && strlen(last) == 1 && *last >= 'A' &&
               *last < 'A' + min64(count - 2, 6)) {
        AUTO_FREE Buffer choices = {0};
        for (int column = 2; column < count; column++)
            buffer_printf(&choices, " %c. {%d}", 'A' + column - 2, column);
        error_hint(err, ", as in ", hint_word("data.template={1}%s", choices.items));
        error_append(err, " data.target_column=%d", count);
    } else {
        for (int i = 0; i < min64(count, MOST_SHOWN); i++) {
            char *cell = cells.items[i];
            if (strlen(cell) > SHOWN_BYTES + strlen("..."))
                memcpy(cell + leading_utf8(cell, SHOWN_BYTES), "...", sizeof "...");
            error_append(err, "%s%d is ", i ? ", " : " (", i + 1);
            error_append_columns(err, &(Strings){.items = &cell, .count = 1});
        }
        error_hint(err, "): give data.target_column=N, and data.source_column=N or a template such as ",
                   hint_word("data.template={N} {M}"));
    }
}
