/* Text with holes for a row's columns:
 *
 *     {question}                  a column; {translation.de} and {choices.0} reach into an object and a list
 *     {2}                         the second column
 *     {tags.*}                    all the values in a list or object, with spaces between them
 *     {label:negative|positive}   the word for a class, given by its number or as that word
 *     {{ and }}                   the braces themselves */
#pragma once

#include "data/pairs/row_values.h"

typedef struct {
    char *before, *column;
    Strings words; /* for classes */
} Hole;

/* {0} is empty. */
typedef struct {
    ARRAY(Hole) holes;
    Buffer end;
} Template;

void template_free(Template *template);
#define AUTO_TEMPLATE __attribute__((cleanup(template_free))) Template

bool template_parse(const char *text, Template *template, Error *err);

/* Adds a hole for a column of any name. */
void template_add_column(Template *template, const char *column);

/* The number, from 1, that `name` spells; otherwise 0. */
int64_t column_number(const char *name);

typedef enum {
    FILLED,
    FILL_NO_COLUMN,
    FILL_BAD_VALUE,
    FILL_AMBIGUOUS, /* the row is sound, but a setting must say how to read it */
} Fill;

/* Appends the row's text to `texts`, unless every hole is blank. If `several` may come, a template's only hole may hold
 * a list, and each item gives a text. A message does not say where the row is. */
Fill template_fill(const Template *template, const Json *row, bool several, Strings *texts, Error *err);

/* The hole for a whole input, from whichever columns it was made. */
#define PROMPT_COLUMN "prompt"

bool template_has_only_column(const Template *template, const char *column);

/* Appends the prompt for a bare input. One that is empty, or follows the template already, is not wrapped in it. Nor is
 * one that would have to fill several columns, which gives false. */
bool template_wrap(const Template *template, const char *text, int64_t length, Buffer *prompt);
