/* T5's objective, whose spans begin and end at any token. */
#include <math.h>

#include "base/random.h"
#include "base/words.h"
#include "tasks/denoise/spans.h"

enum { LONGEST_ROW = 1 << 24 };

/* rint() rounds halves to even, as T5's does. */
SpanLayout span_layout(const Settings *settings, int64_t length)
{
    int64_t noise = max64(1, min64(length - 1, rint(length * settings->data.mlm_probability)));
    int64_t spans = max64(1, fmin(rint(noise / settings->data.mean_noise_span_length), length));
    return (SpanLayout){noise, spans, {length - noise + spans + 1, noise + spans + 1}};
}

/* Tokens still to be cut into non-empty runs. */
typedef struct {
    int64_t tokens, runs;
} Remaining;

/* Selection sampling: a gap is cut with probability (cuts left) / (gaps left), so all sets are equally likely. */
static int64_t next_run(Remaining *left, Random *random)
{
    int64_t length = 1;
    while (length < left->tokens && (int64_t)random_below(random, left->tokens - length) >= left->runs - 1)
        length++;
    left->tokens -= length;
    left->runs--;
    return length;
}

bool *span_mask(const Settings *settings, int64_t length, uint64_t key)
{
    SpanLayout layout = span_layout(settings, length);
    int64_t spans = min64(layout.spans, min64(layout.noise, length - layout.noise)); /* rounding, in a short row */
    Remaining kept = {length - layout.noise, spans}, noise = {layout.noise, spans};
    Random random = {.key = key};
    bool *mask = NEW_ARRAY(bool, length);
    for (int64_t at = 0; at < length;) {
        at += next_run(&kept, &random);
        for (int64_t end = at + next_run(&noise, &random); at < end; at++)
            mask[at] = true;
    }
    return mask;
}

void span_add_masked(const Vocabulary *vocabulary, const int32_t *row, const bool *noise, int64_t length, Batch *batch)
{
    AUTO_FREE Ids source = {0};
    AUTO_FREE Ids target = {0};
    for (int64_t i = 0, span = 0; i < length; i++) {
        if (noise[i] && (i == 0 || !noise[i - 1])) {
            ARRAY_PUSH(&source, vocabulary->sentinels[span]);
            ARRAY_PUSH(&target, vocabulary->sentinels[span++]);
        }
        ids_append(noise[i] ? &target : &source, row + i, 1);
    }
    ARRAY_PUSH(&source, vocabulary->end);
    ARRAY_PUSH(&target, vocabulary->end);
    batch_add(batch, source.items, source.count, target.items, target.count);
}

int64_t span_row_length(const Settings *settings)
{
    int64_t length = SHORTEST_ROW;
    while (length < LONGEST_ROW && span_layout(settings, length + 1).lengths.source <= settings->data.input_length)
        length++;
    ExampleLimits lengths = span_layout(settings, length).lengths;
    return length - (settings->data.mlm_probability == 0.5 && lengths.target > lengths.source);
}

bool span_check(const Objective *self, Error *err)
{
    const Settings *settings = self->settings;
    const Vocabulary *vocabulary = self->vocabulary;
    int64_t input_length = settings->data.input_length, length = self->row_length;
    SpanLayout layout = span_layout(settings, length);
    if (layout.lengths.source > input_length)
        return refuse(err, "data.input_length=%" PRId64 " leaves no room for a token, a sentinel and the end token",
                      input_length);
    if (layout.spans > min64(layout.noise, length - layout.noise))
        return refuse(err,
                      "data.mlm_probability=%s with data.mean_noise_span_length=%s asks for %" PRId64
                      " spans, which do not fit between %" PRId64 " kept and %" PRId64 " masked tokens",
                      exact_number(settings->data.mlm_probability).text,
                      exact_number(settings->data.mean_noise_span_length).text, layout.spans, length - layout.noise,
                      layout.noise);
    if (layout.spans > vocabulary->sentinel_count)
        return refuse(err,
                      "data.input_length=%" PRId64 " makes %" PRId64 " spans, but the vocabulary has %d sentinels; "
                      "shorten it, raise data.mean_noise_span_length, or start a run with vocab.sentinels=%" PRId64,
                      input_length, layout.spans, vocabulary->sentinel_count, layout.spans);
    return true;
}

static void add_example(const Objective *self, const int32_t *row, int64_t length, uint64_t key, Batch *batch)
{
    AUTO_FREE bool *noise = span_mask(self->settings, length, key);
    span_add_masked(self->vocabulary, row, noise, length, batch);
}

bool span_corruption(Objective *self, Error *err)
{
    self->row_length = span_row_length(self->settings);
    self->limits = span_layout(self->settings, self->row_length).lengths;
    self->add_example = add_example;
    return span_check(self, err);
}
