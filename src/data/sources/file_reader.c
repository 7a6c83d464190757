#include "data/sources/file_reader.h"

#include <unistd.h>

#include "formats/records/reader.h"

enum { MOST_BAD_ROWS = 1000 }; /* that are passed over in search of the first sound one */

ShardCache *shard_cache_for(const Source *source, const Settings *settings)
{
    return data_files_are_remote(&source->files) ? shard_cache_new(cache_limit(settings)) : NULL;
}

/* A model without an encoder has to learn line breaks, and where a text really ends. */
DocumentSplit source_documents(const Source *source, const Settings *settings)
{
    if (source->version_1)
        return settings->data.documents;
    return settings->data.documents == DOCUMENTS_AUTO && task_data(settings)->is_causal ? DOCUMENTS_FILES
                                                                                        : settings->data.documents;
}

/* The path at which the file can be opened, or NULL. */
static const char *obtain(FileReader *reader, const FileReadOptions *reading, Error *err)
{
    const DataFile *file = reader->file;
    if (file->dataset) {
        const char *path = shard_acquire(reading->shards, file->dataset, file->shard, reading->reporter, err);
        reader->shards = path ? reading->shards : NULL;
        return path;
    }
    if (access(data_file_local(file), R_OK) == 0)
        return data_file_local(file);
    failure_errno(err, "cannot open %s", file->path);
    return NULL;
}

static RecordOptions options_for(const DataFile *file, const FileReadOptions *reading)
{
    return (RecordOptions){.name = file->path,
                           .encoding = reading->settings->data.encoding,
                           .target_path = data_file_target_local(file),
                           .target_name = file->target_path,
                           .cancelled = reading->cancelled,
                           .version_1 = reading->source->version_1};
}

FileReader *file_reader_open(const FileReadOptions *reading, int64_t file, bool *obtained, Error *err)
{
    AUTO(FileReader) *reader = NEW(FileReader);
    reader->file = &reading->source->files.items[file];
    const char *path = obtain(reader, reading, err);
    *obtained = path != NULL;
    if (!path)
        return NULL;
    RecordOptions options = options_for(reader->file, reading);
    if (reading->as == READ_PAIRS) {
        PairFormat format = pair_format(reading->settings, reading->source->entry);
        format.version_1_ids = reading->source->version_1_ids;
        format.source_is_prompt = reading->source_is_prompt;
        reader->pairs = pair_reader_open(path, &options, &format, err);
        reader->records = reader->pairs ? pair_reader_records(reader->pairs) : NULL;
    } else {
        options.whole_rows = reading->as == READ_ROWS;
        options.documents = options.whole_rows ? DOCUMENTS_LINES : source_documents(reading->source, reading->settings);
        options.text_column = reading->settings->data.text_column;
        options.gives_ids = reading->as == READ_IDS;
        options.whole_batches = reading->whole_batches;
        reader->records = records_open(path, &options, err);
    }
    return reader->records ? TAKE(reader) : NULL;
}

void file_reader_close(FileReader *reader)
{
    if (reader->pairs)
        pair_reader_close(reader->pairs);
    else
        RELEASE(records_close, reader->records);
    if (reader->shards)
        shard_release(reader->shards, reader->file->dataset, reader->file->shard);
    free(reader);
}

bool file_reader_gives_fragments(const FileReader *reader)
{
    return reader->records->format == &fragment_format;
}

bool source_first_row(const Source *source, const Settings *settings, Reporter *reporter, Json **row, Error *err)
{
    AUTO(ShardCache) *shards = shard_cache_for(source, settings);
    FileReadOptions reading = {settings, source, READ_ROWS, .shards = shards, .reporter = reporter};
    *row = NULL;
    RecordStatus status = RECORD_END;
    for (int64_t file = 0; file < source->files.count && status == RECORD_END; file++) {
        bool obtained;
        AUTO(FileReader) *reader = file_reader_open(&reading, file, &obtained, err);
        if (!reader)
            return obtained;
        Record record = {0};
        status = RECORD_BAD;
        for (int bad = 0; status == RECORD_BAD && bad < MOST_BAD_ROWS; bad++)
            status = records_next(reader->records, &record, err);
        *row = json_clone(record.fields);
    }
    return true;
}

Json *source_first_rows(const Source *source, const Settings *settings, int64_t most, bool *is_all)
{
    AUTO(ShardCache) *shards = shard_cache_for(source, settings);
    FileReadOptions reading = {settings, source, READ_ROWS, .shards = shards};
    Error ignored;
    AUTO(FileReader) *reader = file_reader_open(&reading, 0, &(bool){0}, &ignored);
    Json *rows = json_new_array();
    RecordStatus status = reader ? RECORD_OK : RECORD_BROKEN;
    for (int64_t i = 0; i < most && (status == RECORD_OK || status == RECORD_BAD); i++) {
        Record record;
        if ((status = records_next(reader->records, &record, &ignored)) == RECORD_OK && record.fields)
            json_push(rows, json_clone(record.fields));
    }
    *is_all = status == RECORD_END && source->files.count == 1;
    return rows;
}

bool source_holds_conversations(const Source *source, const Settings *settings, Reporter *reporter)
{
    if (source->files.count == 0 || source->has_instructions)
        return false;
    AUTO(ShardCache) *shards = shard_cache_for(source, settings);
    FileReadOptions reading = {settings, source, READ_PAIRS, .shards = shards, .reporter = reporter};
    Error ignored;
    AUTO(FileReader) *reader = file_reader_open(&reading, 0, &(bool){0}, &ignored);
    PairRecord pair = {0};
    for (int bad = 0; reader && bad < MOST_BAD_ROWS && pair_reader_next(reader->pairs, &pair, &ignored) == RECORD_BAD;)
        bad++;
    return pair.conversation;
}

bool source_holds_pairs(const Source *source, const Settings *settings, Reporter *reporter)
{
    AUTO(ShardCache) *shards = shard_cache_for(source, settings);
    FileReadOptions reading = {settings, source, READ_ROWS, .shards = shards, .reporter = reporter};
    AUTO(FileReader) *holder = NEW(FileReader);
    holder->file = &source->files.items[0];
    const char *path = obtain(holder, &reading, &(Error){0});
    RecordOptions options = options_for(holder->file, &reading);
    return path && (options.target_path || file_holds_pairs(path, &options));
}
