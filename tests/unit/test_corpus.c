/* Finding files, recognising them again, and reading their text for a vocabulary. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/words.h"
#include "data/sources/identity.h"
#include "data/vocabulary.h"
#include "support/streams.h"

#define FILES_ONLY ((Opening){.no_stream = true, .no_tokenizer = true})

/* "a.txt b.txt|c.txt": each source's files, below the scratch folder. A * marks a portion of the documents. */
static void assert_sources(const Flow *flow, Split split, const char *expected)
{
    AUTO_FREE Buffer text = {0};
    buffer_append(&text, "", 0);
    const Sources *sources = corpus_sources(flow->corpus, split);
    for (int64_t s = 0; s < sources->count; s++) {
        const Source *source = &sources->items[s];
        buffer_printf(&text, "%s%s", s ? "|" : "", source->whole || source->hold_out.kind != HOLD_OUT_NONE ? "*" : "");
        source = source->whole ? source->whole : source;
        for (int64_t i = 0; i < source->files.count; i++)
            buffer_printf(&text, "%s%s", i ? " " : "", source->files.items[i].path + strlen(scratch_path("%s", "")));
    }
    assert_string_equal(text.items, expected);
}

static void files_are_found_and_held_out(void **state)
{
    (void)state;
    static const char *const names[] = {
        "c4/README.md",
        "c4/.gitattributes",
        "c4/.cache/x.json",
        "c4/dataset_info.json",
        "c4/LICENSE-MIT.txt",
        "c4/readme.txt",
        "c4/en/c4-train.1.json",
        "c4/en/c4-train.0.json",
        "c4/en/c4-validation.0.json",
        "d/latest.txt",
        "d/invalid.TXT",
        "d/notice-board.txt",
        "d/Test_2.txt",
        "d/test/x.txt",
        "d/picture.png",
        "l/en/a.txt",
        "l/en/dev.txt",
        "l/he.txt",
        "raw/wiki_00",
        "odd,name:3",
        "[x].txt",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        scratch_text(names[i], "{\"text\": \"some\"}\n");
    assert_int_equal(symlink("..", scratch_path("c4/en/loop")), 0);

    static const char *const cases[][3] = {
        {"data.train=@c4", "c4/en/c4-train.0.json c4/en/c4-train.1.json", "c4/en/c4-validation.0.json"},
        {"data.train=@c4/en/*.json", "c4/en/c4-train.0.json c4/en/c4-train.1.json", "c4/en/c4-validation.0.json"},
        {"data.train=@c4/ data.valid=none", "c4/en/c4-train.0.json c4/en/c4-train.1.json", ""},
        {"data.train=@c4 data.valid=@c4", "c4/en/c4-train.0.json c4/en/c4-train.1.json", "c4/en/c4-validation.0.json"},
        {"data.train=@c4/**/*.0.json data.valid=none", "c4/en/c4-train.0.json", ""},
        {"data.train=@c4/*/c4-validation.* data.valid=none", "c4/en/c4-validation.0.json", ""},
        {"data.train=@d", "*d/invalid.TXT d/latest.txt d/notice-board.txt",
         "*d/invalid.TXT d/latest.txt d/notice-board.txt"},
        {"data.train=@d/* data.valid=@d/./latest.txt", "d/invalid.TXT d/notice-board.txt", "d/./latest.txt"},
        {"data.train=@d/Test_2.txt data.valid=@d/Test_2.txt", "d/Test_2.txt", "d/Test_2.txt"},
        {"data.train=@d/test data.valid=none", "d/test/x.txt", ""},
        {"data.train=@l/he.txt,@raw/wiki_* data.valid=none", "l/he.txt raw/wiki_00", ""},
        {"data.train=@l data.temperature=3", "l/en/a.txt|*l/he.txt", "l/en/dev.txt|*l/he.txt"},
        {"data.train=@l/he.txt:2,@l/en", "*l/he.txt|l/en/a.txt", "l/en/dev.txt|*l/he.txt"},
        {"data.train=@odd,name:3 data.valid=@[x].txt", "odd,name:3", "[x].txt"},
        {"data.train=[\"@odd,name:3:2\",\"@l/he.txt\"] data.valid=none", "odd,name:3|l/he.txt", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(Flow) *flow = flow_open(FILES_ONLY, "%s", cases[i][0]);
        assert_sources(flow, SPLIT_TRAIN, cases[i][1]);
        assert_sources(flow, SPLIT_VALID, cases[i][2]);
    }
}

static void bad_names_are_refused(void **state)
{
    (void)state;
    scratch_text("a.txt", "a\n");
    scratch_text("pictures/a.png", "");
    scratch_text("only/test.txt", "a\n");
    scratch_text("links/a.txt", "a\n");
    assert_int_equal(symlink("nowhere", scratch_path("links/b.txt")), 0);
    assert_int_equal(mkfifo(scratch_path("pipe"), 0600), 0);
    for (int i = 0; i <= MAX_SOURCES; i++)
        scratch_text(strstr(scratch_path("crowd/%d.txt", i), "crowd/"), "a\n");
    static const char *const cases[][2] = {
        {"data.train=@a.txt,@b.txt", "data.train: cannot open"},
        {"data.train=@a.txt data.valid=@b.txt", "data.valid: cannot open"},
        {"data.train=@*.csv", "no file matches"},
        {"data.train=@nowhere/*", "no file matches"},
        {"data.train=@pictures", "holds no text"},
        {"data.train=@only", "is held out"},
        {"data.train=@links", "links/b.txt"},
        {"data.train=@pipe", "pipe or device"},
        {"data.train=@a.txt:0", "must be a number above 0"},
        {"data.train=@a.txt:nan", "must be a number above 0"},
        {"data.train=[{\"path\":\"@a.txt\",\"weight\":\"heavy\"}]", "must be a number above 0"},
        {"data.train=[{\"path\":\"@a.txt\",\"wieght\":2}]", "not wieght"},
        {"data.train=[{\"weight\":2}]", "needs a path"},
        {"data.train=[[1]]", "is not a file"},
        {"data.train=@a.txt data.valid=1.5", "neither a file, a share below 1"},
        {"data.train=@a.txt data.valid=-3", "neither a file, a share below 1"},
        {"data.train=,", "no file, folder or glob is named"},
        {"data.train=@crowd data.temperature=2", "more than 256 sources"},
    };
    Error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(flow_try(FILES_ONLY, &err, "%s", cases[i][0]), err, cases[i][1]);
}

static void renamed_files_keep_their_order(void **state)
{
    (void)state;
    AUTO_STRINGS documents = random_documents(1, 90, 200, 'a');
    static const char *const names[][2] = {
        {"old/a.txt", "new/z.txt"}, {"old/b.txt", "new/m.txt"}, {"old/c.txt", "new/deep/a.txt"}};
    for (int i = 0; i < 3; i++)
        for (int place = 0; place < 2; place++)
            write_documents(names[i][place], &documents, 30 * i, 30 * i + 30, AS_LINE);
    AUTO(Flow) *flow = flow_open((Opening){0}, "data.train=@old");
    free(flow_hashes(flow, 5, 5).items);
    AUTO_SAVED saved = flow_save(flow);
    AUTO(Flow) *moved = flow_open((Opening){.from = saved}, "data.train=@new");
    AUTO_SAVED again = flow_save(moved);
    assert_true(json_same(again.identity, saved.identity));
    AUTO_FREE Hashes expected = flow_hashes(flow, 50, 5), actual = flow_hashes(moved, 50, 5);
    assert_same_hashes(actual.items, expected.items, 50);
    AUTO_FREE char *identity = json_line(saved.identity);
    assert_null(strstr(identity, "txt"));
}

static void changed_data_is_refused_with_both_values(void **state)
{
    (void)state;
    scratch_text("one.txt", "one\n");
    scratch_text("uno.txt", "uno\n");
    scratch_text("three.txt", "three\n");
    static const char *const cases[][4] = {
        {"data.train=@one.txt", "data.train=@three.txt", "data.train differs from the run's: it had a file of 4 bytes",
         "three.txt has 6 bytes"},
        {"data.train=@one.txt", "data.train=@uno.txt", "4 bytes with the hash", "uno.txt has 4 bytes with the hash"},
        {"data.train=@one.txt", "data.train=@one.txt,@uno.txt", "had 1 file of 4 bytes", "has 2 of 8 bytes"},
        {"data.train=@one.txt:2,@uno.txt", "data.train=@one.txt:3,@uno.txt", "data.train", "was 2 and is now 3"},
        {"data.train=@one.txt:2,@uno.txt", "data.train=@one.txt", "had 2 sources", "now has 1"},
        {"data.train=@one.txt", "data.train=@one.txt data.valid=none", "was \"auto\"",
         "with this data.valid it is \"none\""},
        {"data.train=@one.txt data.valid=@uno.txt", "data.train=@one.txt data.valid=@three.txt", "data.valid differs",
         "three.txt has 6 bytes"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(Flow) *flow = flow_open(FILES_ONLY, "%s", cases[i][0]);
        Opening opening = FILES_ONLY;
        AUTO_SAVED saved = flow_save(flow);
        opening.from = saved;
        Error err;
        assert_refused(flow_try(opening, &err, "%s", cases[i][1]), err, cases[i][2]);
        assert_contains(err.message, cases[i][3]);
    }
}

static void both_ends_of_a_streamed_file_are_known(void **state)
{
    (void)state;
    const char *path = scratch_text("huge.txt", "start");
    assert_int_equal(truncate(path, 20 * GIB), 0);
    AUTO(Flow) *flow = flow_open(FILES_ONLY, "data.train=@huge.txt");
    Opening opening = FILES_ONLY;
    AUTO_SAVED saved = flow_save(flow);
    opening.from = saved;
    FILE *file = fopen(path, "r+");
    assert_int_equal(fseeko(file, -1, SEEK_END), 0);
    assert_int_equal(fputc('!', file), '!');
    assert_int_equal(fclose(file), 0);
    Error err;
    assert_refused(flow_try(opening, &err, "data.train=@huge.txt"), err, "21474836480 bytes");
}

static void write_repeated(const char *name, char letter, int64_t line_length, int64_t bytes)
{
    AUTO_FREE char *text = NEW_ARRAY(char, bytes);
    memset(text, letter, bytes);
    for (int64_t i = line_length; i < bytes; i += line_length)
        text[i] = '\n';
    scratch_file(name, text, bytes);
}

static void sample_by_letter(const char *words, int64_t *bytes)
{
    AUTO(Flow) *flow = flow_open(FILES_ONLY, "%s data.valid=none", words);
    AUTO_STRINGS sample = {0};
    Error err;
    assert_ok(corpus_sample(flow->corpus, &sample, NULL, &err), err);
    for (int64_t i = 0; i < sample.count; i++)
        bytes[sample.items[i][0] - 'a'] += (int64_t)strlen(sample.items[i]);
}

static void the_sample_is_bounded_and_fair_and_has_every_file(void **state)
{
    (void)state;
    write_repeated("sample/a.txt", 'a', 1000, 20 * MIB);
    write_repeated("sample/b.txt", 'b', 500, 10 * MIB);
    write_repeated("sample/c.txt", 'c', 1000, 2 * MIB);
    int64_t by_source[26] = {0}, by_size[26] = {0};
    sample_by_letter("data.train=@sample data.temperature=1", by_source);
    assert_in_range(by_source[0], 7 * MIB - 256 * KIB, 7 * MIB + 256 * KIB); /* of about four deviations */
    assert_in_range(by_source[1], 7 * MIB - 256 * KIB, 7 * MIB + 256 * KIB);
    assert_int_equal(by_source[2], 2 * MIB - 2 * MIB / 1000);

    for (int letter = 'd'; letter <= 'z'; letter++)
        write_repeated(strstr(scratch_path("sample/%c.txt", letter), "sample/"), (char)letter, 100, 10);
    sample_by_letter("data.train=@sample", by_size);
    assert_in_range(by_size[0], 10 * MIB - 300 * KIB, 10 * MIB + 300 * KIB);
    assert_in_range(by_size[2], MIB - 100 * KIB, MIB + 100 * KIB);
    for (int letter = 3; letter < 26; letter++)
        assert_int_equal(by_size[letter], 10);
}

static bool collect(void *context, const char *text, int64_t length, Error *err)
{
    (void)err;
    buffer_append(context, text, length);
    return true;
}

static void a_vocabulary_is_trained_without_held_out_text_and_trimmed_with_it(void **state)
{
    (void)state;
    AUTO_STRINGS documents = random_documents(1, 120, 100, 'a');
    write_documents("visit.jsonl", &documents, 0, 120, AS_JSON);
    AUTO(Flow) *flow = flow_open((Opening){.split = SPLIT_VALID}, "data.train=@visit.jsonl");
    AUTO(Documents) *reader = flow_documents(flow, SPLIT_VALID, 0);
    AUTO_STRINGS sample = {0}, held_out = epoch_of(reader);
    AUTO_FREE Buffer visited = {0}, all = {0};
    Error err;
    assert_ok(corpus_visit(flow->corpus, collect, &visited, NULL, &err), err);
    assert_ok(corpus_sample(flow->corpus, &sample, NULL, &err), err);
    for (int i = 0; i < 120; i++)
        buffer_printf(&all, "%s", documents.items[i]);
    assert_string_equal(visited.items, all.items);
    assert_int_equal(sample.count, 108);
    for (int64_t i = 0; i < sample.count; i++)
        for (int64_t j = 0; j < held_out.count; j++)
            assert_int_not_equal(strtol(sample.items[i], NULL, 10), strtol(held_out.items[j], NULL, 10));

    scratch_text("broken.jsonl", "{\"text\": \"a\"}\n{\n");
    AUTO(Flow) *broken = flow_open(FILES_ONLY, "data.train=@broken.jsonl");
    assert_refused(corpus_sample(broken->corpus, &sample, NULL, &err), err, "broken.jsonl, line 2");
}

/* A source as format version 1 stored it. The names end with NULL. */
static Json *version_1_source(const char *const *names)
{
    Json *source = json_new_object(), *marks = json_set(source, "files", json_new_array());
    json_set(source, "holds_out", json_new_bool(true));
    for (; *names; names++) {
        DataFile file = {.path = (char *)scratch_path("%s", *names)};
        json_push(marks, json_new_string(identity_streamed_mark(&file, 1).text));
    }
    return source;
}

static Saved version_1_run(const char *const *names)
{
    Saved saved = {json_new_object(), json_new_object()};
    json_push(json_set(saved.identity, "train", json_new_array()), version_1_source(names));
    json_set(saved.identity, "valid", json_new_array());
    return saved;
}

static void write_text(const char *name, const char *text)
{
    scratch_file(name, text, (int64_t)strlen(text));
}

static void version_1_takes_a_repaired_file_of_a_folder(void **state)
{
    (void)state;
    write_text("mended/a.jsonl", "{\"text\": \"one\"}\n");
    write_text("mended/b.jsonl", "{\"text\": \"two, three, four\"\n");
    write_text("mended/test.jsonl", "{\"text\": \"five\"}\n");
    AUTO_SAVED saved = version_1_run((const char *[]){"mended/a.jsonl", "mended/b.jsonl", NULL});
    Json *stop = json_set(saved.cursor, "stopped_at", json_new_object());
    json_set(stop, "split", json_new_string("train"));
    json_set(stop, "source", json_new_integer(0));
    json_set(stop, "file", json_new_integer(1));
    Opening opening = {.no_stream = true, .no_tokenizer = true, .from = saved};
    write_text("mended/b.jsonl", "{\"text\": \"two, three, four\"}\n");
    AUTO(Flow) *flow = flow_open(opening, "data.train=@mended");
    assert_sources(flow, SPLIT_TRAIN, "*mended/a.jsonl mended/b.jsonl");

    assert_int_equal(unlink(scratch_path("mended/b.jsonl")), 0);
    Error err;
    assert_refused(flow_try(opening, &err, "data.train=@mended"), err, "it had 2 files");
}

static void version_1_has_a_file_only_through_the_entry_that_named_it(void **state)
{
    (void)state;
    write_text("both/a.txt", "one\n");
    write_text("both/test.txt", "two\n");
    AUTO_SAVED saved = version_1_run((const char *[]){"both/a.txt", "both/test.txt", NULL});
    Opening opening = {.no_stream = true, .no_tokenizer = true, .from = saved};
    AUTO(Flow) *listed = flow_open(opening, "data.train=@both,@both/test.txt");
    assert_sources(listed, SPLIT_TRAIN, "*both/a.txt both/test.txt");

    Json *train = json_set(saved.identity, "train", json_new_array());
    json_push(train, version_1_source((const char *[]){"both/a.txt", NULL}));
    json_push(train, version_1_source((const char *[]){"both/test.txt", NULL}));
    AUTO(Flow) *mixed = flow_open(opening, "data.train=@both:1,@both/test.txt:1");
    assert_sources(mixed, SPLIT_TRAIN, "*both/a.txt|*both/test.txt");
}

static void version_1_finds_the_columns_of_each_file(void **state)
{
    (void)state;
    write_text("columns/a.csv", "source,target\none,two\n");
    write_text("columns/b.csv", "question,answer\nthree,four\n");
    AUTO_SAVED saved = version_1_run((const char *[]){"columns/a.csv", "columns/b.csv", NULL});
    Opening opening = {.from = {.identity = saved.identity}};
    AUTO(Flow) *flow = flow_open(opening, "task=ft data.train=@columns");
    assert_int_equal(source_amount(corpus_sources(flow->corpus, SPLIT_TRAIN)->items).documents, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_are_found_and_held_out),
        cmocka_unit_test(bad_names_are_refused),
        cmocka_unit_test(renamed_files_keep_their_order),
        cmocka_unit_test(changed_data_is_refused_with_both_values),
        cmocka_unit_test(both_ends_of_a_streamed_file_are_known),
        cmocka_unit_test(the_sample_is_bounded_and_fair_and_has_every_file),
        cmocka_unit_test(a_vocabulary_is_trained_without_held_out_text_and_trimmed_with_it),
        cmocka_unit_test(version_1_takes_a_repaired_file_of_a_folder),
        cmocka_unit_test(version_1_has_a_file_only_through_the_entry_that_named_it),
        cmocka_unit_test(version_1_finds_the_columns_of_each_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
