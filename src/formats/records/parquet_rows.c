/* Parquet rows as records. A place's offset and line are both the number of rows before it. */
#include "base/words.h"
#include "formats/records/parquet.h"
#include "formats/records/reader.h"

typedef struct {
    Parquet *file;
    Strings keys;
    int64_t column; /* -1 for whole rows */
    bool started, ended;
} Rows;

static bool rows_open(RecordReader *reader, Error *err)
{
    Rows *rows = reader->state = NEW(Rows);
    rows->file = parquet_open(reader->path, reader->name, reader->version_1, err);
    if (!rows->file)
        return false;
    const Strings *names = parquet_columns(rows->file);
    rows->keys = distinct_names(names, names->count);
    reader->extent = parquet_row_count(rows->file);
    reader->content_bytes = parquet_content_bytes(rows->file);
    rows->column = reader->whole_rows ? -1 : find_text_column(reader, names, err);
    return reader->whole_rows || (rows->column >= 0 && parquet_check_column(rows->file, rows->column, err)) ||
           error_in(err, "%s", reader->name);
}

bool records_check_column(const RecordReader *reader, const char *key, Error *err)
{
    const Rows *rows = reader->format == &parquet_format ? reader->state : NULL;
    for (int64_t i = 0; rows && i < rows->keys.count; i++)
        if (equal(rows->keys.items[i], key))
            return parquet_check_column(rows->file, i, err);
    return true;
}

static void rows_close(RecordReader *reader)
{
    Rows *rows = reader->state;
    parquet_close(rows->file);
    strings_free(&rows->keys);
}

static bool check_text(const Buffer *text, Error *err)
{
    if (text->count > RECORD_LIMIT)
        return refuse(err, "the text is longer than %s, the limit for one record", human_bytes(RECORD_LIMIT).text);
    return leading_utf8(text->items, text->count) == text->count || refuse(err, "the text is not UTF-8");
}

static RecordStatus rows_next(RecordReader *reader, Error *err)
{
    Rows *rows = reader->state;
    if (reader->line >= reader->extent)
        return RECORD_END;
    if (!rows->started && !parquet_start(rows->file, rows->column, reader->line, err))
        return RECORD_BROKEN;
    rows->started = true;
    Json *row = NULL;
    if (!rows->ended && !parquet_next(rows->file, &rows->keys, &row, err))
        return RECORD_BROKEN;
    rows->ended = !row;
    if (rows->ended)
        return RECORD_END;
    reader->line++;
    if (accept_row(reader, row, err) && check_text(&reader->text, err))
        return RECORD_OK;
    error_prepend(err, "%s, row %" PRId64, reader->name, reader->line);
    return RECORD_BAD;
}

static bool rows_skip(RecordReader *reader, int64_t offset, Error *err)
{
    (void)err;
    Rows *rows = reader->state;
    reader->line = min64(offset, reader->extent);
    rows->started = false;
    return true;
}

static bool rows_seek(RecordReader *reader, RecordPlace place, Error *err)
{
    reader->line = place.offset;
    return place.offset <= parquet_row_count(((Rows *)reader->state)->file) ||
           refuse(err, "%s has changed: it has no row %" PRId64, reader->name, place.offset);
}

static RecordPlace rows_place(const RecordReader *reader)
{
    return (RecordPlace){reader->records, reader->line, reader->line};
}

static double rows_share_read(const RecordReader *reader)
{
    int64_t count = parquet_row_count(((const Rows *)reader->state)->file);
    return count > reader->line ? (double)reader->line / count : 1;
}

const RecordFormat parquet_format = {rows_open, rows_next,  rows_close,     rows_skip,
                                     rows_seek, rows_place, rows_share_read};
