/* Finding a column by the name that a user gave it. */
#pragma once

#include "base/json.h"

/* Whether a column's name is `wanted`, but for case and surrounding space. */
bool is_column(const char *name, const char *wanted);

/* Which of `names` is `wanted`: exactly, or else by is_column(). If none is, or several are, it gives -1 and a message
 * that lists them. */
int64_t find_column(const Strings *names, const char *wanted, Error *err);

/* The same among the members of `row`. */
bool find_member(const Json *row, const char *wanted, const Json **value, Error *err);

/* The first `count` names as keys of a row. Columns that share a name are told apart by number, so that neither passes
 * for the other. */
Strings distinct_names(const Strings *names, int64_t count);

Strings member_names(const Json *row);
void error_append_columns(Error *err, const Strings *names);

/* "a list", "a number"... */
const char *kind_name(const Json *value);
