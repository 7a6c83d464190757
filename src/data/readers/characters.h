/* Questions about runs of bytes that should be text. */
#pragma once

#include "base/common.h"

/* 3 if the text starts with UTF-8's byte order mark, else 0. */
int64_t byte_order_mark_length(const char *text, int64_t length);

/* How many bytes at the start are ASCII white space. */
int64_t leading_space(const char *text, int64_t length);

static inline bool is_blank(const char *text, int64_t length)
{
    return leading_space(text, length) == length;
}

int64_t count_byte(const char *text, int64_t length, char byte);

/* How many bytes at the start are well-formed UTF-8. */
int64_t leading_utf8(const char *text, int64_t length);
