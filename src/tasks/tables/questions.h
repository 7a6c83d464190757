/* Files of questions about tables, and the tables that they name. */
#pragma once

#include "formats/records/records.h"
#include "models/tables.h"
#include "tasks/tables/answers.h"

typedef struct {
    const char *path; /* of its file */
    int64_t line;
    int64_t record; /* its number in that file, from 0 */
    char *problem;  /* why it cannot even be asked, such as a missing table, or NULL. If set, ignore the rest */

    char *id; /* as the file gives it, or NULL */
    char *text;
    int64_t table;    /* its number in the set */
    int64_t position; /* in its conversation, from 0: after 0, it follows the question before it in the set */

    Strings answers;       /* the reference's text, one for each item */
    Coordinates cells;     /* as given, or else found from `answers` */
    const char *unlocated; /* why `cells` is empty though there are answers, or NULL */
    bool is_misplaced;     /* the answers are other cells than those given, as when these were counted from 1 */
    TableLabels labels;
    const char *generated; /* its kind, such as "lookup", if it was made from a template; otherwise NULL */
} Question;

/* Conversations stand together, in the order of their first lines. Tables are in the order of their first mention. */
typedef struct QuestionSet {
    Strings paths;
    ARRAY(Question) questions;
    ARRAY(Table *) tables; /* those that questions name, then those listed for themselves, then excerpts */
    int64_t named_tables, listed_tables;
    Strings unread; /* why listed files were passed over */
    uint64_t tables_checksum;
    bool has_coordinates; /* every file gives them, as SQA's do */
} QuestionSet;

void question_set_free(QuestionSet *set);
DEFINE_AUTO(QuestionSet, question_set_free)

/* Fails only if a whole file cannot be read. */
QuestionSet *questions_read(const char *const *paths, int64_t count, TableReading reading, Error *err);
