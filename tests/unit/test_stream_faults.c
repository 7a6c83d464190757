/* Data that cannot be trained on, and bad records: refused early, or met exactly when needed and then got past. */
#include <sys/stat.h>
#include <unistd.h>

#include "support/streams.h"

#define STREAMED "data.index_gb=0.00004 "
#define SMALL ((Opening){.window_divisor = 7680, .threads = 3})
enum { DOCUMENTS = 1500, BAD_AT = 900, EXAMPLES = 700 };

static Opening from(Saved saved)
{
    Opening opening = SMALL;
    opening.from = saved;
    return opening;
}

static void unusable_corpora_are_refused(void **state)
{
    (void)state;
    scratch_text("empty.txt", "");
    scratch_text("blank.txt", "\n \n\n");
    scratch_text("short.txt", "one\ntwo\n");
    scratch_text("bad.jsonl", "{\"text\": 1\n{\"text\n");
    AUTO_STRINGS documents = random_documents(1, 1200, 100, 'a');
    write_documents("good.txt", &documents, 0, 100, AS_LINE);
    write_documents("column.jsonl", &documents, 0, 1200, "{\"body\": \"%s\"}\n");
    static const char *const cases[][2] = {
        {"", "data.train=hf://datasets/allenai/c4/en/c4-train.*"},
        {"data.valid=@good.txt", "no data is named"},
        {"data.train=@missing.txt", "missing.txt: No such file"},
        {"data.train=@empty.txt", "empty.txt is empty"},
        {"data.train=@blank.txt", "blank.txt is empty"},
        {"data.train=@short.txt", "it gives 8 tokens, and one example takes 568 at data.input_length=512"},
        {"data.train=@good.txt:1,@short.txt:1", "short.txt is too short"},
        {"data.train=@bad.jsonl data.on_error=skip", "nothing but 2 bad records"},
        {"data.train=@column.jsonl", "column.jsonl, line 1"},
        {"data.train=@column.jsonl data.on_error=skip", "all 1000 records are bad"},
        {"data.train=@good.txt data.input_length=4096", "vocab.sentinels"},
    };
    Error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(flow_try(SMALL, &err, "%s", cases[i][0]), err, cases[i][1]);
    assert_refused(flow_try((Opening){.no_tokenizer = true}, &err, "data.train=@good.txt"), err, "model.tokenizer=");
}

typedef enum { SOUND, SPOILT, DELETED } Line;

/* Line BAD_AT + 1 is as asked. Spoiling it keeps its length. */
static void write_lines(const char *name, Line line)
{
    AUTO_STRINGS documents = random_documents(2, DOCUMENTS, 400, 'a');
    AUTO_FREE Buffer text = {0};
    for (int64_t i = 0; i < DOCUMENTS; i++)
        if (i != BAD_AT || line != DELETED)
            buffer_printf(&text, i == BAD_AT && line == SPOILT ? "{\"text\": \"%s\"]\n" : AS_JSON, documents.items[i]);
    scratch_file(name, text.items, text.count);
}

static void faults_anywhere_in_indexed_data_are_refused_at_once(void **state)
{
    (void)state;
    Error err;
    write_lines("early.jsonl", SPOILT);
    write_lines("sound.jsonl", SOUND);
    assert_refused(flow_try(SMALL, &err, "data.train=@early.jsonl"), err, "early.jsonl, line 901");
    assert_contains(err.message, "data.on_error=skip");
    assert_refused(flow_try((Opening){.split = SPLIT_VALID}, &err, "data.train=@sound.jsonl data.valid=@early.jsonl"),
                   err, "early.jsonl, line 901");

    AUTO_STRINGS documents = random_documents(1, DOCUMENTS, 400, 'a');
    const char *path = write_documents("cut.txt.gz", &documents, 0, DOCUMENTS, AS_LINE);
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(truncate(path, status.st_size - 100), 0);
    assert_refused(flow_try(SMALL, &err, "data.train=@cut.txt.gz"), err, "cut.txt.gz");

    assert_refused(flow_try(SMALL, &err, "data.train=@cut.txt.gz data.on_error=skip"), err, "cut.txt.gz is cut short");
    assert_null(strstr(err.message, "on_error"));

    scratch_text("open.json", "[{\"text\": \"a\"},\n{\"text\": [\"b\"},\n{\"text\": \"c\"},\n{\"text\": \"d\"}");
    assert_refused(flow_try(SMALL, &err, "data.train=@open.json data.on_error=skip"), err, "open.json, line");
}

/* A folder whose second file has the line. Streamed, it takes many rounds, and the first does not reach that line. */
static void write_deep(const char *folder, Line line)
{
    AUTO_FREE char *first = string_format("%s/0.txt", folder);
    AUTO_FREE char *second = string_format("%s/1.jsonl", folder);
    scratch_text(first, "the first file\n");
    write_lines(second, line);
}

static Saved run_into_fault(Opening opening, const char *words, Hashes *hashes)
{
    AUTO(Flow) *flow = flow_open(opening, "%s", words);
    Error err;
    assert_refused(flow_try_hashes(flow, 10 * EXAMPLES, 7, hashes, &err), err, "1.jsonl, ");
    Saved saved = flow_save(flow);
    assert_refused(flow_try_hashes(flow, 7, 7, hashes, &err), err, "1.jsonl, ");
    AUTO_SAVED again = flow_save(flow);
    assert_true(json_same(again.cursor, saved.cursor));
    return saved;
}

static void a_fault_in_streamed_data_waits_until_its_round_is_needed(void **state)
{
    (void)state;
    write_deep("deep", SPOILT);
    AUTO_FREE Hashes before = {0};
    AUTO_SAVED saved =
        run_into_fault((Opening){.window_divisor = 256, .threads = 3}, STREAMED "data.train=@deep", &before);
    assert_true(before.count > 0);
    for (int threads = 1; threads <= 16; threads *= 4) {
        AUTO_FREE Hashes other = {0};
        AUTO_SAVED same =
            run_into_fault((Opening){.window_divisor = 256, .threads = threads}, STREAMED "data.train=@deep", &other);
        assert_true(json_same(same.cursor, saved.cursor));
    }
    AUTO_FREE Hashes none = {0};
    AUTO_SAVED unrepaired = run_into_fault((Opening){.window_divisor = 256, .threads = 3, .from = saved},
                                           STREAMED "data.train=@deep", &none);
    assert_int_equal(none.count, 0);
    assert_true(json_same(unrepaired.cursor, saved.cursor));
}

/* Goes on from `saved` through a second save, and compares the whole with a run that did not stop. */
static void assert_goes_on(Saved saved, const char *words, const Hashes *before)
{
    AUTO(Flow) *unbroken = flow_open(SMALL, "%s", words);
    AUTO_FREE Hashes expected = flow_hashes(unbroken, before->count + EXAMPLES, 50);
    assert_same_hashes(before->items, expected.items, before->count);
    AUTO(Flow) *opened = flow_open(from(saved), "%s", words);
    AUTO_SAVED at_once = flow_save(opened);
    assert_false(json_has(at_once.cursor, "stopped_at"));
    AUTO(Flow) *resumed = flow_open(from(at_once), "%s", words);
    AUTO_FREE Hashes after = flow_hashes(resumed, EXAMPLES, 9);
    assert_same_hashes(after.items, expected.items + before->count, EXAMPLES);
}

static void skipping_or_repairing_goes_on_as_if_it_had_been_so_from_the_start(void **state)
{
    (void)state;
    AUTO_STRINGS documents = random_documents(3, 100, 300, 'k');
    write_documents("other.txt", &documents, 0, 100, AS_LINE);
    static const char *const befores[] = {"", "@other.txt:0.4,"};
    for (size_t i = 0; i < COUNT_OF(befores); i++) {
        AUTO_FREE char *words = string_format(STREAMED "data.train=%s@run", befores[i]);
        AUTO_FREE char *skipping = string_format("%s data.on_error=skip", words);
        write_deep("run", SPOILT);
        AUTO_FREE Hashes before = {0};
        AUTO_SAVED saved = run_into_fault(SMALL, words, &before);
        assert_goes_on(saved, skipping, &before);
        write_lines("run/1.jsonl", SOUND);
        assert_goes_on(saved, words, &before);

        write_lines("run/1.jsonl", DELETED); /* which moves the edges of the slices */
        AUTO(Flow) *shorter = flow_open(from(saved), "%s", words);
        assert_contains(shorter->said.text, "taken as repaired");
        free(flow_hashes(shorter, EXAMPLES, 50).items);

        Error err;
        write_lines("run/1.jsonl", SPOILT);
        scratch_text("run/0.txt", "another first file\n");
        assert_refused(flow_try(from(saved), &err, "%s", words), err, "data.train differs");
    }
}

static void a_skipped_record_is_counted_and_logged_once(void **state)
{
    (void)state;
    write_lines("skip.jsonl", SPOILT);
    static const char *const sizes[] = {"", STREAMED};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        AUTO(Flow) *flow = flow_open(SMALL, "%sdata.train=@skip.jsonl data.on_error=skip", sizes[i]);
        while (stream_skipped(flow->stream) == 0)
            free(flow_hashes(flow, 1, 1).items);
        AUTO_SAVED saved = flow_save(flow);
        AUTO_FREE Hashes expected = flow_hashes(flow, 2000, 100);
        assert_int_equal(stream_skipped(flow->stream), 1);
        assert_contains(flow->said.text, "skip.jsonl, ");
        assert_int_equal(strchr(flow->said.text, '\n')[1], '\0');

        AUTO(Flow) *strict_again = flow_open(from(saved), "%sdata.train=@skip.jsonl", sizes[i]);
        AUTO_FREE Hashes actual = flow_hashes(strict_again, 2000, 100);
        assert_same_hashes(actual.items, expected.items, 2000);
        assert_int_equal(stream_skipped(strict_again->stream), 1);
        assert_string_equal(strict_again->said.text, "");
    }
}

static void skipping_an_indexed_record_equals_deleting_it(void **state)
{
    (void)state;
    write_lines("spoilt.jsonl", SPOILT);
    write_lines("deleted.jsonl", DELETED);
    AUTO(Flow) *skipping = flow_open(SMALL, "data.train=@spoilt.jsonl data.on_error=skip");
    AUTO(Flow) *deleted = flow_open(SMALL, "data.train=@deleted.jsonl");
    AUTO_FREE Hashes actual = flow_hashes(skipping, EXAMPLES, 50), expected = flow_hashes(deleted, EXAMPLES, 50);
    assert_same_hashes(actual.items, expected.items, EXAMPLES);
}

static void a_fault_in_streamed_validation_files_can_be_repaired(void **state)
{
    (void)state;
    write_deep("valid", SPOILT);
    write_lines("train.jsonl", SOUND);
    const char *words = STREAMED "data.train=@train.jsonl data.valid=@valid";
    AUTO(Flow) *flow = flow_open(SMALL, "%s", words);
    StreamOptions options = {SPLIT_VALID, flow->tokenizer, TEST_VOCABULARY, .threads = 1};
    Error err;
    AUTO(Stream) *valid = stream_open(flow->corpus, &options, NULL, &err);
    assert_ok(valid, err);
    AUTO_BATCH batch = {0};
    assert_refused(stream_next(valid, 1000, &batch, &err), err, "1.jsonl, ");
    AUTO_SAVED saved = flow_save(flow);
    free(flow_hashes(flow, 1, 1).items);
    AUTO_SAVED later = flow_save(flow);
    write_lines("valid/1.jsonl", SOUND);
    assert_refused(flow_try(from(later), &err, "%s", words), err, "data.valid differs");
    AUTO(Flow) *resumed = flow_open(from(saved), "%s", words);
    assert_contains(resumed->said.text, "taken as repaired");
}

static void a_file_that_goes_away_or_changes_is_named_and_never_skipped(void **state)
{
    (void)state;
    static const char *const sizes[] = {"", STREAMED};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        write_lines("flaky/0.jsonl", DELETED);
        write_lines("flaky/1.jsonl", SOUND);
        AUTO(Flow) *unbroken = flow_open(SMALL, "%sdata.train=@flaky", sizes[i]);
        AUTO_FREE Hashes expected = flow_hashes(unbroken, 1000, 10), actual = {0};
        AUTO(Flow) *flow = flow_open(SMALL, "%sdata.train=@flaky data.on_error=skip", sizes[i]);
        assert_int_equal(unlink(scratch_path("flaky/1.jsonl")), 0);
        Error err;
        assert_false(flow_try_hashes(flow, 1000, 10, &actual, &err));
        assert_int_equal(err.kind, ERROR_FAILURE);
        write_lines("flaky/1.jsonl", SPOILT);
        assert_refused(flow_try_hashes(flow, 1000, 10, &actual, &err), err, "flaky/1.jsonl has changed");
        assert_null(corpus_stop(flow->corpus));
        write_lines("flaky/1.jsonl", SOUND);
        assert_ok(flow_try_hashes(flow, 1000 - actual.count, 10, &actual, &err), err);
        assert_same_hashes(actual.items, expected.items, 1000);
    }
}

static bool always(Interrupt *self)
{
    (void)self;
    return true;
}

static void an_interrupted_wait_loses_nothing(void **state)
{
    (void)state;
    write_lines("wait.jsonl", SOUND);
    AUTO(Flow) *unbroken = flow_open(SMALL, "data.train=@wait.jsonl");
    AUTO_FREE Hashes expected = flow_hashes(unbroken, 200, 10), actual = {0};
    AUTO(Flow) *flow = flow_open(SMALL, "data.train=@wait.jsonl");
    stream_watch(flow->stream, &(Interrupt){always});
    Error err;
    assert_false(flow_try_hashes(flow, 200, 10, &actual, &err));
    stream_watch(flow->stream, NULL);
    assert_ok(flow_try_hashes(flow, 200 - actual.count, 10, &actual, &err), err);
    assert_same_hashes(actual.items, expected.items, 200);
}

static void a_damaged_cursor_is_refused(void **state)
{
    (void)state;
    write_lines("cursor.jsonl", SOUND);
    AUTO(Flow) *flow = flow_open(SMALL, "data.train=@cursor.jsonl");
    AUTO_SAVED saved = flow_save(flow);
    Error err;
    json_set(json_at(json_get(saved.cursor, "sources"), 0), "file", json_new_integer(-1));
    assert_refused(flow_try(from(saved), &err, "data.train=@cursor.jsonl"), err, "no valid \"file\"");
    json_remove(saved.cursor, "sources");
    assert_refused(flow_try(from(saved), &err, "data.train=@cursor.jsonl"), err, "is for 0 sources");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unusable_corpora_are_refused),
        cmocka_unit_test(faults_anywhere_in_indexed_data_are_refused_at_once),
        cmocka_unit_test(a_fault_in_streamed_data_waits_until_its_round_is_needed),
        cmocka_unit_test(skipping_or_repairing_goes_on_as_if_it_had_been_so_from_the_start),
        cmocka_unit_test(a_skipped_record_is_counted_and_logged_once),
        cmocka_unit_test(skipping_an_indexed_record_equals_deleting_it),
        cmocka_unit_test(a_fault_in_streamed_validation_files_can_be_repaired),
        cmocka_unit_test(a_file_that_goes_away_or_changes_is_named_and_never_skipped),
        cmocka_unit_test(an_interrupted_wait_loses_nothing),
        cmocka_unit_test(a_damaged_cursor_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
