/* The index and what is drawn from it: each record once an epoch, well mixed, and apart from what is held out. */
#include <fcntl.h>
#include <glob.h>
#include <math.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/random.h"
#include "base/words.h"
#include "data/pipeline/index.h"
#include "data/pipeline/shuffle.h"
#include "support/streams.h"

#define STREAMED "data.index_gb=0.00004 "
#define TRAINING ((Opening){.threads = 1})
#define VALIDATION ((Opening){.split = SPLIT_VALID, .threads = 1})

static void a_permutation_is_one_and_is_unbiased(void **state)
{
    (void)state;
    for (int64_t count = 1; count < 70000; count += 1 + count / 3) {
        Permutation order = permutation_new(count, count);
        AUTO_FREE bool *seen = NEW_ARRAY(bool, count);
        for (int64_t i = 0; i < count; i++) {
            int64_t item = permutation_at(&order, i);
            assert_in_range(item, 0, count - 1);
            assert_false(seen[item]);
            seen[item] = true;
        }
    }
    enum { COUNT = 5, KEYS = 20000 };
    int starts[COUNT][COUNT] = {0};
    for (uint64_t key = 0; key < KEYS; key++) {
        Permutation order = permutation_new(COUNT, key);
        starts[permutation_at(&order, 0)][permutation_at(&order, 1)]++;
    }
    for (int i = 0; i < COUNT * COUNT; i++) /* 1,000 each, within four deviations */
        if (i / COUNT != i % COUNT)
            assert_in_range(starts[i / COUNT][i % COUNT], 875, 1125);
}

static Strings read_split(const Flow *flow, Split split)
{
    if (corpus_sources(flow->corpus, split)->count == 0)
        return (Strings){0};
    AUTO(Documents) *documents = flow_documents(flow, split, 0);
    return epoch_of(documents);
}

/* Spreads the documents unevenly over `files` files of one folder, in formats that `random` draws. */
static void write_folder(const char *folder, const Strings *documents, int64_t files, bool pairs, Random *random)
{
    static const char *const formats[][3] = {
        {"txt", AS_LINE, NULL},
        {"txt.gz", "%s\r\n", NULL},
        {"jsonl", AS_JSON, "{\"source\": \"%s\", \"target\": \"x\"}\n"},
        {"jsonl.gz", AS_JSON, "{\"source\": \"%s\", \"target\": \"x\"}\n"},
    };
    for (int64_t file = 0, from = 0; file < files; file++) {
        int64_t left = documents->count - from;
        int64_t to = file == files - 1
                         ? documents->count
                         : from + (int64_t)random_below(random, min64(2 * left / (files - file), left) + 1);
        const char *const *format = formats[pairs ? 2 + random_below(random, 2) : random_below(random, 4)];
        AUTO_FREE char *name = string_format("%s/%03" PRId64 ".%s", folder, file, format[0]);
        write_documents(name, documents, from, to, format[1 + pairs]);
        from = to;
    }
}

static void each_record_comes_once_an_epoch_or_is_held_out(void **state)
{
    (void)state;
    static const char *const held_out[] = {"", "data.valid=none", "data.valid=0.03", "data.valid=7"};
    for (uint64_t seed = 0; seed < 32; seed++) {
        Random random = {.key = seed};
        bool pairs = seed & 1, streamed = seed & 2;
        int64_t count = 200 + (int64_t)random_below(&random, 2500);
        int64_t files = seed & 4 ? 1 + (int64_t)random_below(&random, 3) : 20 + (int64_t)random_below(&random, 80);
        AUTO_STRINGS documents = random_documents(seed, count, 160, 'a');
        AUTO_FREE char *folder = string_format("once-%" PRIu64, seed);
        write_folder(folder, &documents, files, pairs, &random);
        AUTO(Flow) *flow = flow_open(TRAINING, "%s%s data.train=@%s %s seed=%" PRIu64, streamed ? STREAMED : "",
                                     pairs ? "task=ft" : "data.input_length=32", folder, held_out[seed / 8], seed);
        AUTO(Documents) *reader = flow_documents(flow, SPLIT_TRAIN, 0);
        AUTO_STRINGS apart = read_split(flow, SPLIT_VALID), earlier = {0};
        assert_int_equal(apart.count == 0, seed / 8 == 1);
        assert_true(seed / 8 != 3 || apart.count == 7);

        for (int epoch = 0; epoch < 2; epoch++) {
            AUTO_STRINGS read = epoch_of(reader);
            AUTO_FREE int *times = NEW_ARRAY(int, count + 1);
            for (int64_t i = 0; i < read.count + apart.count; i++) {
                const char *text = i < read.count ? read.items[i] : apart.items[i - read.count];
                int64_t number = strtoll(text, NULL, 10);
                assert_true(starts_with(text, documents.items[number - 1]));
                assert_int_equal(strlen(text), strlen(documents.items[number - 1]) + !pairs);
                times[number]++;
            }
            for (int64_t number = 1; number <= count; number++)
                if (times[number] != 1)
                    test_abandon("seed %" PRIu64 ": record %" PRId64 " came %d times", seed, number, times[number]);
            int64_t in_place = 0;
            for (int64_t i = 0; i < earlier.count; i++)
                in_place += equal(earlier.items[i], read.items[i]);
            assert_true(in_place < count / 2);
            strings_free(&earlier);
            earlier = read;
            read = (Strings){0};
        }
    }
}

/* Under task=lm a file is one document, of any length, which a streamed source reads in slices. */
static void every_byte_of_a_long_document_comes_once(void **state)
{
    (void)state;
    AUTO_STRINGS lines = random_documents(1, 30000, 100, 'a');
    static const char *const names[] = {"book.txt", "book.txt.gz"}, *const sizes[] = {"", "data.index_gb=0.0004 "};
    int64_t expected[128] = {['|'] = 1, ['\n'] = 2 * lines.count};
    for (int64_t i = 0; i < lines.count; i++)
        for (const char *letter = lines.items[i]; *letter; letter++)
            expected[(int)*letter]++;
    int64_t total = 0;
    for (int letter = 0; letter < 128; letter++)
        total += expected[letter];
    for (int i = 0; i < 4; i++) {
        write_documents(names[i % 2], &lines, 0, lines.count, i % 2 ? "%s\r\n\r\n" : "%s\n\n");
        AUTO(Flow) *flow =
            flow_open(TRAINING, "task=lm data.input_length=32 %sdata.train=@%s", sizes[i / 2], names[i % 2]);
        int64_t found[128] = {0}, held_out = 0;
        for (Split split = SPLIT_TRAIN; split <= SPLIT_VALID; split++) {
            AUTO_STRINGS pieces = read_split(flow, split);
            for (int64_t p = 0; p < pieces.count; p++) {
                assert_true(strlen(pieces.items[p]) <= 3 * KIB + 1);
                held_out += split == SPLIT_VALID ? (int64_t)strlen(pieces.items[p]) : 0;
                for (const char *letter = pieces.items[p]; *letter; letter++)
                    found[(int)*letter]++;
            }
        }
        assert_memory_equal(found, expected, sizeof found);
        int64_t percent = llround(100.0 * (double)held_out / (double)total);
        assert_in_range(percent, i < 2 ? 9 : 4, 11); /* a tenth, but no more than half of a streamed source's sample */
    }
}

/* The sample of many files is sliced elsewhere than their rounds are. */
static void no_line_of_a_streamed_document_is_on_both_sides(void **state)
{
    (void)state;
    enum { FILES = 70, EACH = 600, LINES = FILES * EACH };
    AUTO_STRINGS lines = random_documents(1, LINES, 100, 'a');
    static const char *const formats[] = {"txt", "txt.gz"};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        for (int64_t file = 0; file < FILES; file++) {
            AUTO_FREE char *name = string_format("books-%zu/%03" PRId64 ".%s", i, file, formats[i]);
            write_documents(name, &lines, file * EACH, (file + 1) * EACH, AS_LINE);
        }
        AUTO(Flow) *flow =
            flow_open(TRAINING, "task=lm data.input_length=32 data.index_gb=0.001 data.train=@books-%zu", i);
        AUTO_FREE int *times = NEW_ARRAY(int, LINES + 1);
        for (Split split = SPLIT_TRAIN; split <= SPLIT_VALID; split++) {
            AUTO_STRINGS pieces = read_split(flow, split);
            assert_true(pieces.count > 10);
            for (int64_t p = 0; p < pieces.count; p++)
                for (char *at = pieces.items[p]; (at = strpbrk(at, "0123456789"));)
                    times[strtol(at, &at, 10)]++;
        }
        int64_t wrong = 0;
        for (int64_t number = 1; number <= LINES; number++)
            wrong += times[number] != 1;
        assert_int_equal(wrong, 0);
    }
}

/* The largest distance from a half, over consecutive stretches of examples, of the share that has `letter`. */
static double worst_imbalance(Flow *flow, int64_t stretches, int64_t examples, char letter)
{
    double worst = 0;
    AUTO_BATCH batch = {0};
    Error err;
    for (int64_t s = 0; s < stretches; s++) {
        assert_ok(stream_next(flow->stream, examples, &batch, &err), err);
        int64_t with_letter = 0;
        for (int64_t e = 0; e < batch.examples; e++) {
            const int32_t *offsets = batch.source_offsets.items + e;
            bool has = false;
            for (int32_t t = offsets[0]; t < offsets[1]; t++)
                has |= batch.source.items[t] - TEST_BYTE_OFFSET >= letter &&
                       batch.source.items[t] - TEST_BYTE_OFFSET < letter + 8;
            with_letter += has;
        }
        worst = fmax(worst, fabs((double)with_letter / (double)batch.examples - 0.5));
    }
    return worst;
}

static void sorted_data_is_well_mixed_on_both_sides_of_the_limit(void **state)
{
    (void)state;
    enum { EACH = 8000 };
    AUTO_STRINGS sorted = random_documents(1, EACH, 200, 'a'), second = random_documents(2, EACH, 200, 'k');
    for (int64_t i = 0; i < EACH; i++)
        ARRAY_PUSH(&sorted, TAKE(second.items[i]));
    const char *pair = "{\"source\": \"%s\", \"target\": \"x\"}\n";
    write_documents("sorted.jsonl", &sorted, 0, 2 * EACH, pair);
    write_documents("sorted.jsonl.gz", &sorted, 0, 2 * EACH, pair);
    write_documents("languages/a.txt.gz", &sorted, 0, EACH, AS_LINE);
    write_documents("languages/k.txt", &sorted, EACH, 2 * EACH, AS_LINE);
    static const char *const cases[] = {"task=ft data.train=@sorted.jsonl", "task=ft data.train=@sorted.jsonl.gz",
                                        "data.input_length=32 data.train=@languages"};
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        AUTO(Flow) *flow = flow_open(TRAINING, "%s%s", i % 2 ? "data.index_gb=0.0006 " : "", cases[i / 2]);
        assert_int_equal(corpus_sources(flow->corpus, SPLIT_TRAIN)->items[0].streamed, i % 2);
        /* A stretch of text is one pass over some 30 blocks, and a stretch of pairs is 1,000 draws. */
        bool pairs = i < 4;
        assert_true(worst_imbalance(flow, pairs ? 14 : 10, pairs ? 1000 : 4000, 'a') < (pairs ? 0.07 : 0.25));
        AUTO_STRINGS held_out = read_split(flow, SPLIT_VALID);
        int64_t first = 0;
        for (int64_t h = 0; h < held_out.count; h++)
            first += held_out.items[h][strspn(held_out.items[h], "0123456789")] == 'a';
        assert_in_range(100 * first / held_out.count, 42, 58);
    }
}

static void write_pairs(const char *name, int64_t count, int64_t distinct, bool backwards)
{
    AUTO_FREE Buffer text = {0};
    buffer_printf(&text, "source,target\n");
    for (int64_t i = 0; i < count; i++)
        buffer_printf(&text, "%" PRId64 ",x\n", (backwards ? count - 1 - i : i) % distinct);
    scratch_file(name, text.items, text.count);
}

static void as_much_is_held_out_as_is_asked_for(void **state)
{
    (void)state;
    static const struct {
        int64_t rows;
        const char *words;
        int64_t held_out;
    } cases[] = {{9, "", 0},
                 {10, "", 1},
                 {153, "", 15},
                 {10000, "", 1000},
                 {30000, "", 1000},
                 {30000, "data.valid=0.1", 3000},
                 {153, "data.valid=20%", 31},
                 {153, "data.valid=40", 40},
                 {5, "data.valid=0.01", 1},
                 {153, "data.valid=152", 152}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_pairs("rows.csv", cases[i].rows, cases[i].rows, false);
        AUTO(Flow) *flow = flow_open(TRAINING, "task=ft data.train=@rows.csv %s", cases[i].words);
        AUTO_STRINGS held_out = read_split(flow, SPLIT_VALID);
        assert_int_equal(held_out.count, cases[i].held_out);
        int64_t counted = 0;
        Error err;
        assert_ok(stream_count_examples(flow->stream, &counted, &err), err);
        assert_int_equal(counted, cases[i].rows - cases[i].held_out);
    }
    Error err;
    assert_refused(flow_try(TRAINING, &err, "task=ft data.train=@rows.csv data.valid=153"), err, "leaves none");
    write_pairs("rows.csv", 30, 1, false);
    assert_refused(flow_try(TRAINING, &err, "task=ft data.train=@rows.csv data.valid=0.1"), err, "too repetitive");
}

static void copies_stay_on_one_side_and_the_order_of_rows_is_no_matter(void **state)
{
    (void)state;
    write_pairs("forwards.csv", 1000, 200, false);
    write_pairs("backwards.csv", 1000, 200, true);
    write_pairs("other.csv", 400, 400, false);
    AUTO(Flow) *forwards = flow_open(TRAINING, "task=ft data.train=@forwards.csv");
    AUTO(Flow) *backwards = flow_open(TRAINING, "task=ft data.train=@backwards.csv seed=1");
    AUTO_STRINGS held_out = read_split(forwards, SPLIT_VALID), same = read_split(backwards, SPLIT_VALID);
    AUTO_STRINGS trained = read_split(forwards, SPLIT_TRAIN);
    assert_int_equal(held_out.count, 20);
    assert_int_equal(trained.count, 900);
    DataCounts counts;
    assert_true(corpus_count(forwards->corpus, &counts));
    assert_int_equal(counts.copies.documents, 80);

    /* Nor does another source of a mixture train on them. */
    AUTO(Flow) *mixed = flow_open(TRAINING, "task=ft data.train=@other.csv:1,@forwards.csv:1");
    AUTO_STRINGS other = read_split(mixed, SPLIT_TRAIN);
    assert_int_equal(same.count, held_out.count);
    for (int64_t h = 0; h < held_out.count && h < same.count; h++) {
        assert_string_equal(held_out.items[h], same.items[h]);
        for (int64_t t = 0; t < trained.count + other.count; t++)
            assert_string_not_equal(t < trained.count ? trained.items[t] : other.items[t - trained.count],
                                    held_out.items[h]);
    }

    write_pairs("same.csv", 50, 1, false);
    AUTO(Flow) *all_copies = flow_open(TRAINING, "task=ft data.train=@same.csv");
    AUTO_STRINGS all = read_split(all_copies, SPLIT_TRAIN);
    assert_int_equal(all.count, 50);
}

static void an_overlap_with_the_training_data_is_counted(void **state)
{
    (void)state;
    write_pairs("first.csv", 100, 100, false);
    write_pairs("more.csv", 130, 130, true);
    write_pairs("large.csv", 9000, 9000, false);
    static const struct {
        const char *words;
        StreamOverlap overlap;
    } cases[] = {{"data.train=@first.csv", {10, 0}},
                 {"data.train=@first.csv data.valid=@first.csv", {100, 100}},
                 {"data.train=@first.csv data.valid=@more.csv", {130, 100}},
                 {"data.valid=@more.csv", {0, 0}},
                 {STREAMED "data.train=@large.csv data.valid=@first.csv", {0, 0}},
                 {STREAMED "data.train=@large.csv,@first.csv data.valid=@first.csv", {100, 100}}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(Flow) *flow = flow_open(VALIDATION, "task=ft %s", cases[i].words);
        assert_int_equal(stream_overlap(flow->stream).total, cases[i].overlap.total);
        assert_int_equal(stream_overlap(flow->stream).trained_on, cases[i].overlap.trained_on);
    }
}

static void a_cap_keeps_one_sample_from_all_over(void **state)
{
    (void)state;
    write_pairs("capped.csv", 20000, 20000, false);
    static const char *const sizes[] = {"", STREAMED};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        AUTO(Flow) *flow =
            flow_open(TRAINING, "task=ft %sdata.train=[{\"path\":\"@capped.csv\",\"cap\":4000}]", sizes[i]);
        AUTO(Documents) *reader = flow_documents(flow, SPLIT_TRAIN, 0);
        AUTO_STRINGS first = epoch_of(reader), second = epoch_of(reader);
        assert_int_equal(first.count, 4000);
        int64_t early = 0;
        for (int64_t p = 0; p < first.count; p++) {
            assert_string_equal(first.items[p], second.items[p]);
            early += strtol(first.items[p], NULL, 10) < 10000;
        }
        assert_in_range(early, 1800, 2200);
    }
}

static char *cached_index(void)
{
    glob_t found;
    assert_int_equal(glob(scratch_path(".cache/pawl/" INDEX_CACHE_AREA "/*/index"), 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    char *path = string_copy(found.gl_pathv[0]);
    globfree(&found);
    return path;
}

static void overwrite(const char *path, int64_t offset, int64_t count)
{
    AUTO_FREE char *bytes = NEW_ARRAY(char, count);
    memset(bytes, '#', count);
    AUTO_CLOSE int file = open(path, O_WRONLY);
    assert_int_equal(pwrite(file, bytes, count, offset), count);
}

static void the_cache_can_be_deleted_or_damaged(void **state)
{
    (void)state;
    remove_tree(scratch_path(".cache"));
    AUTO_STRINGS documents = random_documents(1, 1000, 36000, 'a');
    write_documents("large.txt", &documents, 0, documents.count, "%s\\n\n");
    write_documents("large.jsonl", &documents, 0, documents.count, "{\"text\": \"%s\\\\n\"}\n");
    AUTO(Flow) *plain = flow_open(TRAINING, "data.train=@large.txt");
    AUTO_FREE Hashes expected = flow_hashes(plain, 50, 50);
    AUTO_FREE char *small = cached_index();
    assert_in_range(path_size(small), 1, MIB / 2); /* plain text is read where it is */

    Error err;
    for (int start = 0; start < 5; start++) {
        if (start % 4 == 0)
            remove_tree(scratch_path(".cache"));
        AUTO_FREE char *path = start % 4 ? cached_index() : NULL;
        if (start == 2)
            overwrite(path, path_size(path) - 100, 1);
        if (start == 3) {
            overwrite(path, 0, path_size(path) / 2);
            assert_null(flow_try(TRAINING, &err, "data.train=@large.jsonl"));
            assert_contains(err.message, "was damaged");
        }
        AUTO(Flow) *flow = flow_open(TRAINING, "data.train=@large.jsonl");
        assert_int_equal(text_contains(flow->said.text, "indexing"), start != 1);
        AUTO_FREE Hashes actual = flow_hashes(flow, 50, 50);
        assert_same_hashes(actual.items, expected.items, 50);
    }
    remove_tree(scratch_path(".cache"));
}

static void an_edit_anywhere_is_noticed_and_a_touch_is_not(void **state)
{
    (void)state;
    AUTO_STRINGS documents = random_documents(1, 2000, 4000, 'a');
    const char *path = write_documents("edited.txt", &documents, 0, documents.count, AS_LINE);
    AUTO(Flow) *flow = flow_open(TRAINING, "data.train=@edited.txt");
    AUTO_SAVED saved = flow_save(flow);
    Opening resuming = {.from = saved};
    struct stat before;
    assert_int_equal(stat(path, &before), 0);
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){{.tv_sec = 1}, {.tv_sec = 1}}, 0), 0);
    free(flow_hashes(flow, 1, 1).items);
    flow_close(flow_open(resuming, "data.train=@edited.txt"));

    overwrite(path, before.st_size / 2, 1);
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){{.tv_sec = 2}, {.tv_sec = 2}}, 0), 0);
    Error err;
    AUTO_FREE Hashes none = {0};
    assert_refused(flow_try_hashes(flow, 1, 1, &none, &err), err, "edited.txt has changed");
    assert_refused(flow_try(resuming, &err, "data.train=@edited.txt"), err, "edited.txt has");
}

static void a_new_run_reads_a_streamed_file_as_it_is_now(void **state)
{
    (void)state;
    AUTO_STRINGS documents = random_documents(1, 1000, 36000, 'a');
    const char *path = write_documents("mended.jsonl", &documents, 0, documents.count, AS_JSON);
    for (int edits = 0; edits < 2; edits++) {
        AUTO(Flow) *flow = flow_open(TRAINING, "data.index_gb=0 data.valid=none data.train=@mended.jsonl");
        AUTO_STRINGS pieces = read_split(flow, SPLIT_TRAIN);
        int found = 0;
        for (int64_t p = 0; p < pieces.count; p++)
            found += strchr(pieces.items[p], '#') != NULL;
        assert_int_equal(found, edits);
        overwrite(path, path_size(path) / 2, 1);
    }
    remove_tree(scratch_path(".cache"));
}

static void a_round_of_many_compressed_files_keeps_few_open(void **state)
{
    (void)state;
    AUTO_STRINGS documents = random_documents(1, 10, 100, 'a');
    for (int file = 0; file < 400; file++) {
        AUTO_FREE char *name = string_format("many/%03d.jsonl.gz", file);
        write_documents(name, &documents, 0, documents.count, AS_JSON);
    }
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){160, usual.rlim_max}), 0);
    Error err;
    AUTO(Flow) *flow =
        flow_try(TRAINING, &err, "data.input_length=32 data.index_gb=0.0002 data.valid=none data.train=@many");
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_ok(flow, err);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_permutation_is_one_and_is_unbiased),
        cmocka_unit_test(each_record_comes_once_an_epoch_or_is_held_out),
        cmocka_unit_test(every_byte_of_a_long_document_comes_once),
        cmocka_unit_test(no_line_of_a_streamed_document_is_on_both_sides),
        cmocka_unit_test(sorted_data_is_well_mixed_on_both_sides_of_the_limit),
        cmocka_unit_test(as_much_is_held_out_as_is_asked_for),
        cmocka_unit_test(copies_stay_on_one_side_and_the_order_of_rows_is_no_matter),
        cmocka_unit_test(an_overlap_with_the_training_data_is_counted),
        cmocka_unit_test(a_cap_keeps_one_sample_from_all_over),
        cmocka_unit_test(the_cache_can_be_deleted_or_damaged),
        cmocka_unit_test(an_edit_anywhere_is_noticed_and_a_touch_is_not),
        cmocka_unit_test(a_new_run_reads_a_streamed_file_as_it_is_now),
        cmocka_unit_test(a_round_of_many_compressed_files_keeps_few_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
