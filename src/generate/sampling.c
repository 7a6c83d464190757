#include "generate/sampling.h"

#include <math.h>

static int better_first(const void *left, const void *right)
{
    const Candidate *a = left, *b = right;
    if (a->score != b->score)
        return a->score < b->score ? 1 : -1;
    return a->beam != b->beam ? a->beam - b->beam : a->token - b->token;
}

void candidates_sort(Candidates *candidates)
{
    if (candidates->count > 0)
        qsort(candidates->items, candidates->count, sizeof(Candidate), better_first);
}

/* Whenever the list reaches 2k, it is cut to its better half and the threshold rises. Soon one comparison rejects
 * nearly every token. */
void logits_top_k(Logits logits, int64_t k, Candidates *candidates)
{
    AUTO_FREE Candidates list = {0};
    float threshold = -INFINITY;
    for (int32_t token = 0; token < logits.count; token++) {
        if (logits.values[token] <= threshold)
            continue;
        ARRAY_PUSH(&list, (Candidate){logits.values[token], .token = token});
        if (list.count == 2 * k) {
            candidates_sort(&list);
            list.count = k;
            threshold = list.items[k - 1].score;
        }
    }
    candidates_sort(&list);
    for (int64_t i = 0; i < min64(list.count, k); i++)
        ARRAY_PUSH(candidates, list.items[i]);
}

/* Fills `candidates` with the top k and whatever ties with the last of them, scored in proportion to their
 * probabilities. Returns the sum of the scores. */
static double weigh_top_k(Logits logits, Sampling sampling, Candidates *candidates)
{
    bool limited = sampling.top_k > 0 && sampling.top_k < logits.count;
    logits_top_k(logits, limited ? sampling.top_k : 1, candidates);
    assert(candidates->count > 0);
    float peak = candidates->items[0].score,
          least = limited ? candidates->items[candidates->count - 1].score : -INFINITY;
    double total = 0;
    candidates->count = 0;
    for (int32_t token = 0; token < logits.count; token++) {
        if (logits.values[token] < least || logits.values[token] == -INFINITY)
            continue;
        float weight = expf((float)((logits.values[token] - peak) / sampling.temperature));
        ARRAY_PUSH(candidates, (Candidate){weight, .token = token});
        total += weight;
    }
    return total;
}

/* Keeps the fewest candidates that hold `top_p` of `total`, and at least one. Returns their sum. */
static double keep_top_p(Candidates *candidates, double total, double top_p)
{
    /* Those below this cannot add up to what is left out, and they are most of a vocabulary: no need to sort them. */
    double negligible = (1 - top_p) * total / (double)candidates->count;
    int64_t count = 0;
    for (int64_t i = 0; i < candidates->count; i++)
        if (candidates->items[i].score >= negligible)
            candidates->items[count++] = candidates->items[i];
    candidates->count = count;
    candidates_sort(candidates);

    double kept = candidates->items[0].score;
    for (candidates->count = 1; candidates->count < count && kept < top_p * total; candidates->count++)
        kept += candidates->items[candidates->count].score;
    return kept;
}

/* The likeliest candidate's score is 1. Returns the sum of those that are kept. */
static double keep_min_p(Candidates *candidates, double min_p)
{
    double kept = 0;
    int64_t count = 0;
    for (int64_t i = 0; i < candidates->count; i++) {
        if (candidates->items[i].score >= min_p) {
            kept += candidates->items[i].score;
            candidates->items[count++] = candidates->items[i];
        }
    }
    candidates->count = count;
    return kept;
}

int32_t logits_sample(Logits logits, Sampling sampling, double uniform)
{
    AUTO_FREE Candidates candidates = {0};
    double total = weigh_top_k(logits, sampling, &candidates);
    if (sampling.top_p < 1)
        total = keep_top_p(&candidates, total, sampling.top_p);
    if (sampling.min_p > 0)
        total = keep_min_p(&candidates, sampling.min_p);
    const Candidate *candidate = candidates.items;
    for (double sum = candidate->score; sum <= uniform * total && candidate + 1 < candidates.items + candidates.count;)
        sum += (++candidate)->score;
    return candidate->token;
}
