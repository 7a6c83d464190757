#include "tokenizer/trainers/trainer.h"

#include "base/random.h"

enum { WHOLE_SHARE = 1 << 16 };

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

/* Rounds by lot, so that rare words keep their due between them. The lot is the word's number, and no seed. */
static int64_t count_in_share(const WordCounts *words, int32_t number, int64_t share)
{
    return (words->counts.items[number] * share + (int64_t)(random_fold(0, number) % WHOLE_SHARE)) / WHOLE_SHARE;
}

static int64_t bytes_in_share(const WordCounts *words, int64_t share)
{
    int64_t bytes = 0;
    for (int32_t i = 0; i < words->counts.count; i++)
        bytes += count_in_share(words, i, share) > 0 ? string_map_text(&words->words, i).length : 0;
    return bytes;
}

bool word_counts_thin(WordCounts *words, int64_t bytes)
{
    int64_t share = WHOLE_SHARE;
    while (bytes_in_share(words, share) > bytes)
        share = share * 15 / 16;
    for (int32_t i = 0; i < words->counts.count; i++)
        words->counts.items[i] = count_in_share(words, i, share);
    return share < WHOLE_SHARE;
}
