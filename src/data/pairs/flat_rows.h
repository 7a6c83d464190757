/* Turns records that are not yet rows of columns into such rows, so that layouts and templates can read them. */
#pragma once

#include "base/json.h"

typedef enum {
    FORM_FLAT,
    FORM_SQUAD,    /* questions within paragraphs within articles: a row for each question */
    FORM_ARC,      /* {"question": {"stem", "choices"}} */
    FORM_FASTTEXT, /* "__label__x some text": a row with `text` and `label` */
    FORM_TABLE,    /* one object that holds all rows: {"data": [...]}, or a DataFrame as pandas' to_json() writes it */
} RecordForm;

/* Only a record that `is_whole_file` can be a table. */
RecordForm record_form(const Json *record, bool is_whole_file);

/* Whether a word of `text` is one of fastText's labels. */
bool has_fasttext_label(const char *text);

enum { SQUAD_LEVELS = 4 };

/* A question, after the objects around it. */
typedef struct {
    const Json *levels[SQUAD_LEVELS];
    int depth;
} NestedRow;

/* {0} has no rows. */
typedef struct {
    RecordForm form;
    Json *record, *row;
    ARRAY(NestedRow) rows;
    int64_t given;
} FlatRows;

void flat_rows_free(FlatRows *rows);
#define AUTO_FLAT_ROWS __attribute__((cleanup(flat_rows_free))) FlatRows

/* Keeps its own reference to `record`. */
void flat_rows_start(FlatRows *rows, RecordForm form, const Json *record);

/* Lent until the next call; NULL after the last. */
const Json *flat_rows_next(FlatRows *rows);
