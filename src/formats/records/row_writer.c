#include "formats/records/row_writer.h"

#include "base/words.h"

bool row_format_of(const char *name, RowFormat *format, Error *err)
{
    static const char *const suffixes[] = {[ROWS_CSV] = ".csv", [ROWS_TSV] = ".tsv", [ROWS_JSON_LINES] = ".jsonl"};
    const char *dot = strrchr(name, '.');
    for (*format = ROWS_CSV; dot && *format < COUNT_OF(suffixes); ++*format)
        if (strcasecmp(dot, suffixes[*format]) == 0)
            return true;
    return refuse(err, "%s must end in .csv, .tsv or .jsonl, which chooses its format", name);
}

/* A signed number is none, and nor is "+44 20 7946" or a dash. Some spreadsheets skip leading white space. */
static bool is_formula(const char *cell)
{
    cell += strspn(cell, " \t\r\n");
    if (*cell != '+' && *cell != '-')
        return *cell == '=' || *cell == '@';
    char *end;
    (void)strtod(cell, &end);
    bool is_number = *end == '\0' && cell[strspn(cell, "+-.0123456789eE")] == '\0';
    return !is_number && cell[1 + strspn(cell + 1, " 0123456789")] != '\0' && cell[strspn(cell, "-")] != '\0';
}

/* Quotes also guard the other separators, by which a spreadsheet in another locale may split the line. */
static void write_cell(const char *cell, int64_t length, Buffer *text)
{
    bool is_quoted = (int64_t)strcspn(cell, ",;\t\"\r\n") < length;
    buffer_append(text, "\"", is_quoted);
    buffer_append(text, "'", is_formula(cell));
    for (int64_t i = 0; i < length; i++) {
        buffer_append(text, "\"", cell[i] == '"');
        buffer_append(text, cell + i, 1);
    }
    buffer_append(text, "\"", is_quoted);
}

static void write_line(const Json *columns, const Json *row, const char *separator, Buffer *text)
{
    for (JsonMember column = json_first(columns); column.key; column = json_next(column)) {
        const Json *value = json_get(row, column.key);
        AUTO_FREE char *spelt = json_kind(value) == JSON_STRING ? NULL : value ? json_line(value) : string_copy("");
        write_cell(spelt ? spelt : json_as_string(value, ""), spelt ? (int64_t)strlen(spelt) : json_length(value),
                   text);
        buffer_append(text, json_next(column).key ? separator : "\n", 1);
    }
}

void rows_write(const Json *rows, RowFormat format, Buffer *text)
{
    if (format == ROWS_JSON_LINES) {
        for (int64_t i = 0; i < json_length(rows); i++) {
            AUTO_FREE char *line = json_line(json_at(rows, i));
            buffer_printf(text, "%s\n", line);
        }
        return;
    }
    AUTO(Json) *header = json_new_object();
    for (int64_t i = 0; i < json_length(rows); i++)
        for (JsonMember m = json_first(json_at(rows, i)); m.key; m = json_next(m))
            if (!json_has(header, m.key))
                json_set(header, m.key, json_new_string(m.key));
    for (int64_t i = -1; i < json_length(rows); i++)
        write_line(header, i < 0 ? header : json_at(rows, i), format == ROWS_TSV ? "\t" : ",", text);
}
