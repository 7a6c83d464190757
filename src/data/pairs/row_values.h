/* A row's columns by their usual names, and their values as text. */
#pragma once

#include "base/json.h"

/* Whether the column has one of `names`, a list such as "input|inputs", but for case and the way words are
 * joined: "Input Text" and "inputText" are both input_text. */
bool is_one_of(const char *column, const char *names);

/* The row's column with the earliest of `names`, leaving out those in `taken`, which may be NULL. NULL if none has. */
const char *first_column_of(const Json *row, const char *names, const Strings *taken);

bool has_string(const Strings *strings, const char *wanted);

/* Appends a value as text, which is nothing for null. The values within a list or object are joined by `separator`. */
bool append_value(Buffer *text, const char *column, const Json *value, const char *separator, Error *err);

/* Whether it is null, NaN or white space. */
bool is_blank_value(const Json *value);

char *trimmed_copy(const char *text);

/* Whether all of the text is a finite number. */
bool read_number(const char *text, double *number);
