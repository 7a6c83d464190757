/* UTF-8 validation and repair. */
#pragma once

#include "base/common.h"

/* 3 if the text starts with UTF-8's byte order mark, else 0. */
int64_t byte_order_mark_length(const char *text, int64_t length);

/* How many bytes at the start are well-formed UTF-8. */
int64_t leading_utf8(const char *text, int64_t length);

/* A copy with U+FFFD for each byte that is not UTF-8, and for each NUL. */
char *utf8_mended(const char *text, int64_t length);
