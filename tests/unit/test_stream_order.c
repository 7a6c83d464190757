/* The order of text: what it holds, what it must not depend on, and that any cursor restores it. */
#include "base/random.h"
#include "base/words.h"
#include "support/streams.h"

/* data.input_length=32 takes rows of 34 tokens, and SMALL has windows of 4 of them. */
enum { ROW = 34 };
#define SHORT "data.input_length=32 "
#define SMALL ((Opening){.window_divisor = 7680, .threads = 2})
#define STREAMED "data.index_gb=0.00004 "

/* The pieces of one epoch after another are one tape. Each epoch must give exactly the rows that end within it. Returns
 * the tokens of one. */
static int64_t assert_epochs_cover(Flow *flow, int epochs, int64_t row_length)
{
    AUTO(Documents) *documents = flow_documents(flow, SPLIT_TRAIN, row_length);
    AUTO_FREE Buffer tape = {0};
    for (int64_t epoch = 0, done = 0; epoch < epochs; epoch++) {
        AUTO_STRINGS pieces = epoch_of(documents), expected = {0};
        for (int64_t i = 0; i < pieces.count; i++)
            buffer_printf(&tape, "%s", pieces.items[i]);
        for (; (done + 1) * row_length <= tape.count; done++)
            ARRAY_PUSH(&expected, string_format("%.*s", (int)row_length, tape.items + done * row_length));
        if (expected.count == 0)
            test_abandon("the corpus yields no row");
        AUTO_STRINGS actual = flow_rows(flow, expected.count);
        int64_t in_place = 0;
        for (int64_t i = 0; i < expected.count; i++)
            in_place += equal(actual.items[i], expected.items[i]);
        assert_true(in_place < 10 + expected.count / 5);
        sort_strings(&expected);
        sort_strings(&actual);
        for (int64_t i = 0; i < expected.count; i++)
            assert_string_equal(actual.items[i], expected.items[i]);
    }
    return tape.count / epochs;
}

static void every_token_is_used_once_an_epoch(void **state)
{
    (void)state;
    static const int64_t shapes[][2] = {{1, 120}, {30, 3}, {49, 80}, {3000, 12}, {400, 300}, {3, 300000}};
    for (size_t i = 0; i < 2 * COUNT_OF(shapes); i++) {
        AUTO_STRINGS documents = random_documents(i / 2 + 5, shapes[i / 2][0], shapes[i / 2][1], 'a');
        write_documents("once.txt", &documents, 0, documents.count, AS_LINE);
        int64_t tokens = 0, counted = 0;
        for (int64_t d = 0; d < documents.count; d++)
            tokens += (int64_t)strlen(documents.items[d]) + 1;
        AUTO(Flow) *flow = flow_open(((Opening){.window_divisor = i % 2 ? 16 : 480, .threads = 2}),
                                     SHORT "data.train=@once.txt data.valid=none %s", i % 2 ? STREAMED : "");
        assert_int_equal(assert_epochs_cover(flow, 3, ROW), tokens);
        if (i % 2)
            continue;
        Error err;
        assert_ok(stream_count_examples(flow->stream, &counted, &err), err);
        assert_int_equal(counted, tokens / ROW);
        assert_in_range(stream_estimate_examples(flow->stream), counted * 0.95, counted * 1.05 + 1);
    }
}

static void one_long_line_trains_and_resumes(void **state)
{
    (void)state;
    AUTO_FREE Buffer line = {0};
    while (line.count < MIB) /* with no space to cut at */
        buffer_printf(&line, "%" PRId64 ".", line.count);
    scratch_file("line.txt", line.items, line.count);
    AUTO(Flow) *flow = flow_open((Opening){.threads = 2}, "data.train=@line.txt data.valid=none");
    assert_int_equal(assert_epochs_cover(flow, 1, 568), line.count + 1);

    free(flow_hashes(flow, 900, 100).items);
    AUTO_SAVED saved = flow_save(flow);
    AUTO(Flow) *resumed = flow_open((Opening){.from = saved}, "data.train=@line.txt data.valid=none");
    AUTO_FREE Hashes expected = flow_hashes(flow, 1500, 100), actual = flow_hashes(resumed, 1500, 100);
    assert_same_hashes(actual.items, expected.items, 1500);
}

static void held_out_text_is_read_whole_and_alike_for_any_seed(void **state)
{
    (void)state;
    AUTO_STRINGS documents = random_documents(1, 5000, 4, 'a');
    write_documents("many.txt", &documents, 0, documents.count, AS_LINE);
    Opening opening = SMALL;
    opening.split = SPLIT_VALID;
    AUTO(Flow) *valid = flow_open(opening, SHORT "data.train=@many.txt");
    AUTO(Documents) *reader = flow_documents(valid, SPLIT_VALID, ROW);
    AUTO_STRINGS rows = flow_rows(valid, 10000), held_out = epoch_of(reader);
    AUTO_FREE Buffer read = {0}, expected = {0};
    for (int64_t i = 0; i < rows.count; i++)
        buffer_printf(&read, "%s", rows.items[i]);
    for (int64_t i = 0; i < held_out.count; i++)
        buffer_printf(&expected, "%s", held_out.items[i]);
    assert_int_equal(held_out.count, 500);
    assert_string_equal(read.items, expected.items);
    assert_int_equal(flow_rows(valid, 1).count, 0);

    stream_rewind(valid->stream);
    AUTO(Flow) *other_seed = flow_open(opening, SHORT "data.train=@many.txt seed=5");
    AUTO_FREE Hashes again = flow_hashes(valid, 10000, 7), other = flow_hashes(other_seed, 10000, 100);
    assert_int_equal(again.count, rows.count);
    assert_same_hashes(again.items, other.items, rows.count);
}

static void little_or_no_held_out_text_is_no_error(void **state)
{
    (void)state;
    AUTO_STRINGS documents = random_documents(1, 10, 3, 'a');
    write_documents("ten.txt", &documents, 0, 10, AS_LINE);
    write_documents("fewer.txt", &documents, 0, 9, AS_LINE);
    AUTO(Flow) *one = flow_open((Opening){.split = SPLIT_VALID}, SHORT "data.train=@ten.txt");
    AUTO_STRINGS rows = flow_rows(one, 8);
    assert_int_equal(rows.count, 1);
    assert_true(ends_with(rows.items[0], "a|"));
    static const char *const empty[] = {"data.train=@fewer.txt", "data.train=@ten.txt data.valid=none",
                                        "data.train=@ten.txt data.valid=0"};
    for (size_t i = 0; i < COUNT_OF(empty); i++) {
        AUTO(Flow) *none = flow_open((Opening){.split = SPLIT_VALID}, SHORT "%s", empty[i]);
        assert_int_equal(flow_rows(none, 8).count, 0);
        stream_rewind(none->stream);
        assert_int_equal(flow_rows(none, 8).count, 0);
    }
}

static void order_ignores_format_files_threads_and_batch_size(void **state)
{
    (void)state;
    enum { EXAMPLES = 6000 };
    AUTO_STRINGS documents = random_documents(2, 700, 250, 'a');
    write_documents("form.txt", &documents, 0, 700, AS_LINE);
    write_documents("paragraphs.txt", &documents, 0, 700, "%s\r\n\r\n");
    write_documents("form.jsonl.gz", &documents, 0, 700, AS_JSON);
    write_documents("parts/a/1.txt", &documents, 0, 49, AS_LINE);
    write_documents("parts/a/2.txt", &documents, 49, 49, AS_LINE);
    write_documents("parts/b.json.gz", &documents, 49, 500, AS_JSON);
    write_documents("parts/c.txt.gz", &documents, 500, 700, AS_LINE);
    AUTO(Flow) *plain = flow_open(SMALL, SHORT "data.train=@form.txt");
    AUTO_FREE Hashes expected = flow_hashes(plain, EXAMPLES, 64);

    static const char *const forms[] = {"@form.txt", "@paragraphs.txt", "@form.jsonl.gz",
                                        "@parts",    "@parts/**/*",     "@parts/a,@parts/*.gz"};
    static const int threads[] = {1, 2, 3, 16, 1, 5}, batch_sizes[] = {1, 5, EXAMPLES, 333, 17, 128};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        Opening opening = SMALL;
        opening.threads = threads[i];
        AUTO(Flow) *flow = flow_open(opening, SHORT "data.train=%s", forms[i]);
        AUTO_FREE Hashes actual = flow_hashes(flow, EXAMPLES, batch_sizes[i]);
        assert_same_hashes(actual.items, expected.items, EXAMPLES);
    }
    AUTO(Flow) *other_seed = flow_open(SMALL, SHORT "data.train=@form.txt seed=1");
    AUTO_FREE Hashes other = flow_hashes(other_seed, 1, 1);
    assert_int_not_equal(other.items[0], expected.items[0]);
}

/* Saves after every batch. Each resume must give the following examples, and then the very same cursor. */
static void assert_resumes_everywhere(const char *words, Opening opening, int64_t batches, int64_t batch_size)
{
    enum { COMPARED = 3 };
    AUTO(Flow) *unbroken = flow_open(opening, "%s", words);
    AUTO_FREE Saved *saved = NEW_ARRAY(Saved, batches + COMPARED + 1);
    AUTO_FREE Hashes expected = {0};
    Error err;
    for (int64_t b = 0; b <= batches + COMPARED; b++) {
        saved[b] = flow_save(unbroken);
        assert_ok(flow_try_hashes(unbroken, batch_size, batch_size, &expected, &err), err);
    }
    for (int64_t b = 0; b <= batches + COMPARED; saved_free(&saved[b++])) {
        if (b > batches)
            continue;
        opening.from = saved[b];
        opening.threads = 1 + b % 3;
        AUTO(Flow) *resumed = flow_open(opening, "%s", words);
        AUTO_FREE Hashes actual = flow_hashes(resumed, COMPARED * batch_size, 2 * batch_size);
        assert_same_hashes(actual.items, expected.items + b * batch_size, COMPARED * batch_size);
        AUTO_SAVED after = flow_save(resumed);
        assert_true(json_same(after.cursor, saved[b + COMPARED].cursor));
        assert_true(json_same(after.identity, saved[b].identity));
    }
}

static void every_cursor_resumes(void **state)
{
    (void)state;
    AUTO_STRINGS small = random_documents(3, 60, 80, 'a');
    write_documents("small/0.txt", &small, 0, 20, AS_LINE);
    write_documents("small/1.jsonl.gz", &small, 20, 60, AS_JSON);
    AUTO_STRINGS wide = random_documents(4, 4, 200000, 'k');
    write_documents("wide/0.txt.gz", &wide, 0, 2, AS_LINE);
    write_documents("wide/1.jsonl", &wide, 2, 4, AS_JSON);
    scratch_text("tiny.txt", "hardly more than one single row of text is in here\n");

    assert_resumes_everywhere(SHORT "data.train=@small", SMALL, 200, 1);
    assert_resumes_everywhere(SHORT "data.train=@tiny.txt", SMALL, 20, 1);
    assert_resumes_everywhere("data.train=@wide", SMALL, 60, 29);
    assert_resumes_everywhere(SHORT "data.train=@small:3,@wide:2,@tiny.txt:0.5", SMALL, 50, 11);
    assert_resumes_everywhere(SHORT "data.train=@small,@tiny.txt data.temperature=3", SMALL, 30, 7);
}

static void write_shards(void)
{
    for (int shard = 0; shard < 70; shard++) {
        AUTO_STRINGS documents = random_documents(shard, 10 + shard % 7 * 10, 200, 'A' + 8 * (shard % 3));
        AUTO_FREE char *name = string_format("shards/%d.txt%s", shard, shard % 2 ? ".gz" : "");
        write_documents(name, &documents, 0, documents.count, AS_LINE);
    }
}

static void every_cursor_of_a_streamed_source_resumes(void **state)
{
    (void)state;
    write_shards();
    assert_resumes_everywhere(STREAMED "data.train=@shards", SMALL, 20, 41);
    AUTO_STRINGS documents = random_documents(7, 900, 200, 'a');
    write_documents("one.jsonl", &documents, 0, documents.count, AS_JSON);
    assert_resumes_everywhere(STREAMED "data.train=@one.jsonl:2,@shards", SMALL, 15, 29);
    assert_resumes_everywhere(STREAMED "data.train=[{\"path\":\"@one.jsonl\",\"cap\":400}]", SMALL, 15, 11);
}

static void mixtures_keep_their_proportions(void **state)
{
    (void)state;
    AUTO_FREE Buffer a = {0}, b = {0};
    for (int i = 0; i < 16000; i++) {
        buffer_append(&a, "aaaaaaaa", 8);
        buffer_append(&b, "bbbbbbbb", i < 1000 ? 8 : 0);
    }
    scratch_file("languages/a/0.txt", a.items, a.count);
    scratch_file("languages/b.txt", b.items, b.count);
    static const struct {
        const char *words;
        int64_t of_a; /* in 340 examples; a is 16 times the size of b */
    } cases[] = {
        {"data.train=@languages/a:3,@languages/b.txt", 255},
        {"data.train=[{\"path\":\"@languages/a\",\"weight\":0.2},\"@languages/b.txt:0.8\"]", 68},
        {"data.train=@languages/a,@languages/b.txt data.temperature=1", 320},
        {"data.train=@languages data.temperature=2", 272},
        {"data.train=@languages/a,@languages/b.txt:2 data.temperature=4", 170},
        {"data.train=@languages data.temperature=0.001", 340},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(Flow) *flow = flow_open(SMALL, SHORT "data.valid=none %s", cases[i].words);
        assert_contains(flow->said.text, "the mixture is");
        AUTO_STRINGS rows = flow_rows(flow, 340);
        for (int64_t r = 0, of_a = 0; r < rows.count; r++) {
            of_a += strchr(rows.items[r], 'a') != NULL;
            assert_true(llabs(of_a * 340 - cases[i].of_a * (r + 1)) < 340);
        }
    }
}

static uint64_t digest(Opening opening, const char *words, int64_t examples)
{
    AUTO(Flow) *flow = flow_open(opening, "%s", words);
    AUTO_FREE Hashes hashes = flow_hashes(flow, examples, 128);
    uint64_t all = 0;
    for (int64_t i = 0; i < hashes.count; i++)
        all = random_fold(all, hashes.items[i]);
    return all;
}

/* Stored runs continue in this order. If these change, so does what every checkpoint means. */
static void the_order_is_pinned(void **state)
{
    (void)state;
    write_shards();
    AUTO_STRINGS documents = random_documents(9, 700, 20000, 'a');
    write_documents("golden.txt", &documents, 0, documents.count, AS_LINE);
    Opening train = {.threads = 2}, valid = {.split = SPLIT_VALID};
    assert_int_equal(digest(train, "data.train=@golden.txt", 14000), 0x1482b27b9583bf27U);
    assert_int_equal(digest(train, "data.train=@shards:2,@golden.txt", 4000), 0x6984fc0d298c9049U);
    assert_int_equal(digest(train, STREAMED "data.train=@shards", 1000), 0xda67f955b08d2ad5U);
    assert_int_equal(digest(valid, "data.train=@shards:2,@golden.txt", 4000), 0x42e6988055d43123U);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_token_is_used_once_an_epoch),
        cmocka_unit_test(one_long_line_trains_and_resumes),
        cmocka_unit_test(held_out_text_is_read_whole_and_alike_for_any_seed),
        cmocka_unit_test(little_or_no_held_out_text_is_no_error),
        cmocka_unit_test(order_ignores_format_files_threads_and_batch_size),
        cmocka_unit_test(every_cursor_resumes),
        cmocka_unit_test(every_cursor_of_a_streamed_source_resumes),
        cmocka_unit_test(mixtures_keep_their_proportions),
        cmocka_unit_test(the_order_is_pinned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
