/* Finds a side that the user did not name by its column's usual name, or else says which settings to give. */
#pragma once

#include "data/pairs/template.h"

typedef struct {
    const Json *row;
    const Json *first;         /* the file's first row, whose values are judged */
    const Strings *used;       /* the columns that already have a use */
    bool has_layout;           /* which makes the source from some of those */
    const Template *target;    /* once it is known */
    bool takes_any_name;       /* no target is needed, so the only column of text is the source */
    bool wants_own_column;     /* the model was trained on a column that the row lacks */
    const Json *model_targets; /* as in PairFormat */
} ColumnGuess;

/* The one unused column with any of `names`, or NULL. */
const char *only_column_of(const ColumnGuess *guess, const char *names);

const char *guess_target_column(const ColumnGuess *guess, Error *err);

/* Fails if a column that the target may depend on would be left out. With a layout, it gives NULL for the column. */
bool guess_source_column(const ColumnGuess *guess, const char **column, Error *err);

/* The first rows of a file, in which a column that was chosen by its name must also look the part. */
typedef struct {
    Json *rows;
    bool is_whole_file;
    const Strings *unused; /* the columns that could take its place */
} RowSample;

/* These fail for "source": "Reuters" beside an unused article, and for "target": "Atheism" beside an unused stance. */
bool check_guessed_source(const RowSample *sample, const char *column, Error *err);
bool check_guessed_target(const RowSample *sample, const char *column, Error *err);

/* The source and target by their values alone: if one column is text, one has a few labels, and all others are ids or
 * dates. The names are those of the sample's first row. */
bool find_text_and_label(const RowSample *sample, const char **text, const char **label);

/* Whether the row could only be meant as a pair: it has several columns beside its ids, and none named "text". */
bool columns_rule_out_text(const Json *row);

/* Whether the row's columns, clear or not, are those of pairs rather than of running text. */
bool columns_suggest_pairs(const Json *row);

/* Whether it has a column of text and one that is named as a target, which could be either. */
bool columns_label_text(const Json *row);

bool template_reads_column(const Template *template, const char *column);
/* `names` is a list, or NULL. */
bool is_listed_column(const Json *names, const char *column);

/* Whether the name is blank, as that of pandas' index is. */
bool is_unnamed_column(const char *column);
/* Such as "id", "url" or "Ticket ID". */
bool is_id_column(const char *column);
