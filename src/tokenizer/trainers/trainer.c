#include "tokenizer/trainers/trainer.h"

#include "base/random.h"

enum { FULL_SAMPLE = 1 << 16 };

void word_counts_free(WordCounts *words)
{
    string_map_free(&words->words);
    free(words->counts.items);
}

void word_counts_add(WordCounts *words, StringView word)
{
    if (word.length == 0)
        return;
    int32_t number = string_map_add(&words->words, word);
    if (number == words->counts.count)
        ARRAY_PUSH(&words->counts, 0);
    words->counts.items[number]++;
}

/* Rounds stochastically, so that rare words keep their total weight. The noise depends only on the word's index. */
static int64_t sampled_count(const WordCounts *words, int32_t number, int64_t fraction)
{
    return (words->counts.items[number] * fraction + (int64_t)(random_fold(0, number) % FULL_SAMPLE)) / FULL_SAMPLE;
}

static int64_t sampled_bytes(const WordCounts *words, int64_t fraction)
{
    int64_t bytes = 0;
    for (int32_t i = 0; i < words->counts.count; i++)
        bytes += sampled_count(words, i, fraction) > 0 ? string_map_text(&words->words, i).length : 0;
    return bytes;
}

bool word_counts_subsample(WordCounts *words, int64_t bytes)
{
    int64_t fraction = FULL_SAMPLE;
    while (sampled_bytes(words, fraction) > bytes)
        fraction = fraction * 15 / 16;
    for (int32_t i = 0; i < words->counts.count; i++)
        words->counts.items[i] = sampled_count(words, i, fraction);
    return fraction < FULL_SAMPLE;
}
