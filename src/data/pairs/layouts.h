/* Well-known sets of columns, such as Alpaca's, and how a source is made from each. */
#pragma once

#include "data/pairs/choices.h"

/* Lists of column names, for is_one_of(). */
#define SOURCE_NAMES                                                                                       \
    "source|source_text|src|input|inputs|input_text|prompt|instruction|question|context|passage|document|" \
    "article|dialogue|sentence|text"
#define TARGET_NAMES                                                                                        \
    "target|targets|target_text|tgt|output|outputs|output_text|completion|response|answer|answers|summary|" \
    "highlights|label"
/* A list under one of these is a set of classes, not a choice of right answers. */
#define CLASS_NAMES "label|labels|tag|tags|class|classes|category|categories|topics|genres|stance|sentiment|polarity"
/* These are never a source alone, but a target depends on them, so they are never left out unasked. */
#define SUPPORT_NAMES                                                                                           \
    CHOICES_NAMES                                                                                               \
    "|prefix|system|system_prompt|system_message|history|premise|hypothesis|"                                   \
    "sentence1|sentence2|question1|question2|text_a|text_b|query|story|paragraph|paragraphs|contexts|passages|" \
    "documents|evidence|table|schema"

typedef enum {
    PART_OPTIONAL,
    PART_MAY_BE_BLANK, /* the layout is known by the column, but a row may leave it empty */
    PART_REQUIRED,
} PartNeed;

typedef struct {
    const char *names; /* the first that the row has is taken */
    PartNeed need;
    const char *label; /* goes before the text, or NULL */
} LayoutPart;

enum { MOST_PARTS = 6 };

typedef struct {
    const char *name;
    LayoutPart parts[MOST_PARTS];
    const char *separator; /* between the parts that are not blank */
    const char *targets;   /* names that are preferred to TARGET_NAMES, or NULL */
    bool has_choices;      /* they follow the parts, and the target is a letter */
} Layout;

/* {0} is no layout. */
typedef struct {
    const Layout *layout;
    char *columns[MOST_PARTS]; /* for each part; NULL if the row lacks it */
    Strings choice_columns;
} LayoutMatch;

/* The first layout whose source the row has, without the columns in `taken`. `first` is the file's first row. */
LayoutMatch layout_match(const Json *row, const Json *first, const Strings *taken);
void layout_match_free(LayoutMatch *match);

/* Appends the names of the columns that it reads. */
void layout_columns(const LayoutMatch *match, Strings *columns);

/* Joins the parts; the choices are not among them. */
bool layout_source(const LayoutMatch *match, const Json *row, Buffer *source, Error *err);

/* A model without an encoder reads the target right after the source, so a layout's source ends in a line break. */
void end_prompt(char **source);

/* Appends the texts of SQuAD's `answers`, in the hub's form, the original's or a CSV cell's list, or "unanswerable" if
 * there are none. Appends nothing if the value has no such form. */
bool squad_answers(const Json *answers, Strings *texts, Error *err);
