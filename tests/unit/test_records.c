/* The readers' rules, limits and messages. tests/python/test_records.py reads what other programs wrote. */
#include <fcntl.h>
#include <unistd.h>
#include <utf8proc.h>
#include <zlib.h>

#include "base/files.h"
#include "base/random.h"
#include "base/words.h"
#include "formats/records/reader.h"
#include "support/record_checks.h"
#include "support/test.h"

static const RecordOptions usual = {0};

/* "LINE:TEXT|" for each record, and "bad(MESSAGE)|" or "broken(MESSAGE)" for each fault, from just after the path. */
static char *story_of(const char *path, const RecordOptions *options)
{
    Error err;
    Buffer story = {0};
    buffer_append(&story, "", 0);
    AUTO(RecordReader) *reader = records_open(path, options, &err);
    RecordStatus status = RECORD_BROKEN;
    Record record;
    while (reader && (status = records_next(reader, &record, &err)) != RECORD_END && status != RECORD_BROKEN) {
        AUTO_FREE char *fields = json_line(record.fields);
        if (status == RECORD_BAD)
            buffer_printf(&story, "bad(%.32s)|", err.message + strlen(path));
        else
            buffer_printf(&story, "%" PRId64 ":%s|", record.line, record.text ? record.text : fields);
    }
    if (status == RECORD_BROKEN)
        buffer_printf(&story, "broken(%s)", err.message + strlen(path));
    return story.items;
}

static void repeat(Buffer *buffer, const char *text, int64_t times)
{
    for (int64_t i = 0, length = strlen(text); i < times; i++)
        buffer_append(buffer, text, length);
}

static void small_files(void **state)
{
    (void)state;
    static const struct {
        const char *name, *contents, *story;
        RecordOptions options;
    } cases[] = {
        {"a.txt", "", "", {0}},
        {"a.txt", "\n\n a \nb\n \n\n", "3: a |4:b|", {0}},
        {"a.txt", "a\nb\n \t\n\nc", "1:a\nb|5:c|", {0}},
        {"a.txt", "a\nb\n\nc", "1:a|2:b|4:c|", {.documents = DOCUMENTS_LINES}},
        {"a.txt", "a\r\r\nb\rc\n", "1:a\nb\rc|", {.documents = DOCUMENTS_PARAGRAPHS}},
        {"a.txt", "a\n\xe9\n\nb\n", "bad(, line 2: the text is not UTF-8 )|4:b|", {0}},
        {"a.txt", "{\"text\": \"a\"}\n", "1:{\"text\": \"a\"}|", {0}},
        {"a.txt", "a\n", "1:{\"text\": \"a\"}|", {.whole_rows = true}},
        {"a.txt", "\xef\xbb\xbf\n a\r\n\r\nb\rc\n", "1:\n a\n\nb\nc\n|", {.documents = DOCUMENTS_FILES}},
        {"a.txt", " \n\xe9\n\n", "bad(, line 2: the text is not UTF-8 )|", {.documents = DOCUMENTS_FILES}},
        {"a.txt", "a\n\xe9\nb", "1:a\n|bad(, line 2: the text is not UTF-8 )|3:b|", {.documents = DOCUMENTS_FILES}},
        {"a.txt", "caf\xe9 \x80\n", "1:caf\xc3\xa9 \xe2\x82\xac|", {.encoding = "WINDOWS-1252"}},
        {"a.txt",
         "caf\xc3\xa9 \xc3\xa0 \xe9\n",
         "broken( holds UTF-8 text, so it is not in LATIN1; " ENCODING_IS_GLOBAL ")",
         {.encoding = "LATIN1"}},
        {"a.csv",
         "\xef\xbb\xbftext\na\n",
         "broken( starts with UTF-8's byte order mark, so it is not in CP932; " ENCODING_IS_GLOBAL ")",
         {.encoding = "CP932"}},
        {"a.jsonl",
         "\"a\"\n",
         "broken( has no byte order mark and no NUL byte, so it is not in UTF-16; " ENCODING_IS_GLOBAL ")",
         {.encoding = "UTF-16"}},
        {"a.txt", "plain\n", "1:plain|", {.encoding = "ISO-8859-16"}},
        {"a.txt",
         "\x93"
         "CAF\xc9\x94\n",
         "1:“CAFÉ”|",
         {.encoding = "WINDOWS-1252"}},
        {"a.js", "{\"text\": \"a\"}\n", "1:{\"text\": \"a\"}|", {0}},
        {"a.tsv", "a\tb\nc\td\n", "1:b|2:d|", {.no_header = true, .text_column = "2"}},
        {"a", "[1] a note\n", "1:[1] a note|", {0}},
        {"a.jsonl",
         "{\"text\": \"a\"\n{}\n{\"text\": null}\n{\"text\": \"b\\r\\nc\\r\"}",
         "bad(, line 1: broken JSON (unexpecte)|4:b\nc|",
         {0}},
        {"a.jsonl",
         "{\"text\": 1}\n7\n{\"Text\": \"a\", \"text\": \"b\"}\n",
         "bad(, line 1: \"text\" is a number, no)|bad(, line 2: the record is a number)|3:b|",
         {0}},
        {"a.jsonl", "{\"labels\": [1]}\n\n{}\n", "1:{\"labels\": [1]}|", {.whole_rows = true}},
        {"a.json", "[]", "", {0}},
        {"a.json", "[{\"text\":\n a},\n\"b\\\\\"]", "bad(, line 2: broken JSON (unexpecte)|3:b\\|", {0}},
        {"a.json",
         "[\"a\",\n\"b\"",
         "1:a|2:b|broken(, line 2: broken JSON (the file is cut short, or a quote or bracket is open))",
         {0}},
        {"a.json", "[\"a\"\n\"b\"]", "broken(, line 2: broken JSON (expected ',' or ']'))", {0}},
        {"a.json", "[\"a\"]\n[\"b\"]", "1:a|broken(, line 1: broken JSON (more follows the end of the array))", {0}},
        {"a.json",
         "[{\"text\": \"a},\n{\"text\": \"b},\n{\"text\": \"c\"}]",
         "broken(, line 2: broken JSON (object value separator ',' expected); the records after it cannot be told "
         "apart)",
         {0}},
        {"a.json",
         "[{\"text\": \"a\",\n{\"text\": \"b\"}]",
         "broken(, line 2: broken JSON (quoted object property name expected); the records after it cannot be told "
         "apart)",
         {0}},
        {"a.json", "[{\"text\": \"{\xe9\"}, \"b\"]", "bad(, line 1: the text is not UTF-8 )|1:b|", {0}},
        {"a.json", "{ \"text\": \"a\",\n  \"id\": 1 }\n{ \"text\":\n \"b\" }", "1:a|3:b|", {0}},
        {"a.jsonl", "{\"text\": \"a\"}{\"text\": \"b\"}", "1:a|1:b|", {0}},
        {"a.jsonl",
         "\"a\"\n{\"text\": \"b\"}{\"text\": 1} {\"text\": \"c\"}\n\"d\"",
         "1:a|2:b|bad(, line 2: \"text\" is a number, no)|2:c|3:d|",
         {0}},
        {"a.jsonl",
         "{\"a\": [1.50, 1e3, -0, 0, \"-0\", {\"b\": -15511210043330985984000000}], \"c\": 99999999999999999999}",
         "1:{\"a\": [1.50, 1e3, -0, 0, \"-0\", {\"b\": -15511210043330985984000000}], \"c\": 99999999999999999999}|",
         {.whole_rows = true}},
        {"a.txt",
         "q\ta\r\n\"x, \"\"y\"\"\"\tz\r\n",
         "2:{\"q\": \"x, \\\"y\\\"\", \"a\": \"z\"}|",
         {.whole_rows = true}},
        {"a.txt",
         "\tIndented\n\tprose\n",
         "1:{\"text\": \"\\tIndented\"}|2:{\"text\": \"\\tprose\"}|",
         {.whole_rows = true}},
        {"a.txt", "__label__a\tb\n", "1:{\"text\": \"__label__a\\tb\"}|", {.whole_rows = true}},
        {"a.csv",
         "q;p\na;1,5\nb;2,25\n",
         "2:{\"q\": \"a\", \"p\": \"1,5\"}|3:{\"q\": \"b\", \"p\": \"2,25\"}|",
         {.whole_rows = true}},
        {"a.csv", "a;1,5\nb;2,25\na;1,5\n", "1:1,5|2:2,25|3:1,5|", {.no_header = true, .text_column = "2"}},
        {"a.csv",
         "id,text\n1,\"a\n2,b\n3,c\",d\n4,e\n",
         "broken(, line 2: the row has 3 fields but the header has 2; a field that holds the separator or a line break "
         "must be in quotes; its quotes span 3 lines, some of which may be rows of their own)",
         {0}},
        {"a.csv",
         "id,text\n1,\"a\n2,b\n3,c\n\",d\n",
         "bad(, line 2: a quote opens a field )|3:b|4:c|bad(, line 5: a quote opens a field )|",
         {0}},
        {"a.csv", "id,text\n1,\"a\nb\",c,d\n2,e\n", "bad(, line 2: the row has 4 fields b)|4:e|", {0}},
        {"a.csv", "id,text\n1,\"a\nb, c\"\n", "2:a\nb, c|", {0}},
        {"a.csv", "text,n\n\"Best,1\nfine,2\n15\",3\n", "bad(, line 2: a quote opens a field )|3:fine|4:15\"|", {0}},
        {"a.csv", "n;text\n1;\"Best\n2;15\"\n", "bad(, line 2: a quote opens a field )|3:15\"|", {0}},
        {"a.csv", "text,n\n\"Dear Ann,\nyes, thanks\nBo\",1\n", "2:Dear Ann,\nyes, thanks\nBo|", {0}},
        {"a.csv", "text,n\n\"a\nb\",1\n\"1,000\nmore\",2\n", "2:a\nb|4:1,000\nmore|", {0}},
        {"a.csv", "text,n\n\"a,b\nc,d\ne,f\",1\n", "2:a,b\nc,d\ne,f|", {0}},
        {"a.tsv",
         "text\tid\n\"I came\t1\nI saw\t2\nI left\"\t3\n\"Go\"\t4\n",
         "2:\"I came|3:I saw|4:I left\"|5:\"Go\"|",
         {0}},
        {"a.tsv", "id\ttext\n1\t\"if a:\n\tb\"\n", "2:if a:\n\tb|", {0}},
        {"a.csv", "text\n", "", {0}},
        {"a.csv",
         "q,code\nx,\"a;\nb;\nc;\nd;\"\n",
         "2:{\"q\": \"x\", \"code\": \"a;\\nb;\\nc;\\nd;\"}|",
         {.whole_rows = true}},
        {"a.tsv", "id\ttext\n1\t \"q\" \n", "2: \"q\" |", {0}},
        {"a.csv", "```csv\nItem,,Values\nid,text,n\n1,a,2\n```\n", "4:a|", {0}},
        {"a.csv", "text\na, b\ntext\n", "2:a, b|3:text|", {0}},
        {"a.csv", ",text\n0,5\" nails\n", "2:5\" nails|", {0}},
        {"a.csv", "id,text\r1,\"a\nb\"\r2,c\r", "2:a\nb|3:c|", {0}},
        {"a.csv",
         "id,text\n1,a,b\n2\n3,c,,\n",
         "bad(, line 2: the row has 3 fields b)|bad(, line 3: the row has 1 field bu)|4:c|",
         {0}},
        {"a.csv",
         "id,text\n1,\"a\n2,\"b\"\n3,\"c\n",
         "bad(, line 2: a quoted field goes on)|3:b|bad(, line 4: a quote opens a field )|",
         {0}},
        {"a.csv",
         "kind,body\ntext,a\ntext,b\n",
         "broken(, line 1: there is no column \"text\" among \"kind\", \"body\"; name the one that holds the text with "
         "data.text_column, or give task=ft if each row is a source and its target)",
         {0}},
        {"a.csv",
         "text,text\na,b\n",
         "broken(, line 1: there is more than one column \"text\" among \"text\", \"text\"; name the one that holds "
         "the "
         "text with data.text_column, or give task=ft if each row is a source and its target)",
         {0}},
        {"a.csv",
         "Pairs\nq;a\n1,5;2\n3;4\n",
         "3:{\"q\": \"1,5\", \"a\": \"2\"}|4:{\"q\": \"3\", \"a\": \"4\"}|",
         {.whole_rows = true}},
        {"a.tsv", "id\ttext\n1\t\"a\n2\tb \"c\"\n3\t\"d\"\n", "2:\"a|3:b \"c\"|4:\"d\"|", {0}},
        {"a.tsv", "id\ttext\n1\t\"a \"\"b\"\"\"\n2\t\"d\"\n", "2:a \"b\"|3:d|", {0}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *path = scratch_text(cases[i].name, cases[i].contents);
        AUTO_FREE char *story = story_of(path, &cases[i].options);
        assert_string_equal(story, cases[i].story);
        check_records(path, &cases[i].options, 1);
    }
}

static void suffixes(void **state)
{
    (void)state;
    assert_true(records_known_suffix("c4-train.00000-of-01024.json.gz") && records_known_suffix("A.TSV.ZST"));
    assert_true(records_known_suffix("README.md") && records_is_prose_or_code("main.C.bz2"));
    assert_false(records_known_suffix("a.png") || records_is_prose_or_code("a.txt") || records_known_suffix("a.gz") ||
                 records_known_suffix("txt"));
}

static void stray_empty_lines_do_not_make_paragraphs(void **state)
{
    (void)state;
    static const struct {
        const char *top;
        int64_t blocks, lines, documents; /* blocks of so many lines, with an empty one after each */
    } cases[] = {
        {"", 2, 7952, 15904}, {"", 12, 1300, 15600}, {"", 2, 100, 200}, {"Title\n\n", 1, 8, 9}, {"", 40, 1, 40},
        {"", 2, 2, 2},        {"", 3, 20, 3},        {"", 10, 500, 10}, {"Title\n\n", 2, 8, 3},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        AUTO_FREE Buffer file = {0};
        repeat(&file, cases[i / 2].top, 1);
        for (int64_t block = 0; block < cases[i / 2].blocks; block++) {
            repeat(&file, i % 2 ? "a line\r\n" : "a line\n", cases[i / 2].lines);
            repeat(&file, i % 2 ? "\r\n" : "\n", 1);
        }
        assert_int_equal(check_records(scratch_text("a.txt", file.items), &usual, INT64_MAX), cases[i / 2].documents);
    }
}

static void quotes_first_met_after_the_sample(void **state)
{
    (void)state;
    AUTO_FREE Buffer file = {0};
    repeat(&file, "id\ttext\n", 1);
    repeat(&file, "                                                               \t\n", MIB / 64);
    repeat(&file, "1\t\"a\nb\"\n2\t\"c\" d\n3\t\"e\n", 1);
    AUTO_FREE char *story = story_of(scratch_text("a.tsv", file.items), &usual);
    assert_string_equal(story, "16386:a\nb|16388:\"c\" d|16389:\"e|");
}

static const struct {
    const char *name, *start, *before, *after, *end;
} forms[] = {
    {"a.txt", "", "", "\n\n", ""},
    {"a.jsonl", "", "{\"text\": \"", "\"}\r\n", ""},
    {"a.json", "[", "{\"text\": \"", "\"},\n", "\"\"]"},
    {"a.csv", "id,text\n", "1,\"", "\"\n", ""},
    {"a.tsv", "id\ttext\n", "1\t", "\n", ""},
};

static const char *scratch_gzip(const char *name, const Buffer *contents)
{
    const char *path = scratch_path("%s.gz", name);
    gzFile file = gzopen(path, "wb1");
    assert_int_equal(gzwrite(file, contents->items, contents->count), contents->count);
    gzclose(file);
    return path;
}

/* Records of all sizes straddle the blocks in which a file is read. Then the file is harmed. */
static void places_hold_in_sound_and_damaged_files(void **state)
{
    (void)state;
    enum { RECORDS = 120, STRIDE = 53 };
    for (size_t f = 0; f < COUNT_OF(forms); f++) {
        Random random = {.key = f};
        AUTO_FREE Buffer file = {0};
        repeat(&file, forms[f].start, 1);
        for (int i = 0; i < RECORDS; i++) {
            buffer_printf(&file, "%s%d", forms[f].before, i);
            repeat(&file, " caf\xc3\xa9, tea", i == 30 ? MIB / 10 : (int64_t)random_below(&random, 1000));
            repeat(&file, forms[f].after, 1);
        }
        repeat(&file, forms[f].end, 1);
        assert_int_equal(check_records(scratch_text(forms[f].name, file.items), &usual, STRIDE), RECORDS);
        const char *packed = scratch_gzip(forms[f].name, &file);
        assert_int_equal(check_records(packed, &usual, STRIDE), RECORDS);

        AUTO_FREE Buffer stored = {0};
        Error err;
        assert_ok(read_file(packed, GIB, &stored, &err), err);
        assert_int_equal(truncate(packed, stored.count - 500), 0);
        assert_in_range(check_records(packed, &usual, STRIDE), RECORDS / 2, RECORDS - 1);

        for (int i = 0; i < 20; i++)
            file.items[20 + random_below(&random, file.count - 20)] = "\"\n\t\xff\\"[random_below(&random, 5)];
        check_records(scratch_text(forms[f].name, file.items), &usual, STRIDE);
    }
}

/* Short files reach every kind of boundary; long ones are jumped in, and have lines longer than a fragment. */
static void slices_give_each_record_once(void **state)
{
    (void)state;
    static const char *const texts[] = {"",    " ",    "a",  "caf\xc3\xa9",  "\xff",
                                        "b\r", "c\nd", "\n", "\xef\xbb\xbf", "\r\n \r\n"};
    for (uint64_t seed = 0; seed < 100; seed++) {
        Random random = {.key = seed};
        size_t f = seed % COUNT_OF(forms);
        bool is_long = seed < COUNT_OF(forms) + 1;
        AUTO_FREE Buffer file = {0};
        repeat(&file, forms[f].start, 1);
        for (int i = 0; i < 30; i++) {
            repeat(&file, forms[f].before, 1);
            repeat(&file, "\xe4\xb8\xad", !is_long ? 0 : i == 20 ? MIB / 2 : (int64_t)random_below(&random, 2) * 20000);
            repeat(&file, texts[random_below(&random, COUNT_OF(texts))], 1);
            repeat(&file, f == 0 && i % 3 ? "\n" : forms[f].after, 1);
        }
        repeat(&file, forms[f].end, 1);
        const char *path = seed % 3 == 2 ? scratch_gzip(forms[f].name, &file) : scratch_text(forms[f].name, file.items);
        check_slices(path, &usual, seed);
        check_slices(path, &(RecordOptions){.whole_rows = true}, seed);
        for (DocumentSplit split = DOCUMENTS_LINES; f == 0 && split <= DOCUMENTS_FILES; split++)
            for (uint64_t cuts = 0; cuts < 4; cuts++)
                check_slices(path, &(RecordOptions){.documents = split}, 4 * seed + cuts);
        if (seed % 2 == 0)
            continue;
        for (char *c = file.items; *c; c++) /* or the file would be refused as UTF-8 */
            *c = (uint8_t)*c >= 0x80 ? '\xe9' : *c;
        path = seed % 3 == 2 ? scratch_gzip(forms[f].name, &file) : scratch_text(forms[f].name, file.items);
        check_slices(path, &(RecordOptions){.encoding = "LATIN1"}, seed);
        if (f == 0)
            check_slices(path, &(RecordOptions){.target_path = path}, seed);
    }
}

static void a_skip_can_be_cancelled_and_a_jump_is_located_by_byte(void **state)
{
    (void)state;
    AUTO_FREE Buffer file = {0};
    repeat(&file, "\"seven\"\n", MIB / 4);
    repeat(&file, "{]\n", 1);
    atomic_bool cancelled = false;
    const RecordOptions options = {.name = "shown.jsonl", .cancelled = &cancelled};
    Error err;
    Record record;
    AUTO(RecordReader) *plain = records_open(scratch_text("a", file.items), &options, &err);
    assert_ok(plain && records_can_jump(plain) && records_skip_to(plain, 2 * MIB - 7, &err), err);
    assert_int_equal(records_extent(plain), file.count);
    assert_int_equal(records_next(plain, &record, &err), RECORD_BAD);
    assert_contains(err.message, "shown.jsonl, byte 2097153: broken JSON");
    assert_string_equal(record_where(&record).text, "byte 2097152");

    AUTO(RecordReader) *packed = records_open(scratch_gzip("a", &file), &options, &err);
    assert_true(packed && !records_can_jump(packed));
    assert_in_range(records_extent(packed), file.count * 9 / 10, file.count * 11 / 10);
    cancelled = true;
    assert_false(records_skip_to(packed, 2 * MIB, &err));
    assert_contains(err.message, "cancelled");
}

static void endless_records_are_refused(void **state)
{
    (void)state;
    enum { LENGTH = RECORD_LIMIT + MIB };
    AUTO_FREE char *filler = memset(allocate(LENGTH, 1), 'a', LENGTH);
    const char *path = scratch_file("endless", filler, LENGTH);
    for (size_t f = 0; f < COUNT_OF(forms); f++) {
        AUTO_FREE char *start = string_format("%s%s", forms[f].start, forms[f].before);
        AUTO_CLOSE int descriptor = open(path, O_WRONLY);
        assert_int_equal(write(descriptor, filler, 32), 32);
        assert_int_equal(pwrite(descriptor, start, strlen(start), 0), strlen(start));
        const char *name = scratch_path("endless-%s", forms[f].name);
        assert_int_equal(link(path, name), 0);
        AUTO_FREE char *story = story_of(name, &usual);
        assert_contains(story, "is longer than 64.0 MiB");
    }
    for (int64_t i = 999; i < LENGTH; i += 1000)
        filler[i] = '\n';
    AUTO_FREE char *story =
        story_of(scratch_file("endless", filler, LENGTH), &(RecordOptions){.documents = DOCUMENTS_PARAGRAPHS});
    assert_contains(story, "data.documents=files if the file is one document, or data.documents=lines");
}

static void deep_and_wide_records_are_refused(void **state)
{
    (void)state;
    AUTO_FREE Buffer deep = {0}, wide = {0};
    repeat(&deep, "[", 100000);
    repeat(&deep, "]", 100000);
    AUTO_FREE char *too_deep = story_of(scratch_text("a.json", deep.items), &usual);
    assert_string_equal(too_deep, "bad(, line 1: JSON nested more than )|");
    repeat(&wide, "id,text\n", 1);
    repeat(&wide, ",", 100000);
    AUTO_FREE char *too_wide = story_of(scratch_text("a.csv", wide.items), &usual);
    assert_string_equal(too_wide, "bad(, line 2: the row has more than )|");
}

static void places_past_four_gibibytes(void **state)
{
    (void)state;
    AUTO_FREE Buffer start = {0};
    repeat(&start, "a line\n", MIB / 4);
    const char *path = scratch_text("sparse.txt", start.items);
    AUTO_CLOSE int descriptor = open(path, O_WRONLY);
    assert_int_equal(pwrite(descriptor, "far\n", 4, 5 * GIB), 4);
    Error err;
    AUTO(RecordReader) *reader = records_open(path, &usual, &err), *late = records_open(path, &usual, &err);
    assert_ok(reader && records_seek(reader, (RecordPlace){3 * GIB, 5 * GIB, 3 * GIB + 1}, &err), err);
    Record record;
    assert_int_equal(records_next(reader, &record, &err), RECORD_OK);
    assert_string_equal(record.text, "far");
    assert_int_equal(record.line, 3 * GIB + 1);
    assert_int_equal(records_place(reader).offset, 5 * GIB + 4);
    assert_refused(records_seek(late, (RecordPlace){1, 6 * GIB, 2}, &err), err, "has changed");
}

static void utf8_is_judged_as_utf8proc_does(void **state)
{
    (void)state;
    static const uint8_t tails[] = {0x41, 0x80, 0xbf, 0xc0};
    for (int i = 0x80 << 12; i < 0x100 << 12; i++) {
        uint8_t bytes[] = {i >> 12, i >> 4, tails[i >> 2 & 3], tails[i & 3]};
        int32_t point;
        int64_t length = utf8proc_iterate(bytes, sizeof bytes, &point);
        assert_int_equal(leading_utf8((const char *)bytes, length > 0 ? length : 4), max64(length, 0));
        assert_int_equal(leading_utf8((const char *)bytes, length > 0 ? length - 1 : 1), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_files),
        cmocka_unit_test(suffixes),
        cmocka_unit_test(stray_empty_lines_do_not_make_paragraphs),
        cmocka_unit_test(a_skip_can_be_cancelled_and_a_jump_is_located_by_byte),
        cmocka_unit_test(quotes_first_met_after_the_sample),
        cmocka_unit_test(places_hold_in_sound_and_damaged_files),
        cmocka_unit_test(slices_give_each_record_once),
        cmocka_unit_test(endless_records_are_refused),
        cmocka_unit_test(deep_and_wide_records_are_refused),
        cmocka_unit_test(places_past_four_gibibytes),
        cmocka_unit_test(utf8_is_judged_as_utf8proc_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
