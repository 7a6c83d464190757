/* One file of questions, in any format that has named columns: SQA's, WikiTableQuestions' or the simple form. */
#pragma once

#include "base/json.h"
#include "tasks/tables/questions.h"

/* A question as its row gives it, before its table and its conversation are known. */
typedef struct {
    Question question;
    char *table_file;
    char *speaker;      /* what the rows of one conversation share; NULL in a file without positions */
    bool is_plain_text; /* its one answer may be several, with separators between them */
    bool seeks_cells;   /* they are to be found from the text */
} QuestionRow;
typedef ARRAY(QuestionRow) QuestionRows;

void question_free(Question *question);
void question_rows_free(QuestionRows *rows);

RecordReader *question_file_open(const char *path, RecordOptions options, Error *err);

/* Appends a row for each record, bad ones included. `path` must outlive them. */
bool question_file_read(const char *path, RecordOptions options, QuestionRows *rows, bool *has_coordinates, Error *err);

/* Whether a record's columns are those of questions about tables. */
bool names_question_columns(const Json *fields);

/* Whether a file is a table to ask about, and not meant as questions, even badly. `name` is for messages. */
bool file_is_table(const char *path, const char *name, const char *encoding);
