/* Finding one's way in JSON text without parsing it. */
#pragma once

#include "base/common.h"

/* The length of the value that `text` starts with, going by its brackets and quotes alone, or -1 if it runs on. */
int64_t value_length(const char *text, int64_t count);

/* Where `string` stands unescaped between quotes in the text of a sound value, or NULL. */
const char *find_string(const char *text, int64_t count, const char *string, int64_t length);

/* In the text of a sound object, followed by a NUL: the line on which the value of `key` starts, or the `item` of that
 * list unless it is -1. Without such a member, 1. */
int64_t line_of_member(const char *text, int64_t count, const char *key, int64_t item);
