#include "support/record_checks.h"

#include <utf8proc.h>

#include "base/words.h"
#include "support/test.h"

static void check_refusal(const char *path, const Error *err)
{
    assert_int_equal(err->kind, ERROR_INPUT);
    assert_contains(err->message, path);
    assert_null(strchr(err->message, '\n'));
}

static void check_text(const Record *record)
{
    assert_true((int64_t)strspn(record->text, " \t\r\n\v\f") < record->length);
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

int64_t check_records(const char *path, const RecordOptions *options, int64_t stride)
{
    Error err;
    AUTO(RecordReader) *reader = records_open(path, options, &err);
    if (!reader) {
        check_refusal(path, &err);
        return 0;
    }
    for (int64_t good = 0;;) {
        RecordPlace place = records_place(reader);
        Record record;
        RecordStatus status = records_next(reader, &record, &err);
        bool last = status == RECORD_END || status == RECORD_BROKEN;
        if (status == RECORD_BAD || status == RECORD_BROKEN)
            check_refusal(path, &err);
        if (record.text)
            check_text(&record);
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
