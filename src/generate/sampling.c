#include "generate/sampling.h"

#include <math.h>

static int better_first(const void *left, const void *right)
{
    const Choice *a = left, *b = right;
    if (a->score != b->score)
        return a->score < b->score ? 1 : -1;
    return a->beam != b->beam ? a->beam - b->beam : a->token - b->token;
}

void choices_sort(Choices *choices)
{
    if (choices->count > 0)
        qsort(choices->items, choices->count, sizeof(Choice), better_first);
}

/* A list of twice the wanted length is cut to its better half whenever it fills. What it then takes to get on the list
 * soon turns nearly every token away with one comparison. */
void choose_likeliest(Logits logits, int64_t wanted, Choices *choices)
{
    AUTO_FREE Choices list = {0};
    float bar = -INFINITY;
    for (int32_t token = 0; token < logits.count; token++) {
        if (logits.values[token] <= bar)
            continue;
        ARRAY_PUSH(&list, (Choice){logits.values[token], .token = token});
        if (list.count == 2 * wanted) {
            choices_sort(&list);
            list.count = wanted;
            bar = list.items[wanted - 1].score;
        }
    }
    choices_sort(&list);
    for (int64_t i = 0; i < min64(list.count, wanted); i++)
        ARRAY_PUSH(choices, list.items[i]);
}

/* Fills `choices` with the top k and whatever ties with the last of them, scored in proportion to their probabilities.
 * Returns the sum of the scores. */
static double weigh_top_k(Logits logits, Sampling sampling, Choices *choices)
{
    bool limited = sampling.top_k > 0 && sampling.top_k < logits.count;
    choose_likeliest(logits, limited ? sampling.top_k : 1, choices);
    assert(choices->count > 0);
    float peak = choices->items[0].score, least = limited ? choices->items[choices->count - 1].score : -INFINITY;
    double total = 0;
    choices->count = 0;
    for (int32_t token = 0; token < logits.count; token++) {
        if (logits.values[token] < least)
            continue;
        float weight = expf((float)((logits.values[token] - peak) / sampling.temperature));
        ARRAY_PUSH(choices, (Choice){weight, .token = token});
        total += weight;
    }
    return total;
}

/* Keeps the fewest choices that hold `share` of `total`, and at least one. Returns their sum. */
static double keep_top_p(Choices *choices, double total, double share)
{
    /* Those below this cannot add up to what is left out, and they are most of a vocabulary: no need to sort them. */
    double negligible = (1 - share) * total / (double)choices->count;
    int64_t count = 0;
    for (int64_t i = 0; i < choices->count; i++)
        if (choices->items[i].score >= negligible)
            choices->items[count++] = choices->items[i];
    choices->count = count;
    choices_sort(choices);

    double kept = choices->items[0].score;
    for (choices->count = 1; choices->count < count && kept < share * total; choices->count++)
        kept += choices->items[choices->count].score;
    return kept;
}

int32_t choose_sample(Logits logits, Sampling sampling, double uniform)
{
    AUTO_FREE Choices choices = {0};
    double total = weigh_top_k(logits, sampling, &choices);
    if (sampling.top_p < 1)
        total = keep_top_p(&choices, total, sampling.top_p);
    const Choice *choice = choices.items;
    for (double sum = choice->score; sum <= uniform * total && choice + 1 < choices.items + choices.count;)
        sum += (++choice)->score;
    return choice->token;
}
