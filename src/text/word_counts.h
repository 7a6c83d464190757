/* The distinct words of a text, and how often each stands in it. */
#pragma once

#include "text/lexicon.h"

/* {0} is empty. */
typedef struct {
    Lexicon words;
    ARRAY(int64_t) counts;
} WordCounts;

void word_counts_free(WordCounts *words);
#define AUTO_WORD_COUNTS __attribute__((cleanup(word_counts_free))) WordCounts

/* An empty word is not counted. */
void word_counts_add(WordCounts *words, Span word);

/* Scales the counts down to those of an even sample of the text, whose distinct words take at most `bytes`. Words that
 * the sample misses have the count 0. Returns whether anything had to go. */
bool word_counts_thin(WordCounts *words, int64_t bytes);
