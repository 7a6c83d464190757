#include "data/pipeline/sequences.h"

#include "data/sources/file_reader.h"

/* So many bad records before any good one mean a wrong feature name or model, which no skipping will mend. */
enum { HOPELESS_BAD_RECORDS = 1000 };

struct Sequences {
    const ReadOptions *reading;
    ShardCache *shards; /* if any file is on the hub */
    FileReader *reader; /* NULL between files */
    bool obtained, fetched_ahead;
};

Sequences *sequences_new(const ReadOptions *reading)
{
    Sequences *sequences = NEW(Sequences);
    *sequences = (Sequences){reading, .shards = shard_cache_for(reading->source, reading->settings)};
    return sequences;
}

void sequences_close_file(Sequences *sequences)
{
    RELEASE(file_reader_close, sequences->reader);
    sequences->fetched_ahead = false;
}

void sequences_free(Sequences *sequences)
{
    sequences_close_file(sequences);
    RELEASE(shard_cache_free, sequences->shards);
    free(sequences);
}

void sequences_cancel(Sequences *sequences)
{
    if (sequences->shards)
        shard_cache_cancel(sequences->shards);
}

static bool open_file(Sequences *sequences, const Position *at, Error *err)
{
    const ReadOptions *reading = sequences->reading;
    FileReadOptions options = {reading->settings,
                               reading->source,
                               READ_IDS,
                               .whole_batches = reading->shuffle ? reading->settings->optim.batch_size : 0,
                               .shards = sequences->shards,
                               .reporter = reading->reporter};
    sequences->reader = file_reader_open(&options, at->file, &sequences->obtained, err);
    return sequences->reader && (at->place.records == 0 || records_seek(sequences->reader->records, at->place, err));
}

/* The next shard is not fetched at the very start of a file, since a short run would never need it. */
static void fetch_ahead(Sequences *sequences, const Position *at)
{
    const DataFiles *files = &sequences->reading->source->files;
    if (!sequences->shards || sequences->fetched_ahead || records_share_read(sequences->reader->records) < 0.25)
        return;
    sequences->fetched_ahead = true;
    const DataFile *next = &files->items[(at->file + 1) % files->count];
    if (next->dataset)
        shard_prefetch(sequences->shards, next->dataset, next->shard);
}

static RecordStatus read_record(Sequences *sequences, Position *at, Record *record, Error *err)
{
    const ReadOptions *reading = sequences->reading;
    if (!sequences->reader && !open_file(sequences, at, err))
        return RECORD_BROKEN;
    RecordStatus status = records_next(sequences->reader->records, record, err);
    if (status == RECORD_END || status == RECORD_BROKEN)
        return status;
    at->place = records_place(sequences->reader->records);
    fetch_ahead(sequences, at);
    for (int64_t i = 0; status == RECORD_OK && i < record->length; i++) {
        if (record->ids[i] >= reading->input_spec.vocabulary) {
            refuse(err, "%s, record %" PRId64 ": the id %d is beyond the model's vocabulary of %" PRId64,
                   reading->source->files.items[at->file].path, record->line, record->ids[i],
                   reading->input_spec.vocabulary);
            status = RECORD_BAD;
        }
    }
    return status;
}

DocumentStatus sequences_next(Sequences *sequences, Position *at, Piece *piece, int64_t *damaged_file, Error *err)
{
    const Source *source = sequences->reading->source;
    while (at->file < source->files.count) {
        Record record = {0};
        RecordStatus status = read_record(sequences, at, &record, err);
        if (status == RECORD_OK) {
            *piece = (Piece){.ids = record.ids,
                             .length = record.length,
                             .first = true,
                             .last = true,
                             .bytes = record.length * (int64_t)sizeof(int32_t)};
            at->documents++;
            return DOCUMENT_OK;
        }
        if (status != RECORD_END) {
            *damaged_file = sequences->obtained && err->kind == ERROR_INPUT ? at->file : -1;
            if (*damaged_file < 0 || (status == RECORD_BROKEN && !source->survives_damage))
                return DOCUMENT_FAILED;
        }
        if (status != RECORD_BAD) {
            sequences_close_file(sequences);
            at->file++;
            at->place = (RecordPlace){0};
        }
        if (status == RECORD_END)
            continue;
        if (++at->bad < HOPELESS_BAD_RECORDS || at->documents > 0)
            return DOCUMENT_BAD;
        error_append(err, "; so far all %d records are bad", HOPELESS_BAD_RECORDS);
        return DOCUMENT_FAILED;
    }
    return DOCUMENT_END;
}

double sequences_share_read(const Sequences *sequences, const Position *at)
{
    const DataFiles *files = &sequences->reading->source->files;
    double read = 0;
    for (int64_t i = 0; i < min64(at->file, files->count); i++)
        read += (double)files->items[i].size;
    if (sequences->reader)
        read += records_share_read(sequences->reader->records) * (double)files->items[at->file].size;
    return read / (double)max64(data_files_size(files), 1);
}
