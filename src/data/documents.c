#include "data/documents.h"

#include <math.h>
#include <unistd.h>

#include "data/shuffle.h"

/* So many bad records before any good one mean a wrong column or format, which no skipping will mend. */
enum { HOPELESS_BAD_RECORDS = 1000 };

struct Documents {
    Reading reading;
    Position at;
    int64_t *order;        /* the epoch's files */
    int64_t file;          /* an element of `order` */
    RecordReader *records; /* NULL between files */
    Record record;         /* has text while pieces of it remain */
    Pair pair;
    int64_t stored_read, stored_size; /* bytes of the files that are done, and of all */

    ShardCache *cache; /* if any file is on the hub */
    bool acquired, fetched_ahead;
};

static void order_files(Documents *documents)
{
    int64_t count = documents->reading.source->files.count, fixed = documents->at.in_order;
    for (int64_t i = 0; i < count; i++)
        documents->order[i] = i;
    if (documents->reading.shuffle && fixed > 0 && fixed < count)
        shuffle(documents->order + fixed, count - fixed, random_fold(documents->reading.key, documents->at.epoch));
}

Documents *documents_open(const Reading *reading, Position start)
{
    Documents *documents = NEW(Documents);
    int64_t count = reading->source->files.count;
    *documents = (Documents){.reading = *reading, .at = start, .order = NEW_ARRAY(int64_t, count)};
    order_files(documents);
    documents->file = documents->order[min64(start.file, count - 1)];
    documents->stored_size = data_files_size(&reading->source->files);
    if (data_files_are_remote(&reading->source->files))
        documents->cache = shard_cache_new(fmin(reading->settings->data.cache_gb, 1e9) * 1e9);
    return documents;
}

static const DataFile *current_file(const Documents *documents)
{
    return &documents->reading.source->files.items[documents->file];
}

static void close_file(Documents *documents)
{
    if (documents->records)
        records_close(TAKE(documents->records));
    if (documents->acquired)
        shard_release(documents->cache, current_file(documents)->dataset, current_file(documents)->shard);
    documents->acquired = documents->fetched_ahead = false;
}

void documents_interrupt(Documents *documents)
{
    if (documents->cache)
        shard_cache_cancel(documents->cache);
}

void documents_close(Documents *documents)
{
    close_file(documents);
    if (documents->cache)
        shard_cache_free(documents->cache);
    pair_free(&documents->pair);
    free(documents->order);
    free(documents);
}

/* A file that cannot be had is no bad record: skipping it would make the order unrepeatable. */
static const char *obtain_file(Documents *documents, Error *err)
{
    documents->file = documents->order[documents->at.file];
    const DataFile *file = current_file(documents);
    if (file->dataset) {
        const char *path =
            shard_acquire(documents->cache, file->dataset, file->shard, documents->reading.reporter, err);
        documents->acquired = path != NULL;
        return path;
    }
    if (access(file->path, R_OK) == 0)
        return file->path;
    failure_errno(err, "cannot open %s", file->path);
    return NULL;
}

/* Not from the very start of a file, where a glance at the corpus ends and the next file may not be drawn yet. */
static void fetch_ahead(Documents *documents)
{
    const DataFiles *files = &documents->reading.source->files;
    if (!documents->cache || documents->fetched_ahead || records_share_read(documents->records) < 0.25)
        return;
    documents->fetched_ahead = true;
    const DataFile *next = &files->items[documents->order[(documents->at.file + 1) % files->count]];
    if (next->dataset)
        shard_prefetch(documents->cache, next->dataset, next->shard);
}

static bool open_file(Documents *documents, const char *path, Error *err)
{
    const Settings *settings = documents->reading.settings;
    RecordOptions options = {.documents = settings->data.documents,
                             .text_column = settings->data.text_column,
                             .whole_rows = settings->task == TASK_FT};
    documents->records = records_open(path, &options, err);
    return documents->records &&
           (documents->at.place.records == 0 || records_seek(documents->records, documents->at.place, err));
}

static void leave_file(Documents *documents)
{
    Position *at = &documents->at;
    close_file(documents);
    documents->stored_read += current_file(documents)->size;
    at->file++;
    at->place = (RecordPlace){0};
    at->byte = 0;
}

static bool epoch_is_over(const Documents *documents)
{
    const Source *source = documents->reading.source;
    return documents->at.file >= source->files.count ||
           (source->portion == PORTION_HELD_OUT && documents->at.documents >= HELD_OUT_AMONG);
}

static Found end_epoch(Documents *documents)
{
    close_file(documents);
    documents->at = (Position){.epoch = documents->at.epoch + 1};
    documents->stored_read = 0;
    order_files(documents);
    return FOUND_END;
}

static void pass_record(Documents *documents)
{
    documents->record = (Record){0};
    documents->at.place = records_place(documents->records);
    documents->at.byte = 0;
}

static void pass_document(Documents *documents)
{
    pass_record(documents);
    if (++documents->at.documents == HELD_OUT_AMONG) {
        documents->at.in_order = documents->at.file + 1;
        order_files(documents);
    }
    fetch_ahead(documents);
}

static Found bad_record(Documents *documents, bool ends_file, Error *err)
{
    if (err->kind != ERROR_INPUT)
        return FOUND_FAILURE;
    if (ends_file)
        leave_file(documents);
    else
        pass_record(documents);
    if (++documents->at.bad < HOPELESS_BAD_RECORDS || documents->at.documents > 0)
        return FOUND_BAD;
    error_append(err, "; so far all %d records are bad", HOPELESS_BAD_RECORDS);
    return FOUND_FAILURE;
}

int64_t character_start(const char *text, int64_t offset)
{
    while ((text[offset] & 0xc0) == 0x80)
        offset--;
    return offset;
}

/* Cuts before a lone space where there is one, because no tokenizer's token spans that. */
static int64_t piece_length(const char *text, int64_t length)
{
    if (length <= PIECE_BYTES)
        return length;
    const unsigned char *bytes = (const unsigned char *)text;
    for (int64_t cut = PIECE_BYTES - 1; cut > PIECE_BYTES / 2; cut--)
        if (bytes[cut] == ' ' && bytes[cut - 1] > ' ' && bytes[cut + 1] > ' ')
            return cut;
    return character_start(text, PIECE_BYTES);
}

static Found next_piece(Documents *documents, Piece *piece)
{
    Position *at = &documents->at;
    int64_t start = character_start(documents->record.text, min64(at->byte, documents->record.length));
    int64_t left = documents->record.length - start;
    const char *text = documents->record.text + start;
    int64_t length = piece_length(text, left);
    *piece = (Piece){.text = text, .length = length, .remaining = left - length, .first = start == 0, .bytes = length};
    at->byte = start + length;
    if (piece->remaining == 0)
        pass_document(documents);
    return FOUND_PIECE;
}

static Found take_text(Documents *documents, Piece *piece)
{
    Portion portion = documents->reading.source->portion;
    int64_t number = documents->at.documents + 1;
    bool held_out = number <= HELD_OUT_AMONG && number % HELD_OUT_EVERY == 0;
    if (portion == PORTION_ALL || held_out == (portion == PORTION_HELD_OUT))
        return next_piece(documents, piece);
    *piece = (Piece){.bytes = documents->record.length};
    pass_document(documents);
    return FOUND_OTHER;
}

static Found take_pair(Documents *documents, Piece *piece, Error *err)
{
    const Settings *settings = documents->reading.settings;
    const char *path = current_file(documents)->path;
    Position *at = &documents->at;
    if (at->documents + at->bad == 0 && !is_pair(documents->record.fields)) {
        error_set(err, ERROR_INPUT,
                  "%s is not pre-tokenised: task=ft takes JSON Lines of {\"input_ids\": [...], \"labels\": [...]}",
                  path);
        return FOUND_FAILURE;
    }
    Pair *pair = &documents->pair;
    ExampleLimits caps = {settings->data.max_seq_len, settings->data.max_target_len};
    if (!pair_from_row(documents->record.fields, caps, documents->reading.vocabulary, pair, err)) {
        error_prepend(err, "%s, line %" PRId64, path, documents->record.line);
        return bad_record(documents, false, err);
    }
    *piece = (Piece){.pair = pair, .first = true, .bytes = (pair->source.count + pair->target.count) * sizeof(int32_t)};
    at->cut_sources += pair->source_cut;
    at->cut_targets += pair->target_cut;
    pass_document(documents);
    return FOUND_PIECE;
}

Found documents_next(Documents *documents, Piece *piece, Error *err)
{
    if (documents->record.text)
        return next_piece(documents, piece);
    while (!epoch_is_over(documents)) {
        if (!documents->records) {
            const char *path = obtain_file(documents, err);
            if (!path)
                return FOUND_FAILURE;
            if (!open_file(documents, path, err))
                return bad_record(documents, true, err);
        }
        Record record = {0};
        RecordStatus status = records_next(documents->records, &record, err);
        if (status == RECORD_OK) {
            documents->record = record;
            return documents->reading.settings->task == TASK_FT ? take_pair(documents, piece, err)
                                                                : take_text(documents, piece);
        }
        if (status != RECORD_END)
            return bad_record(documents, status == RECORD_BROKEN, err);
        leave_file(documents);
    }
    return end_epoch(documents);
}

Position documents_position(const Documents *documents)
{
    return documents->at;
}

int64_t documents_file(const Documents *documents)
{
    return documents->file;
}

double documents_share_read(const Documents *documents)
{
    double partly = documents->records ? records_share_read(documents->records) * current_file(documents)->size : 0;
    return (documents->stored_read + partly) / max64(documents->stored_size, 1);
}

bool documents_start_with_pair(const Reading *reading)
{
    AUTO(Documents) *documents = documents_open(reading, (Position){0});
    Error ignored;
    Record record;
    const char *path = obtain_file(documents, &ignored);
    documents->records = path ? records_open(path, &(RecordOptions){.whole_rows = true}, &ignored) : NULL;
    return documents->records && records_next(documents->records, &record, &ignored) == RECORD_OK &&
           is_pair(record.fields);
}

void advise_on_bad_record(Error *err)
{
    error_append(err, "; repair the file, or pass over bad records with data.on_error=skip");
}

void report_cuts(const Reading *reading, int64_t sources, int64_t targets, int64_t pairs, bool all)
{
    if (sources + targets > 0)
        report_warning(reading->reporter,
                       "of the %s%" PRId64 " pairs in %s, %" PRId64 " are cut to data.max_seq_len=%" PRId64
                       " and %" PRId64 " to data.max_target_len=%" PRId64,
                       all ? "" : "first ", pairs, reading->source->name, sources, reading->settings->data.max_seq_len,
                       targets, reading->settings->data.max_target_len);
}
