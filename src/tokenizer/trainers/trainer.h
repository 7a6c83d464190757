/* The vocabulary trainers, and the word counts that both work from. */
#pragma once

#include "tokenizer/spec.h"

/* Trainers split longer words: SentencePiece's skips a line of over 4,192. */
enum { MAX_TRAINED_WORD_BYTES = 1024 };

/* How many bytes of distinct words a vocabulary of `pieces` is trained on. This bounds a trainer's time and memory. */
static inline int64_t word_bytes_for(int pieces)
{
    return max64(2 * MIB, 128 * (int64_t)pieces);
}

/* {0} is empty. */
typedef struct {
    StringMap words;
    ARRAY(int64_t) counts;
} WordCounts;

void word_counts_free(WordCounts *words);
#define AUTO_WORD_COUNTS __attribute__((cleanup(word_counts_free))) WordCounts

/* An empty word is not counted. */
void word_counts_add(WordCounts *words, StringView word);

/* Scales the counts down to those of a uniform sample of the text, whose distinct words take at most `bytes`. Words
 * that the sample misses have the count 0. Returns whether it sampled. */
bool word_counts_subsample(WordCounts *words, int64_t bytes);

/* `documents` are valid UTF-8, and a short text may yield fewer than `pieces` pieces. */
TokenizerSpec *train_unigram(const Strings *documents, int pieces, Error *err);
TokenizerSpec *train_bpe(const Strings *documents, int pieces, Error *err);
