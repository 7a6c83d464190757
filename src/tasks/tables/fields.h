/* How the fields of question files are spelt. */
#pragma once

#include "tasks/tables/table.h"

/* A Python or JSON list of strings and numbers: ['Ann', "O'Neil", 3]. False, adding nothing, for anything else. */
bool parse_list(const char *text, Strings *items);

/* WikiTableQuestions' fields: "|" parts items, and \n, \p and \\ stand for a line break, "|" and a backslash. */
char *wtq_unescaped(const char *text);

/* Appends the items between any `separator`, without the space around them. */
void split_items(const char *text, char separator, Strings *items);

/* Pairs of whole numbers in any brackets and quotes: ['(0, 3)', '(1, 3)'], [[0, 3]] or (0, 3). */
bool parse_coordinates(const char *text, Coordinates *cells);

/* A whole number from 0 to 65535, such as 3 or pandas' 3.0, or else -1. */
int32_t parse_index(const char *text);
