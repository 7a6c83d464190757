/* Span corruption against the lengths that T5's own code gives, and against the distribution it draws from. */
#include <math.h>

#include "base/random.h"
#include "support/test.h"
#include "tasks/denoise/objectives.h"

enum { END = 1, FIRST_SENTINEL = 1 << 20, SENTINELS = 1000 };

static const Vocabulary *vocabulary_with(int sentinel_count)
{
    static int32_t sentinels[SENTINELS];
    static Vocabulary vocabulary;
    for (int i = 0; i < SENTINELS; i++)
        sentinels[i] = FIRST_SENTINEL + i;
    vocabulary = (Vocabulary){.end = END, .sentinels = sentinels, .sentinel_count = sentinel_count};
    return &vocabulary;
}

static bool open_spans(const Settings *settings, int sentinel_count, Objective *objective, Error *err)
{
    *objective = (Objective){settings, .vocabulary = vocabulary_with(sentinel_count)};
    return span_corruption(objective, err);
}

static Settings recipe(int64_t input_length, double density, double mean_span)
{
    return (Settings){
        .data = {.input_length = input_length, .mlm_probability = density, .mean_noise_span_length = mean_span}};
}

/* Corrupts the row 2, 3, 4..., checks the example's form, and returns a bit for each of the first masked places. */
static uint64_t corrupt(const Objective *objective, int64_t length, uint64_t key, int64_t *spans)
{
    AUTO_FREE int32_t *row = NEW_ARRAY(int32_t, length);
    for (int64_t i = 0; i < length; i++)
        row[i] = i + 2;
    AUTO_BATCH batch = {0};
    objective->add_example(objective, row, length, key, &batch);
    assert_in_range(batch.source.count, 3, objective->limits.source);
    assert_in_range(batch.target.count, 3, objective->limits.target);
    if (length == objective->row_length)
        assert_int_equal(batch.source.count + batch.target.count, objective->limits.source + objective->limits.target);

    const int32_t *source = batch.source.items, *target = batch.target.items;
    int32_t next = 2;
    uint64_t mask = 0;
    for (*spans = 0; *source != END; ++*spans) {
        assert_int_equal(*source, next); /* no run is empty */
        for (; *source == next; source++)
            next++;
        assert_int_equal(*source++, FIRST_SENTINEL + *spans);
        assert_int_equal(*target++, FIRST_SENTINEL + *spans);
        assert_int_equal(*target, next);
        for (; *target == next; target++)
            mask |= (uint64_t)1 << min64(next++ - 2, 63);
    }
    assert_int_equal(next, length + 2);
    assert_int_equal(*target, END);
    assert_ptr_equal(source + 1, batch.source.items + batch.source.count);
    assert_ptr_equal(target + 1, batch.target.items + batch.target.count);
    return mask;
}

static void lengths_are_t5s(void **state)
{
    (void)state;
    static const int64_t table[][4] = {{128, 141, 29, 7},        {256, 284, 58, 14},     {512, 568, 114, 28},
                                       {1024, 1137, 229, 57},    {2048, 2274, 456, 114}, {4096, 4550, 910, 227},
                                       {16384, 18204, 3642, 910}};
    for (size_t i = 0; i < COUNT_OF(table); i++) {
        Settings settings = recipe(table[i][0], 0.15, 3);
        Objective objective;
        Error err;
        assert_ok(open_spans(&settings, SENTINELS, &objective, &err), err);
        assert_int_equal(objective.limits.source, table[i][0]);
        assert_int_equal(objective.row_length, table[i][1]);
        assert_int_equal(objective.limits.target, table[i][2]);
        int64_t spans;
        corrupt(&objective, objective.row_length, i, &spans);
        assert_int_equal(spans, table[i][3]);
    }
}

static void at_half_density_the_target_is_never_longer(void **state)
{
    (void)state;
    for (int64_t input_length = 4; input_length < 200; input_length++) {
        Settings settings = recipe(input_length, 0.5, 3);
        Objective objective;
        Error err;
        assert_ok(open_spans(&settings, SENTINELS, &objective, &err), err);
        assert_in_range(objective.limits.source, input_length - 1, input_length);
        assert_true(objective.limits.target <= objective.limits.source);
    }
}

static void any_recipe_and_any_shorter_row_keep_the_form(void **state)
{
    (void)state;
    Random random = {.key = 1};
    int accepted = 0;
    for (int trial = 0; trial < 300; trial++) {
        Settings settings = recipe(4 + random_below(&random, 80), 0, 0);
        settings.data.mlm_probability = 0.01 + 0.9 * random_uniform(&random);
        settings.data.mean_noise_span_length = 1 + 6 * random_uniform(&random);
        Objective objective;
        Error err;
        if (!open_spans(&settings, SENTINELS, &objective, &err)) {
            assert_contains(err.message, "do not fit between");
            continue;
        }
        accepted++;
        assert_true(objective.limits.source <= settings.data.input_length);
        for (int64_t length = SHORTEST_ROW, spans; length <= objective.row_length; length++)
            corrupt(&objective, length, random_next(&random), &spans);
    }
    assert_true(accepted > 200);
}

/* 12 tokens with 5 of noise in 3 spans: C(6, 2) ways to cut the kept tokens, times C(4, 2) to cut the noise. */
static void every_mask_is_equally_likely(void **state)
{
    (void)state;
    enum { MASKS = 15 * 6, DRAWS = 400 * MASKS };
    Settings settings = recipe(11, 0.42, 1.9);
    Objective objective;
    Error err;
    assert_ok(open_spans(&settings, SENTINELS, &objective, &err), err);
    assert_int_equal(objective.row_length, 12);
    static int counts[1 << 12];
    for (int64_t draw = 0, spans; draw < DRAWS; draw++)
        counts[corrupt(&objective, 12, random_fold(7, draw), &spans)]++;
    int seen = 0;
    double chi_squared = 0, expected = (double)DRAWS / MASKS;
    for (size_t mask = 0; mask < COUNT_OF(counts); mask++) {
        seen += counts[mask] > 0;
        chi_squared += counts[mask] > 0 ? pow(counts[mask] - expected, 2) / expected : 0;
    }
    assert_int_equal(seen, MASKS);
    assert_true(chi_squared < 136); /* the 99.9th percentile for 89 degrees of freedom */
}

static void too_many_spans_are_refused(void **state)
{
    (void)state;
    Objective objective;
    Error err;
    Settings settings = recipe(1809, 0.15, 3);
    assert_ok(open_spans(&settings, 100, &objective, &err), err);
    settings = recipe(1810, 0.15, 3);
    assert_refused(open_spans(&settings, 100, &objective, &err), err, "data.input_length=1810");
    assert_contains(err.message, "vocab.sentinels=101");
    settings = recipe(64, 0.9, 1);
    assert_refused(open_spans(&settings, 100, &objective, &err), err, "data.mlm_probability=0.9");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lengths_are_t5s),
        cmocka_unit_test(at_half_density_the_target_is_never_longer),
        cmocka_unit_test(any_recipe_and_any_shorter_row_keep_the_form),
        cmocka_unit_test(every_mask_is_equally_likely),
        cmocka_unit_test(too_many_spans_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
