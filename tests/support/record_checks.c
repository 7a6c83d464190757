#include "support/record_checks.h"

#include <fcntl.h>
#include <unistd.h>
#include <utf8proc.h>

#include "base/files.h"
#include "base/random.h"
#include "support/test.h"

static void check_refusal(const char *path, const RecordOptions *options, const Error *err)
{
    assert_int_equal(err->kind, ERROR_INPUT);
    if (!options->target_path || !strstr(err->message, options->target_path))
        assert_contains(err->message, path);
    assert_null(strchr(err->message, '\n'));
}

static void check_text(const char *path, const RecordOptions *options, const Record *record)
{
    if (record->stored_at >= 0) {
        AUTO_CLOSE int descriptor = open(path, O_RDONLY);
        AUTO_FREE char *stored = allocate(record->length, 1);
        assert_int_equal(pread(descriptor, stored, record->length, record->stored_at), record->length);
        assert_memory_equal(stored, record->text, record->length);
    }
    assert_true(record->length > 0);
    assert_true(options->documents == DOCUMENTS_FILES || record->continues ||
                (int64_t)strspn(record->text, " \t\r\n\v\f") < record->length);
    assert_int_equal(record->text[record->length], 0);
    assert_null(memmem(record->text, record->length, "\r\n", 2));
    assert_true(utf8proc_decompose((const uint8_t *)record->text, record->length, NULL, 0, 0) > 0);
}

static void check_seek(const char *path, const RecordOptions *options, RecordPlace place, RecordStatus status,
                       const Record *expected)
{
    Error err;
    AUTO(RecordReader) *reader = records_open(path, options, &err);
    assert_ok(reader && records_seek(reader, place, &err), err);
    Record record;
    assert_int_equal(records_next(reader, &record, &err), status);
    if (status != RECORD_OK)
        return;
    assert_int_equal(records_place(reader).records, place.records + 1);
    assert_int_equal(record.line, expected->line);
    assert_int_equal(record.length, expected->length);
    AUTO_FREE char *fields = json_line(record.fields), *expected_fields = json_line(expected->fields);
    assert_string_equal(fields, expected_fields);
    if (record.ids)
        assert_memory_equal(record.ids, expected->ids, record.length * sizeof *record.ids);
    if (record.text)
        assert_memory_equal(record.text, expected->text, record.length);
}

/* Adds what the reader gives to `story`, in which fragments run together. False if the file is broken. */
static bool tell(RecordReader *reader, const char *path, const RecordOptions *options, Buffer *story)
{
    Error err;
    Record record;
    RecordStatus status;
    while ((status = records_next(reader, &record, &err)) == RECORD_OK || status == RECORD_BAD) {
        if (record.text) {
            check_text(path, options, &record);
            buffer_printf(story, "%s", record.continued ? "" : "^");
            buffer_append(story, record.text, record.length + !record.continues);
        } else {
            AUTO_FREE char *fields = json_line(record.fields);
            buffer_printf(story, "<%" PRId64 " %s>", record.offset, fields);
        }
    }
    return status == RECORD_END;
}

void check_slices(const char *path, const RecordOptions *options, uint64_t seed)
{
    enum { SLICES = 6 };
    Error err;
    AUTO_FREE Buffer whole = {0};
    AUTO(RecordReader) *first = records_open(path, options, &err);
    if (!first)
        return;
    int64_t extent = records_extent(first);
    if (!tell(first, path, options, &whole))
        return;
    assert_int_equal(records_extent(first), extent);
    Random random = {.key = seed};
    AUTO_FREE Buffer sliced = {0};
    AUTO(RecordReader) *reader = NULL;
    for (int64_t slice = 1, from = 0, to; slice <= SLICES; slice++, from = to) {
        int64_t longest = random_below(&random, 4) ? 2 * extent / SLICES : 3;
        to = slice == SLICES ? INT64_MAX : from + 1 + (int64_t)random_below(&random, longest + 1);
        if (!reader || random_below(&random, 3)) {
            records_close(reader);
            reader = records_open(path, options, &err);
        }
        assert_ok(reader && records_skip_to(reader, from, &err), err);
        records_stop_at(reader, to);
        assert_true(tell(reader, path, options, &sliced));
    }
    assert_int_equal(sliced.count, whole.count);
    assert_true(whole.count == 0 || memcmp(sliced.items, whole.items, whole.count) == 0);
}

int64_t check_records(const char *path, const RecordOptions *options, int64_t stride)
{
    Error err;
    AUTO(RecordReader) *reader = records_open(path, options, &err);
    if (!reader) {
        check_refusal(path, options, &err);
        return 0;
    }
    check_slices(path, options, stride);
    for (int64_t good = 0;;) {
        RecordPlace place = records_place(reader);
        Record record;
        RecordStatus status = records_next(reader, &record, &err);
        bool last = status == RECORD_END || status == RECORD_BROKEN;
        if (status == RECORD_BAD || status == RECORD_BROKEN)
            check_refusal(path, options, &err);
        if (record.text)
            check_text(path, options, &record);
        assert_true(records_share_read(reader) >= 0 && records_share_read(reader) <= 1);
        if (last || place.records % stride == stride - 1) {
            check_seek(path, options, place, status, &record);
            check_seek(path, options, (RecordPlace){.records = place.records, .offset = -1}, status, &record);
        }
        if (last)
            return good;
        good += status == RECORD_OK;
    }
}
