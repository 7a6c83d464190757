#include "tasks/tables/question_file.h"

#include <math.h>

#include "base/files.h"
#include "base/words.h"
#include "formats/records/characters.h"
#include "formats/records/columns.h"
#include "formats/records/records.h"
#include "formats/xlsx/xlsx.h"
#include "tasks/tables/fields.h"

typedef enum { ID, ANNOTATOR, POSITION, TEXT, TABLE, COORDINATES, ANSWER, AGGREGATION, NUMBER, CLASS, FIELDS } Field;

/* The first that a file has is used. Case does not matter, and a space or hyphen is as good as an underscore. */
static const char *const NAMES[FIELDS][5] = {
    [ID] = {"id"},
    [ANNOTATOR] = {"annotator"},
    [POSITION] = {"position"},
    [TEXT] = {"question", "utterance", "statement", "text"},
    [TABLE] = {"table_file", "table", "context", "file"},
    [COORDINATES] = {"answer_coordinates", "coordinates"},
    [ANSWER] = {"answer_text", "answer", "answers", "targetvalue"},
    [AGGREGATION] = {"aggregation"},
    [NUMBER] = {"float_answer"},
    [CLASS] = {"class_index"},
};

static bool names(const char *key, const char *name)
{
    key += leading_space(key, strlen(key));
    for (; *name; key++, name++)
        if (*name == '_' ? !*key || !strchr("_ -", *key) : (*key | 0x20) != *name)
            return false;
    return is_blank(key, strlen(key));
}

/* Has no key if there is no such column. */
static JsonMember column_of(const Json *fields, Field field)
{
    for (const char *const *name = NAMES[field]; *name; name++)
        for (JsonMember m = json_first(fields); m.key; m = json_next(m))
            if (names(m.key, *name))
                return m;
    return (JsonMember){0};
}

static bool names_table_file(const Json *value)
{
    const char *text = json_as_string(value, "");
    return strcasestr(text, ".csv") || strcasestr(text, ".tsv") || strcasestr(text, ".xlsx");
}

bool names_question_columns(const Json *fields)
{
    JsonMember table = column_of(fields, TABLE);
    return column_of(fields, TEXT).key && table.key &&
           (starts_with(table.key, "table_") || names_table_file(table.value));
}

/* A record's fields as text without space around it; NULL where there is no column. */
typedef struct {
    char *of[FIELDS];
    bool is_wtq;
} Fields;

static void fields_free(Fields *fields)
{
    for (Field f = 0; f < FIELDS; f++)
        free(fields->of[f]);
}

static char *text_of(const Json *value)
{
    if (value && json_kind(value) != JSON_STRING)
        return json_line(value);
    const char *text = json_as_string(value, "");
    text += leading_space(text, strlen(text));
    int length = (int)strlen(text);
    while (length > 0 && is_blank(text + length - 1, 1))
        length--;
    return string_format("%.*s", length, text);
}

static bool gather(const Json *record, Fields *fields, Error *err)
{
    for (Field f = 0; f < FIELDS; f++) {
        JsonMember column = column_of(record, f);
        fields->of[f] = column.key ? text_of(column.value) : NULL;
        fields->is_wtq |= column.key && names(column.key, "targetvalue");
    }
    if (fields->of[TEXT] && fields->of[TABLE])
        return true;
    AUTO_STRINGS columns = member_names(record);
    refuse(err, "there is no column \"%s\" among ", NAMES[fields->of[TEXT] ? TABLE : TEXT][0]);
    error_append_columns(err, &columns);
    error_append(err, "; a file of questions has the columns table_file, question and answer_text");
    return false;
}

/* pandas writes a missing value in these ways. */
static bool is_given(const char *field)
{
    return field && *field && strcasecmp(field, "nan") != 0 && !equal(field, "None");
}

static int32_t parse_operator(const char *text)
{
    static const char *const operators[OPERATORS] = {"NONE", "SUM", "AVERAGE", "COUNT"};
    for (int32_t i = 0; i < OPERATORS; i++)
        if (strcasecmp(text, operators[i]) == 0)
            return i;
    return parse_index(text) < OPERATORS ? parse_index(text) : -1;
}

static bool refuse_field(const Fields *fields, Field field, const char *wanted, Error *err)
{
    AUTO(Json) *start =
        json_new_text(fields->of[field], leading_utf8(fields->of[field], strnlen(fields->of[field], 60)));
    AUTO_FREE char *quoted = json_line(start);
    return refuse(err, "%s is %s, not %s", NAMES[field][0], quoted, wanted);
}

static bool read_labels(const Fields *fields, Question *question, Error *err)
{
    char *const *of = fields->of;
    TableLabels *labels = &question->labels;
    if (of[AGGREGATION] &&
        (labels->aggregation = parse_operator(is_given(of[AGGREGATION]) ? of[AGGREGATION] : "NONE")) < 0)
        return refuse_field(fields, AGGREGATION, "NONE, SUM, AVERAGE or COUNT", err);
    if (is_given(of[CLASS]) && (labels->class_index = parse_index(of[CLASS])) < 0)
        return refuse_field(fields, CLASS, "a whole number from 0 to 65535", err);
    if (is_given(of[NUMBER]) && isnan(labels->number = answer_number(of[NUMBER])))
        return refuse_field(fields, NUMBER, "a number", err);
    if (!of[NUMBER] && question->answers.count == 1)
        labels->number = answer_number(question->answers.items[0]);
    return true;
}

static void read_answers(const Fields *fields, QuestionRow *row)
{
    const char *text = fields->of[ANSWER];
    Strings *answers = &row->question.answers;
    if (!text || !*text)
        return;
    if (fields->is_wtq) {
        AUTO_STRINGS escaped = {0};
        split_items(text, '|', &escaped);
        for (int64_t i = 0; i < escaped.count; i++)
            ARRAY_PUSH(answers, wtq_unescaped(escaped.items[i]));
    } else if (!parse_list(text, answers)) {
        ARRAY_PUSH(answers, string_copy(text));
        row->is_plain_text = true;
    }
}

static bool read_row(const Fields *fields, QuestionRow *row, Error *err)
{
    char *const *of = fields->of;
    Question *question = &row->question;
    question->id = of[ID] ? string_copy(of[ID]) : NULL;
    question->text = fields->is_wtq ? wtq_unescaped(of[TEXT]) : string_copy(of[TEXT]);
    row->table_file = string_copy(of[TABLE]);
    if (is_given(of[POSITION]) && (question->position = parse_index(of[POSITION])) < 0)
        return refuse_field(fields, POSITION, "a whole number from 0 to 65535", err);
    if (of[POSITION])
        row->speaker = string_format("%s\n%s\n%s\n%s", question->path, of[ID] ? of[ID] : "",
                                     of[ANNOTATOR] ? of[ANNOTATOR] : "", of[TABLE]);
    if (!*of[TEXT] || !*of[TABLE])
        return refuse(err, "its %s is empty", NAMES[*of[TEXT] ? TABLE : TEXT][0]);
    if (is_given(of[COORDINATES]) && !parse_coordinates(of[COORDINATES], &question->cells))
        return refuse_field(fields, COORDINATES, "a list of (row, column) such as ['(0, 3)', '(1, 3)']", err);
    read_answers(fields, row);
    if (!read_labels(fields, question, err))
        return false;
    /* A cell that happens to equal a computed answer is not its source. */
    bool computed =
        question->labels.aggregation > OPERATOR_NONE || (is_given(of[COORDINATES]) && !isnan(question->labels.number));
    row->seeks_cells = question->cells.count == 0 && !computed;
    return true;
}

void question_free(Question *question)
{
    free(question->problem);
    free(question->id);
    free(question->text);
    strings_free(&question->answers);
    free(question->cells.items);
}

void question_rows_free(QuestionRows *rows)
{
    for (int64_t i = 0; i < rows->count; i++) {
        question_free(&rows->items[i].question);
        free(rows->items[i].table_file);
        free(rows->items[i].speaker);
    }
    free(rows->items);
}

/* A question has its own place, so its problem does not repeat it. */
static char *without_place(const char *message, const char *path, int64_t line)
{
    AUTO_FREE char *place = string_format("%s, line %" PRId64 ": ", path, line);
    return string_copy(message + (starts_with(message, place) ? strlen(place) : 0));
}

RecordReader *question_file_open(const char *path, RecordOptions options, Error *err)
{
    static const char *const simple_form[] = {"table_file", "question", "answer_text", NULL};
    options.text_column = "question";
    options.whole_rows = true;
    options.headless = simple_form;
    return records_open(path, &options, err);
}

bool question_file_read(const char *path, RecordOptions options, QuestionRows *rows, bool *has_coordinates, Error *err)
{
    AUTO(RecordReader) *reader = question_file_open(path, options, err);
    for (int64_t first = rows->count; reader;) {
        Record record;
        RecordStatus status = records_next(reader, &record, err);
        if (status == RECORD_END || status == RECORD_BROKEN)
            return status == RECORD_END;
        __attribute__((cleanup(fields_free))) Fields fields = {0};
        bool gathered = status == RECORD_OK && gather(record.fields, &fields, err);
        if (status == RECORD_OK && !gathered && (record.header_line || rows->count == first))
            return error_in(err, "%s, line %" PRId64, path, record.header_line ? record.header_line : record.line);
        QuestionRow row = {.question = {path, record.line, rows->count - first, .table = -1, .labels = {-1, -1, NAN}}};
        if (!gathered || !read_row(&fields, &row, err))
            row.question.problem = without_place(err->message, path, record.line);
        *has_coordinates &= !gathered || fields.of[COORDINATES];
        ARRAY_PUSH(rows, row);
    }
    return false;
}

/* A file with a misnamed column is to be refused as questions, and not trained on as a table. */
static bool is_meant_as_questions(const Record *record, const char *path)
{
    const Json *fields = record->fields;
    if (!record->header_line)
        return names_table_file(json_first(fields).value);
    if (names_question_columns(fields) || (column_of(fields, TEXT).key && column_of(fields, ANSWER).key))
        return true;
    AUTO_FREE char *folder = path_parent(path);
    for (JsonMember m = json_first(fields); m.key; m = json_next(m))
        if (names(m.key, NAMES[TABLE][0]) || names(m.key, NAMES[COORDINATES][0]) ||
            (names_table_file(m.value) && folder_has(folder, json_as_string(m.value, ""))))
            return true;
    return false;
}

bool file_is_table(const char *path, const char *name, const char *encoding)
{
    enum { MOST_BAD_ROWS = 100 };
    Error ignored;
    AUTO(RecordReader) *reader = question_file_open(path, (RecordOptions){name, .encoding = encoding}, &ignored);
    if (!reader || !records_are_delimited(reader))
        return !reader && is_workbook(path, name);
    int seen = 0; /* two, since the first may be a header that was not recognized */
    for (int tried = 0; seen < 2 && tried < MOST_BAD_ROWS; tried++) {
        Record record;
        RecordStatus status = records_next(reader, &record, &ignored);
        if (status == RECORD_OK && is_meant_as_questions(&record, path))
            return false;
        if (status == RECORD_END || status == RECORD_BROKEN)
            break;
        seen += status == RECORD_OK;
    }
    return seen > 0 || sheet_in_name(name);
}
