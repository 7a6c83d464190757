/* Text as a search engine sees it: words and numbers without case, accents or punctuation, each as a hash. */
#pragma once

#include "base/memory.h"

/* Never 0. From the top: 27 bits for its stem, 4 for its ending, and 1 that is set for a number. */
typedef uint32_t Term;
typedef ARRAY(Term) Terms;

/* Appends those of `text`. "U-23" has the terms of "u23", "1,200" those of "1200", and "01st" those of "1". */
void terms_find(const char *text, Terms *terms);

/* Appends the ways to spell someone who does what a question asks about: "driver" for "who drives". */
void terms_find_doers(const char *question, Terms *terms);

/* What "score", "scores" and "scored" share. */
static inline uint32_t term_stem(Term term)
{
    return term >> 5;
}

static inline bool term_is_number(Term term)
{
    return term & 1;
}

/* Whether it is an English word that says nothing about a table's contents, such as "the" or "which". */
bool term_is_stop_word(Term term);
