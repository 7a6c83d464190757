/* Turns records that are not yet rows of columns into such rows, so that layouts and templates can read them. */
#pragma once

#include "base/json.h"

typedef enum {
    SHAPE_FLAT,
    SHAPE_SQUAD,    /* questions within paragraphs within articles: a row for each question */
    SHAPE_ARC,      /* {"question": {"stem", "choices"}} */
    SHAPE_FASTTEXT, /* "__label__x some text": a row with `text` and `label` */
    SHAPE_TABLE,    /* one object that holds all rows: {"data": [...]}, or a DataFrame as pandas' to_json() writes it */
} RecordShape;

/* Only a record that `is_whole_file` can be a table. */
RecordShape record_shape(const Json *record, bool is_whole_file);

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
    RecordShape shape;
    Json *record, *row;
    ARRAY(NestedRow) rows;
    int64_t given;
} FlatRows;

void flat_rows_free(FlatRows *rows);
#define AUTO_FLAT_ROWS __attribute__((cleanup(flat_rows_free))) FlatRows

/* Keeps its own reference to `record`. */
void flat_rows_start(FlatRows *rows, RecordShape shape, const Json *record);

/* Lent until the next call; NULL after the last. */
const Json *flat_rows_next(FlatRows *rows);
