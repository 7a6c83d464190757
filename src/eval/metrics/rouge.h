/* How much of a reference a text has, from 0 to 1. Both are UTF-8. */
#pragma once

/* The rouge-score package's F-measures, with its stemmer. Its words are runs of a-z and 0-9, and it sees no others. */
double rouge_1(const char *text, const char *reference);
double rouge_2(const char *text, const char *reference);
double rouge_l(const char *text, const char *reference);

/* The same over the words of any script. In those written without spaces, each character is a word. */
double unicode_rouge_1(const char *text, const char *reference);
double unicode_rouge_2(const char *text, const char *reference);
double unicode_rouge_l(const char *text, const char *reference);

/* 1 if they are equal but for the white space around them. */
double exact_match(const char *text, const char *reference);
/* Natural Instructions' test: 1 if they are equal but for case, ASCII punctuation and the amount of white space. */
double normalized_exact_match(const char *text, const char *reference);
/* SQuAD's, which also ignores "a", "an" and "the". */
double squad_exact_match(const char *text, const char *reference);

/* stemmer.c: shortens `word`, in lower-case ASCII, to its stem. */
void stem_word(char *word);
