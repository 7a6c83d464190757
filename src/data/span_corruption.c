/* T5's objective. Runs of kept and of noise tokens alternate, kept first, and a sentinel stands for each noise run:
 *
 *     source   kept0 s0 kept1 s1 ... end
 *     target   s0 noise0 s1 noise1 ... end
 *
 * How many tokens and runs are noise depends on the row's length alone; only where they fall is random. */
#include <math.h>

#include "base/random.h"
#include "base/words.h"
#include "data/objective.h"

enum { LONGEST_ROW = 1 << 24 };

typedef struct {
    int64_t noise, spans;
    ExampleLimits lengths;
} Layout;

/* rint() rounds halves to even, as T5's does. */
static Layout layout_of(const Settings *settings, int64_t length)
{
    int64_t noise = max64(1, min64(length - 1, rint(length * settings->data.mlm_probability)));
    int64_t spans = max64(1, fmin(rint(noise / settings->data.mean_noise_span_length), length));
    return (Layout){noise, spans, {length - noise + spans + 1, noise + spans + 1}};
}

/* Tokens still to be cut into non-empty runs. */
typedef struct {
    int64_t tokens, runs;
} Remaining;

/* Each gap is a cut with the chance of cuts left in gaps left, which makes every set of cuts equally likely. */
static int64_t next_run(Remaining *left, Random *random)
{
    int64_t length = 1;
    while (length < left->tokens && (int64_t)random_below(random, left->tokens - length) >= left->runs - 1)
        length++;
    left->tokens -= length;
    left->runs--;
    return length;
}

static void add_example(const Objective *self, const int32_t *row, int64_t length, uint64_t key, Batch *batch)
{
    Layout layout = layout_of(self->settings, length);
    int64_t spans = min64(layout.spans, min64(layout.noise, length - layout.noise)); /* rounding, in a short row */
    Remaining kept = {length - layout.noise, spans}, noise = {layout.noise, spans};
    Random random = {.key = key};
    AUTO_FREE Ids source = {0};
    AUTO_FREE Ids target = {0};
    for (int64_t span = 0; span < spans; span++) {
        int64_t kept_length = next_run(&kept, &random);
        int64_t noise_length = next_run(&noise, &random);
        ids_append(&source, row, kept_length);
        ARRAY_PUSH(&source, self->vocabulary->sentinels[span]);
        ARRAY_PUSH(&target, self->vocabulary->sentinels[span]);
        ids_append(&target, row + kept_length, noise_length);
        row += kept_length + noise_length;
    }
    ARRAY_PUSH(&source, self->vocabulary->end);
    ARRAY_PUSH(&target, self->vocabulary->end);
    batch_add(batch, source.items, source.count, target.items, target.count);
}

/* The longest row whose source fits. */
static int64_t row_length_for(const Settings *settings)
{
    int64_t length = SHORTEST_ROW;
    while (length < LONGEST_ROW && layout_of(settings, length + 1).lengths.source <= settings->data.input_length)
        length++;
    ExampleLimits lengths = layout_of(settings, length).lengths;
    return length - (settings->data.mlm_probability == 0.5 && lengths.target > lengths.source);
}

bool span_corruption(Objective *self, Error *err)
{
    const Settings *settings = self->settings;
    const Vocabulary *vocabulary = self->vocabulary;
    int64_t input_length = settings->data.input_length, length = row_length_for(settings);
    Layout layout = layout_of(settings, length);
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
                      "shorten it, raise data.mean_noise_span_length, or set vocab.sentinels=%" PRId64,
                      input_length, layout.spans, vocabulary->sentinel_count, layout.spans);
    self->row_length = length;
    self->limits = layout.lengths;
    self->add_example = add_example;
    return true;
}
