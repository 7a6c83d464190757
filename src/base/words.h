/* Text for people: comparisons of strings, and readable quantities. */
#pragma once

#include <string.h>

#include "base/memory.h"

static inline bool equal(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static inline bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && equal(text + length - suffix_length, suffix);
}

/* A list of strings that ends with NULL. */
#define LIST_OF(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Whether one of the three tests above holds for `text` and any string of such a list. */
bool matches_any(bool (*test)(const char *, const char *), const char *text, const char *const *words);

/* For qsort() on an array of strings. */
int compare_strings(const void *a, const void *b);

/* Whether the `length` bytes at `word` are one of the space-separated `words`, in any case. */
bool word_is_among(const char *word, size_t length, const char *words);

/* Returned by value, so `human_bytes(n).text` can stand in an argument list. */
typedef struct {
    char text[40];
} Phrase;

Phrase human_bytes(double bytes);      /* "1.5 GiB" */
Phrase human_count(double count);      /* "77.0M" */
Phrase human_duration(double seconds); /* "45 s", "3 min", "2.5 hours", "4 months" */
Phrase exact_number(double value);     /* the shortest text that reads back as the same double */

/* Insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`. */
int edit_distance(const char *a, const char *b);
