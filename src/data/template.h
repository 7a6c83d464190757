/* Text with holes for a row's columns:
 *
 *     {question}                  a column; {translation.de} and {choices.0} reach into an object and a list
 *     {label:negative|positive}   the word for a class, given by its number or as that word
 *     {{ and }}                   the braces themselves */
#pragma once

#include "base/json.h"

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

typedef enum { FILLED, FILL_NO_COLUMN, FILL_BAD_VALUE } Fill;

/* Appends the row's text to `texts`, unless every hole is blank. If `several` may come, a template's only hole may hold
 * a list, and each item gives a text. A message does not say where the row is. */
Fill template_fill(const Template *template, const Json *row, bool several, Strings *texts, Error *err);
