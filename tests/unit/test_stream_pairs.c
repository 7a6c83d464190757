/* task=ft on pre-tokenised pairs. */
#include "base/random.h"
#include "base/words.h"
#include "support/streams.h"

#define PAIRS ((Opening){.no_tokenizer = true, .window_divisor = 8192, .threads = 2})

/* Pair i has 2 + i % 9 source ids, which start with i in base 256, and 1 + i % 5 labels. */
static void write_pairs(const char *name, int count)
{
    AUTO_FREE Buffer text = {0};
    for (int i = 0; i < count; i++) {
        buffer_printf(&text, "{\"input_ids\": [%d, %d", i / 256, i % 256);
        for (int k = 0; k < i % 9; k++)
            buffer_printf(&text, ", %d", k);
        buffer_printf(&text, "], \"labels\": [7");
        for (int k = 0; k < i % 5; k++)
            buffer_printf(&text, ", %d", k ? k : -100);
        buffer_printf(&text, "]}\n");
    }
    scratch_file(name, text.items, text.count);
}

static int number_of(const Batch *batch, int64_t example)
{
    const int32_t *source = batch->source_offsets.items + example, *target = batch->target_offsets.items + example;
    int number = 256 * batch->source.items[source[0]] + batch->source.items[source[0] + 1];
    assert_int_equal(source[1] - source[0], 2 + number % 9);
    assert_int_equal(target[1] - target[0], 1 + number % 5);
    assert_true(number % 5 == 0 || batch->target.items[target[0] + 1] == IGNORED_LABEL);
    return number;
}

static void assert_epoch_has_each_pair_once(Flow *flow, int count, int batch_size)
{
    AUTO_FREE bool *seen = NEW_ARRAY(bool, count);
    AUTO_BATCH batch = {0};
    Error err;
    for (int left = count; left > 0; left -= batch_size) {
        assert_ok(stream_next(flow->stream, batch_size, &batch, &err), err);
        assert_int_equal(batch.examples, min64(batch_size, left));
        for (int64_t e = 0; e < batch.examples; e++) {
            assert_false(seen[number_of(&batch, e)]);
            seen[number_of(&batch, e)] = true;
        }
    }
}

/* The counts include one that ends exactly with a window. */
static void each_pair_comes_once_an_epoch_and_the_last_batch_is_short(void **state)
{
    (void)state;
    for (int count = 1; count < 3000; count += count < 40 ? 1 : 977) {
        write_pairs("pairs.jsonl", count);
        AUTO(Flow) *flow = flow_open(PAIRS, "task=ft data.train=@pairs.jsonl");
        int64_t counted = 0;
        Error err;
        assert_ok(stream_count_examples(flow->stream, &counted, &err), err);
        assert_int_equal(counted, count);
        for (int epoch = 0; epoch < 4; epoch++)
            assert_epoch_has_each_pair_once(flow, count, 4 + epoch);
    }
}

static void every_cursor_resumes_with_the_same_batches(void **state)
{
    (void)state;
    write_pairs("resume.jsonl", 101);
    write_pairs("second.jsonl", 13);
    static const char *const corpora[] = {"@resume.jsonl", "@resume.jsonl:2,@second.jsonl"};
    for (size_t c = 0; c < COUNT_OF(corpora); c++) {
        AUTO(Flow) *unbroken = flow_open(PAIRS, "task=ft data.train=%s", corpora[c]);
        for (int step = 0; step < 60; step++) {
            Opening opening = PAIRS;
            AUTO_SAVED saved = flow_save(unbroken);
            opening.from = saved;
            AUTO(Flow) *resumed = flow_open(opening, "task=ft data.train=%s", corpora[c]);
            AUTO_BATCH expected = {0};
            AUTO_BATCH actual = {0};
            Error err;
            assert_ok(stream_next(unbroken->stream, 6, &expected, &err), err);
            assert_ok(stream_next(resumed->stream, 6, &actual, &err), err);
            assert_int_equal(actual.examples, expected.examples);
            for (int64_t e = 0; e < actual.examples; e++)
                assert_int_equal(number_of(&actual, e), number_of(&expected, e));
            assert_int_equal(stream_limits(resumed->stream).source, 10);
            assert_int_equal(stream_limits(resumed->stream).target, 5);
        }
    }
}

static void nothing_is_held_out_unless_named(void **state)
{
    (void)state;
    write_pairs("all.jsonl", 200);
    Opening opening = PAIRS;
    opening.split = SPLIT_VALID;
    AUTO(Flow) *none = flow_open(opening, "task=ft data.train=@all.jsonl");
    assert_int_equal(flow_hashes(none, 10, 10).count, 0);
    AUTO(Flow) *named = flow_open(opening, "task=ft data.valid=@all.jsonl");
    AUTO_BATCH batch = {0};
    Error err;
    assert_ok(stream_next(named->stream, 500, &batch, &err), err);
    assert_int_equal(batch.examples, 200);
    for (int e = 0; e < 200; e++)
        assert_int_equal(number_of(&batch, e), e);
}

static void long_pairs_are_cut_and_padding_is_dropped(void **state)
{
    (void)state;
    write_pairs("long.jsonl", 90);
    AUTO(Flow) *cut = flow_open(PAIRS, "task=ft data.train=@long.jsonl data.max_seq_len=8 data.max_target_len=4");
    assert_contains(cut->said.text, "of the 90 pairs");
    assert_contains(cut->said.text, "20 are cut to data.max_seq_len=8 and 18 to data.max_target_len=4");
    assert_int_equal(stream_limits(cut->stream).source, 8);
    assert_int_equal(stream_limits(cut->stream).target, 4);
    size_t said = strlen(cut->said.text);
    free(flow_hashes(cut, 300, 10).items);
    assert_int_equal(strlen(cut->said.text), said);

    scratch_text("padded.jsonl", "{\"input_ids\": [5, 1, 0], \"attention_mask\": [1, 1, 0], \"labels\": [6, 7, 8]}");
    AUTO(Flow) *padded = flow_open(PAIRS, "task=ft data.train=@padded.jsonl data.max_target_len=2");
    AUTO_BATCH batch = {0};
    Error err;
    assert_ok(stream_next(padded->stream, 8, &batch, &err), err);
    assert_int_equal(batch.source.count + batch.target.count, 4);
    assert_memory_equal(batch.source.items, ((int32_t[]){5, 1}), 2 * sizeof(int32_t));
    assert_memory_equal(batch.target.items, ((int32_t[]){6, 7}), 2 * sizeof(int32_t));
}

/* More ids than are surveyed, so the caps are planned for and the cuts are totalled when the epoch ends. Its order
 * is pinned, because stored runs depend on it. */
static void many_pairs(void **state)
{
    (void)state;
    AUTO_FREE Buffer text = {0}, filler = {0};
    for (int k = 0; k < 1000; k++)
        buffer_printf(&filler, ",%d", k % 10);
    for (int i = 0; i < 2200; i++)
        buffer_printf(&text, "{\"input_ids\":[%d,%d%s],\"labels\":[1,2,3]}\n", i / 256, i % 256, filler.items);
    scratch_file("many.jsonl", text.items, text.count);
    AUTO(Flow) *flow =
        flow_open((Opening){.no_tokenizer = true}, "task=ft data.train=@many.jsonl data.max_target_len=2");
    assert_int_equal(stream_limits(flow->stream).source, 1024);
    AUTO_FREE Hashes hashes = flow_hashes(flow, 2201, 64);
    assert_contains(flow->said.text, "of the 2200 pairs");
    uint64_t all = 0;
    for (int64_t i = 0; i < hashes.count; i++)
        all = random_fold(all, hashes.items[i]);
    assert_int_equal(all, 0x6683fb2ecd17720fU);
}

static void bad_pairs_are_named_by_file_and_line(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{\"input_ids\": [384], \"labels\": [1]}", "the id 384, beyond the model's vocabulary of 384"},
        {"{\"input_ids\": [1], \"labels\": [1, 2, 99999999999]}", "the id 99999999999"},
        {"{\"input_ids\": [-100], \"labels\": [1]}", "-100, which is not a token id"},
        {"{\"input_ids\": [1], \"labels\": [1.5]}", "1.5, which is not a token id"},
        {"{\"input_ids\": [[1]], \"labels\": [1]}", "[1], which is not a token id"},
        {"{\"input_ids\": \"1 2\", \"labels\": [1]}", "\"input_ids\" is not a list"},
        {"{\"input_ids\": [1]}", "\"labels\" is missing"},
        {"{\"input_ids\": [], \"labels\": [1]}", "no source"},
        {"{\"input_ids\": [1], \"labels\": []}", "no target"},
        {"{\"input_ids\": [1], \"labels\": [-100]}", "no target"},
        {"{\"input_ids\": [1], \"labels\": [-100, -100, 5]}", "no target within data.max_target_len=2"},
        {"{\"input_ids\": [1], \"attention_mask\": [1, 1], \"labels\": [1]}", "attention_mask"},
    };
    Error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_FREE char *text = string_format("{\"input_ids\": [383], \"labels\": [1]}\n%s\n", cases[i][0]);
        scratch_text("bad.jsonl", text);
        assert_refused(flow_try(PAIRS, &err, "task=ft data.train=@bad.jsonl data.max_target_len=2"), err, cases[i][1]);
        assert_contains(err.message, "bad.jsonl, line 2");
        AUTO(Flow) *flow = flow_open(PAIRS, "task=ft data.train=@bad.jsonl data.max_target_len=2 data.on_error=skip");
        assert_int_equal(stream_skipped(flow->stream), 1);
    }
}

static void text_needs_a_tokenizer_and_no_file_may_be_empty(void **state)
{
    (void)state;
    scratch_text("text.jsonl", "{\"source\": \"a\", \"target\": \"b\"}\n");
    scratch_text("none.jsonl", "");
    Error err;
    assert_refused(flow_try(PAIRS, &err, "task=ft data.train=@text.jsonl"), err, "the model has no tokenizer");
    assert_refused(flow_try(PAIRS, &err, "task=ft data.train=@none.jsonl"), err, "holds no pairs");
    assert_refused(flow_try((Opening){.split = SPLIT_VALID}, &err, "task=ft data.valid=@none.jsonl"), err,
                   "holds no pairs");
}

static void a_prompted_model_takes_labels_that_repeat_the_ids(void **state)
{
    (void)state;
    Opening opening = PAIRS;
    opening.source_is_prompt = true;
    scratch_text("causal.jsonl", "{\"input_ids\": [0, 5, 6, 7, 8, 0], \"attention_mask\": [0, 1, 1, 1, 1, 0], "
                                 "\"labels\": [-100, -100, -100, 7, 8, -100]}");
    AUTO(Flow) *flow = flow_open(opening, "task=ft data.train=@causal.jsonl");
    AUTO_BATCH batch = {0};
    Error err;
    assert_ok(stream_next(flow->stream, 8, &batch, &err), err);
    assert_int_equal(batch.source.count + batch.target.count, 4);
    assert_memory_equal(batch.source.items, ((int32_t[]){5, 6}), 2 * sizeof(int32_t));
    assert_memory_equal(batch.target.items, ((int32_t[]){7, 8}), 2 * sizeof(int32_t));

    scratch_text("gap.jsonl", "{\"input_ids\": [5, 6, 7, 8], \"labels\": [-100, 6, -100, 8]}");
    AUTO(Flow) *turns = flow_open(opening, "task=ft data.train=@gap.jsonl");
    assert_ok(stream_next(turns->stream, 8, &batch, &err), err);
    assert_int_equal(batch.target.count, 3);
    assert_memory_equal(batch.target.items, ((int32_t[]){6, unlearnt(7), 8}), 3 * sizeof(int32_t));

    scratch_text("gap.jsonl", "{\"input_ids\": [5], \"labels\": [6, -100, 8]}");
    assert_refused(flow_try(opening, &err, "task=ft data.train=@gap.jsonl"), err, "-100 within the target");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_pair_comes_once_an_epoch_and_the_last_batch_is_short),
        cmocka_unit_test(every_cursor_resumes_with_the_same_batches),
        cmocka_unit_test(nothing_is_held_out_unless_named),
        cmocka_unit_test(long_pairs_are_cut_and_padding_is_dropped),
        cmocka_unit_test(many_pairs),
        cmocka_unit_test(bad_pairs_are_named_by_file_and_line),
        cmocka_unit_test(text_needs_a_tokenizer_and_no_file_may_be_empty),
        cmocka_unit_test(a_prompted_model_takes_labels_that_repeat_the_ids),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
