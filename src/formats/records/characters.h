/* Questions about runs of bytes that should be text. */
#pragma once

#include "base/utf8.h"

/* How many bytes at the start are ASCII white space. */
int64_t leading_space(const char *text, int64_t length);

static inline bool is_blank(const char *text, int64_t length)
{
    return leading_space(text, length) == length;
}

int64_t count_byte(const char *text, int64_t length, char byte);
