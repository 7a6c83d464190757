#include "data/pipeline/indexer.h"

#include <math.h>

#include "base/checksum.h"
#include "base/files.h"
#include "base/random.h"
#include "base/utf8.h"
#include "base/words.h"
#include "data/pairs/chats.h"
#include "data/pairs/column_guess.h"
#include "data/pipeline/pieces.h"
#include "data/sources/file_reader.h"
#include "data/sources/identity.h"
#include "formats/records/columns.h"
#include "pawl.h"

enum {
    INDEX_FORMAT = 5,            /* raise it when a reader changes what it gives, so that cached indexes are rebuilt */
    HOPELESS_BAD_RECORDS = 1000, /* so many before any good one mean a wrong column or format */
    RECORDS_BETWEEN_REPORTS = 1024,
    CELL_BYTES = 8 * KIB,
};

/* A file that stays open after one slice, in case the next round goes on from there. */
typedef struct {
    FileReader *reader;
    int64_t file, reached;
} OpenFile;

struct Indexer {
    IndexerOptions options;
    ShardCache *shards; /* if any file is on the hub */
    atomic_bool cancelled;
    ARRAY(OpenFile) open;
};

/* An index that is being built. */
typedef struct {
    Indexer *indexer;
    Index *index;
    int64_t most_bytes;
    bool too_large;
    int64_t bad, damaged_file;
    Json *notes;
    Progress progress;

    Cutter cutter;
    Pair pair;
    Buffer packed;
} Build;

Indexer *indexer_new(const IndexerOptions *options)
{
    Indexer *indexer = NEW(Indexer);
    indexer->options = *options;
    indexer->shards = shard_cache_for(options->source, options->settings);
    return indexer;
}

static void close_files_except(Indexer *indexer, const FileSlices *slices)
{
    int64_t kept = 0;
    for (int64_t o = 0; o < indexer->open.count; o++) {
        const OpenFile *open = &indexer->open.items[o];
        bool needed = false;
        for (int64_t i = 0; i < slices->count; i++)
            needed |= slices->items[i].file == open->file;
        if (needed)
            indexer->open.items[kept++] = *open;
        else
            file_reader_close(open->reader);
    }
    indexer->open.count = kept;
}

void indexer_free(Indexer *indexer)
{
    if (indexer->open.count > 0)
        close_files_except(indexer, &(FileSlices){0});
    free(indexer->open.items);
    RELEASE(shard_cache_free, indexer->shards);
    free(indexer);
}

void indexer_cancel(Indexer *indexer)
{
    indexer->cancelled = true;
    if (indexer->shards)
        shard_cache_cancel(indexer->shards);
}

void advise_on_bad_record(Error *err)
{
    error_append(err, "; repair the file, or pass over bad records with data.on_error=skip");
}

/* The notes are {"problems": [{"file": 3, "message": ", line 7: ..."}], "layout", "source", "unused", "note",
 * "paragraphs"}. They name files by number, so that a cached index still serves after the data has moved. */

static void note_problem(Build *build, int64_t file, const Error *problem)
{
    const char *path = build->indexer->options.source->files.items[file].path;
    bool names_file = starts_with(problem->message, path);
    const char *rest = problem->message + (names_file ? strlen(path) : 0);
    AUTO_FREE char *message = utf8_mended(rest, (int64_t)strlen(rest));
    Json *note = json_push(json_get(build->notes, "problems"), json_new_object());
    json_set(note, "file", json_new_integer(file));
    json_set(note, "after_name", json_new_bool(names_file));
    json_set(note, "message", json_new_string(message));
    for (int i = 0; i < problem->hint_count;
         i++) { /* a reader's hints are single words, which the message spells out */
        Json *span =
            json_push(i ? json_get(note, "hints") : json_set(note, "hints", json_new_array()), json_new_array());
        json_push(span, json_new_integer((int64_t)strlen(problem->message) - problem->hints[i].start));
        json_push(span, json_new_integer(problem->hints[i].end - problem->hints[i].start));
    }
}

int64_t index_problem(const Index *index, const Source *source, int64_t number, Error *problem)
{
    const Json *note = json_at(json_get(index_notes(index), "problems"), number);
    int64_t file = json_as_integer(json_get(note, "file"), 0);
    refuse(problem, "%s%s", json_as_bool(json_get(note, "after_name"), false) ? source->files.items[file].path : "",
           json_as_string(json_get(note, "message"), ""));
    const Json *spans = json_get(note, "hints"); /* each is [distance from the message's end, length] */
    int size = (int)strlen(problem->message);
    for (int i = 0, end = 0; i < min64(json_length(spans), COUNT_OF(problem->hints)); i++) {
        int64_t from_end = json_as_integer(json_at(json_at(spans, i), 0), 0),
                length = json_as_integer(json_at(json_at(spans, i), 1), 0);
        if (length <= 0 || length > from_end || from_end > size - end)
            break;
        int start = size - (int)from_end;
        end = start + (int)length;
        problem->hints[problem->hint_count++] =
            (ErrorHint){hint_word("%.*s", end - start, problem->message + start), start, end};
    }
    return file;
}

static void note_once(Json *notes, const char *key, const char *text)
{
    if (text && !json_has(notes, key))
        json_set(notes, key, json_new_string(text));
}

static void note_reading(Json *notes, const FileReader *reader, int64_t file)
{
    if (records_chose_paragraphs(reader->records) && !json_has(notes, "paragraphs"))
        json_set(notes, "paragraphs", json_new_integer(file));
    if (!reader->pairs)
        return;
    note_once(notes, "layout", pair_reader_layout(reader->pairs));
    note_once(notes, "note", pair_reader_note(reader->pairs));
    note_once(notes, "source", pair_reader_unusual_source(reader->pairs));
    AUTO_STRINGS targets = pair_reader_unusual_targets(reader->pairs);
    Json *list = targets.count > 0 && !json_has(notes, "targets") ? json_set(notes, "targets", json_new_array()) : NULL;
    for (int64_t i = 0; list && i < targets.count; i++)
        json_push(list, json_new_string(targets.items[i]));
    const Strings *unused = pair_reader_unused_columns(reader->pairs);
    for (int64_t i = 0; i < unused->count; i++)
        json_set(json_get(notes, "unused"), unused->items[i], NULL);
}

const char *index_layout(const Index *index)
{
    return json_as_string(json_get(index_notes(index), "layout"), NULL);
}

const char *index_unusual_source(const Index *index)
{
    return json_as_string(json_get(index_notes(index), "source"), NULL);
}

const Json *index_unusual_targets(const Index *index)
{
    return json_get(index_notes(index), "targets");
}

const Json *index_unused_columns(const Index *index)
{
    return json_get(index_notes(index), "unused");
}

void index_report_reading(const Index *index, const Source *source, Reporter *reporter)
{
    const Json *notes = index_notes(index);
    if (json_has(notes, "paragraphs"))
        report_note(reporter,
                    "%s has empty lines, so its documents run from one empty line to the next; data.documents=lines "
                    "would make each line one",
                    source->files.items[json_as_integer(json_get(notes, "paragraphs"), 0)].path);
    bool has_chats = index_layout(index) && equal(index_layout(index), CHAT_LAYOUT);
    if (has_chats)
        report_note(reporter, "%s holds conversations, of which the assistant's replies are learnt", source->name);
    else if (index_layout(index))
        report_note(reporter, "%s is read in the layout of %s", source->name, index_layout(index));
    if (json_has(notes, "note"))
        report_note(reporter, "%s: %s", source->name, json_as_string(json_get(notes, "note"), ""));
    AUTO_STRINGS unused = {0};
    for (JsonMember column = json_first(index_unused_columns(index)); column.key; column = json_next(column))
        if (!is_id_column(column.key))
            ARRAY_PUSH(&unused, string_copy(column.key));
    Error list = {0};
    error_append_columns(&list, &unused);
    if (unused.count > 0)
        report_note(reporter, "%s: the model does not see the column%s %s%s", source->name,
                    unused.count == 1 ? "" : "s", list.message, has_chats ? "" : ", which data.template can add");
}

/* Whether reading may go on after the fault that `err` describes. */
static bool survive(Build *build, int64_t file, bool ends_file, Error *err)
{
    FaultPolicy policy = build->indexer->options.faults;
    if (err->kind != ERROR_INPUT)
        return false;
    if (ends_file ? policy != FAULTS_SURVIVE : policy == FAULTS_STOP) {
        if (!ends_file)
            advise_on_bad_record(err);
        build->damaged_file = file;
        return false;
    }
    if (build->bad++ < BAD_RECORDS_NAMED)
        note_problem(build, file, err);
    if (build->bad < HOPELESS_BAD_RECORDS || index_totals(build->index).entries + build->cutter.text.count > 0)
        return true;
    error_append(err, "; so far all %d records are bad", HOPELESS_BAD_RECORDS);
    return false;
}

static RecordStatus bad_pair(const FileReader *reader, int64_t line, Error *err)
{
    if (line > 0)
        error_prepend(err, "%s, line %" PRId64, reader->file->path, line);
    else /* a jump has lost count of the lines */
        error_prepend(err, "%s, the line that ends at byte %" PRId64, reader->file->path,
                      records_offset(reader->records));
    return RECORD_BAD;
}

/* These two add the file's next record. A failure to write is RECORD_BROKEN too, but is not ERROR_INPUT. */

static RecordStatus add_text(Build *build, FileReader *reader, int64_t file, Error *err)
{
    Record record;
    RecordStatus status = records_next(reader->records, &record, err);
    if (status != RECORD_OK)
        return status;
    if (build->indexer->options.source->files.items[file].dataset) /* a shard does not stay in the cache */
        record.stored_at = -1;
    return cutter_add(&build->cutter, &record, file, build->index, err) ? RECORD_OK : RECORD_BROKEN;
}

static RecordStatus add_pair(Build *build, FileReader *reader, int64_t file, Error *err)
{
    const IndexerOptions *options = &build->indexer->options;
    PairRecord record;
    RecordStatus status = pair_reader_next(reader->pairs, &record, err);
    if (status != RECORD_OK)
        return status;
    const InputSpec *input_spec = &options->input_spec;
    Buffer *packed = &build->packed;
    unsigned flags = ENTRY_FIRST | ENTRY_LAST | (record.ids ? ENTRY_IDS : 0);
    for (int64_t done = 0; record.conversation || flags & ENTRY_FIRST; flags = ENTRY_LAST) {
        packed->count = 0;
        if (record.text  ? !pair_pack_text(record.text, input_spec, &build->pair, packed, err)
            : record.ids ? !pair_pack_ids(record.ids, input_spec, &build->pair, packed, err)
                         : !pair_pack_conversation(record.conversation, input_spec, &done, packed, err))
            return bad_pair(reader, record.line, err);
        if (packed->count == 0)
            break;
        if (!index_add(build->index, packed->items, packed->count, file, -1, flags, err))
            return RECORD_BROKEN;
    }
    return RECORD_OK;
}

/* Held-out text is known by the hashes of its pieces, so a document must give the same pieces however its file is
 * sliced. Where that varies, slices are made of whole cells, and each cell is cut by itself. */
static bool has_cells(const Indexer *indexer, const FileReader *reader)
{
    return slices_vary(indexer->options.source) && file_reader_gives_fragments(reader);
}

static int64_t slice_start(const Indexer *indexer, const FileReader *reader, FileSlice slice, int64_t part)
{
    if (part >= slice.parts)
        return INT64_MAX;
    int64_t start = (int64_t)((__int128)records_extent(reader->records) * part / slice.parts);
    return has_cells(indexer, reader) ? round_up(start, CELL_BYTES) : start;
}

/* Adds the next record that starts before `end`. */
static RecordStatus add_record(Build *build, FileReader *reader, int64_t file, int64_t end, Error *err)
{
    if (reader->pairs)
        return add_pair(build, reader, file, err);
    if (!has_cells(build->indexer, reader))
        return add_text(build, reader, file, err);
    int64_t cell_end = min64(round_up(records_offset(reader->records) + 1, CELL_BYTES), end);
    records_stop_at(reader->records, cell_end);
    RecordStatus status = add_text(build, reader, file, err);
    if (status == RECORD_BROKEN || records_offset(reader->records) < cell_end)
        return status;
    if (!cutter_flush(&build->cutter, false, file, build->index, err))
        return RECORD_BROKEN;
    return status == RECORD_END && cell_end < end ? RECORD_OK : status;
}

static void show_progress(Build *build, const FileReader *reader, FileSlice slice)
{
    const IndexerOptions *options = &build->indexer->options;
    double size = (double)options->source->files.items[slice.file].size;
    double within = fmin(fmax(records_share_read(reader->records) * slice.parts - slice.part, 0), 1);
    Progress progress = build->progress;
    progress.done = min64(progress.done + (int64_t)(size * within / (double)slice.parts), progress.total - 1);
    report_progress(options->reporter, progress);
}

static bool is_full(const Build *build)
{
    int64_t most = build->indexer->options.most_documents;
    return most > 0 && index_totals(build->index).documents >= most;
}

static bool add_slice(Build *build, FileReader *reader, FileSlice slice, Error *err)
{
    int64_t end = slice_start(build->indexer, reader, slice, slice.part + 1), next_report = 0;
    RecordStatus status = RECORD_OK;
    if (!records_skip_to(reader->records, slice_start(build->indexer, reader, slice, slice.part), err))
        return survive(build, slice.file, true, err);
    records_stop_at(reader->records, end);
    for (int64_t count = 0; status != RECORD_END && status != RECORD_BROKEN && !is_full(build); count++) {
        status = add_record(build, reader, slice.file, end, err);
        if ((status == RECORD_BAD || status == RECORD_BROKEN) &&
            !survive(build, slice.file, status == RECORD_BROKEN, err))
            return false;
        if (build->indexer->cancelled)
            return failure(err, "the reading of the data was interrupted");
        build->too_large = index_stored_bytes(build->index) > build->most_bytes;
        if (build->too_large)
            return refuse(err, "%s expands to over %s, far more than its start suggests; decompress it first",
                          build->indexer->options.source->files.items[slice.file].path,
                          human_bytes((double)build->most_bytes).text);
        if (count % RECORDS_BETWEEN_REPORTS == 0 || index_totals(build->index).bytes >= next_report) {
            show_progress(build, reader, slice);
            next_report = index_totals(build->index).bytes + MIB;
            if (!report_goes_on(build->indexer->options.reporter, err))
                return false;
        }
    }
    return cutter_flush(&build->cutter, end == INT64_MAX, slice.file, build->index, err);
}

static FileReader *take_open_file(Indexer *indexer, FileSlice slice)
{
    for (int64_t i = 0; i < indexer->open.count; i++) {
        OpenFile open = indexer->open.items[i];
        if (open.file != slice.file)
            continue;
        indexer->open.items[i] = indexer->open.items[--indexer->open.count];
        if (open.reached <= slice_start(indexer, open.reader, slice, slice.part))
            return open.reader;
        file_reader_close(open.reader);
    }
    return NULL;
}

/* `slices` are all of one file. */
static bool add_file(Build *build, const FileSlice *slices, int64_t count, Error *err)
{
    Indexer *indexer = build->indexer;
    const IndexerOptions *options = &indexer->options;
    int64_t file = slices->file;
    FileReadOptions reading = {options->settings,
                               options->source,
                               reads_pairs(options->settings) ? READ_PAIRS : READ_TEXT,
                               .source_is_prompt =
                                   options->input_spec.source_is_prompt && !wraps_pairs(&options->input_spec),
                               .shards = indexer->shards,
                               .cancelled = &indexer->cancelled,
                               .reporter = options->reporter};
    AUTO(FileReader) *reader = take_open_file(indexer, *slices);
    bool obtained;
    if (!reader && !(reader = file_reader_open(&reading, file, &obtained, err)))
        return obtained && survive(build, file, true, err);
    for (int64_t i = 0; i < count; i++) {
        if (!add_slice(build, reader, slices[i], err))
            return false;
        build->progress.done += options->source->files.items[file].size / slices[i].parts;
    }
    note_reading(build->notes, reader, file);
    bool has_room = indexer->open.count < 2 * options->source->streaming.group_files;
    if (options->keeps_files_open && has_room && count == 1 && slices->part + 1 < slices->parts &&
        !records_can_jump(reader->records)) {
        int64_t reached = slice_start(indexer, reader, *slices, slices->part + 1);
        ARRAY_PUSH(&indexer->open, (OpenFile){TAKE(reader), file, reached});
    }
    return true;
}

static bool add_files(Build *build, const FileSlices *slices, Error *err)
{
    const IndexerOptions *options = &build->indexer->options;
    for (int64_t i = 1; i < slices->count && options->most_documents == 0; i++) {
        const DataFile *file = &options->source->files.items[slices->items[i].file];
        if (file->dataset)
            shard_prefetch(build->indexer->shards, file->dataset, file->shard);
    }
    for (int64_t first = 0, next = 0; first < slices->count && !is_full(build); first = next) {
        while (next < slices->count && slices->items[next].file == slices->items[first].file)
            next++;
        bool added = add_file(build, slices->items + first, next - first, err);
        /* A file that was edited during indexing is the likely cause of any error, and must not be cached under its old
         * key. */
        if (!identity_check_file(options->source, slices->items[first].file, err)) {
            build->damaged_file = -1;
            build->too_large = false;
            return false;
        }
        if (!added)
            return false;
    }
    return true;
}

static Index *build_index(Indexer *indexer, const FileSlices *slices, Index *empty, int64_t most_bytes, bool *too_large,
                          int64_t *damaged_file, Error *err)
{
    const IndexerOptions *options = &indexer->options;
    AUTO(Index) *index = empty;
    AUTO(Json) *notes = json_new_object();
    json_set(notes, "problems", json_new_array());
    json_set(notes, "unused", json_new_object());
    Build build = {indexer, index, most_bytes, .damaged_file = -1, .notes = notes};
    build.progress = (Progress){"indexing", .total = (int64_t)slices_stored_bytes(options->source, slices) + 1};
    bool built = add_files(&build, slices, err) && index_seal(index, build.bad, notes, err);
    build.progress.done = build.progress.total;
    report_progress(options->reporter, build.progress);
    free(build.cutter.text.items);
    free(build.packed.items);
    pair_free(&build.pair);
    *too_large = build.too_large;
    *damaged_file = build.damaged_file;
    return built ? TAKE(index) : NULL;
}

static uint64_t fold_text(uint64_t key, const char *text)
{
    return random_fold_name(key, text ? text : "");
}

/* A hash of everything that the index depends on. Of a file's name, only the suffixes matter. */
static uint64_t key_of(const IndexerOptions *options, const FileSlices *slices)
{
    const Settings *settings = options->settings;
    const InputSpec *input_spec = &options->input_spec;
    uint64_t key = random_fold(fold_text(INDEX_FORMAT, pawl_version()), options->most_documents);
    key = random_fold(fold_text(key, settings->data.encoding), options->faults == FAULTS_SURVIVE);
    key = random_fold(random_fold(key, options->source->version_1), options->source->version_1_ids);
    if (reads_pairs(settings)) {
        PairFormat format = pair_format(settings, options->source->entry);
        const char *words[] = {format.source.column, format.source.template, format.target.column,
                               format.target.template, format.model_template};
        int64_t numbers[] = {input_spec->tokenizer ? tokenizer_vocabulary(input_spec->tokenizer)->size : 0,
                             input_spec->vocabulary,
                             input_spec->source_is_prompt,
                             format.ends_with_newline,
                             input_spec->chat ? (int64_t)chat_template_hash(input_spec->chat) : 0,
                             wraps_pairs(input_spec),
                             input_spec->max_positions,
                             input_spec->caps.source,
                             input_spec->caps.target};
        for (size_t i = 0; i < COUNT_OF(words); i++)
            key = fold_text(key, words[i]);
        key = random_fold(key, checksum_of(numbers, sizeof numbers));
    } else {
        key = random_fold(fold_text(key, settings->data.text_column), slices_vary(options->source));
    }
    for (int64_t s = 0; s < slices->count; s++) {
        const FileSlice *slice = &slices->items[s];
        const DataFile *file = &options->source->files.items[slice->file];
        AUTO_FREE char *name = path_name(file->path);
        int64_t numbers[] = {slice->file, slice->part,         slice->parts,
                             file->size,  (int64_t)file->hash, source_documents(options->source, settings)};
        key = random_fold(fold_text(key, strchr(name, '.')), checksum_of(numbers, sizeof numbers));
        if (options->source->known_by_ends)
            key = random_fold(key, __atomic_load_n(&file->stamp, __ATOMIC_RELAXED));
    }
    return key;
}

static Index *find_or_build(Indexer *indexer, const FileSlices *slices, int64_t *damaged_file, Error *err)
{
    const IndexerOptions *options = &indexer->options;
    const Source *source = options->source;
    uint64_t key = key_of(options, slices);
    double stored = slices_stored_bytes(source, slices), text = stored * fmax(source->streaming.expansion, 1);
    CacheEntry *none = NULL;
    bool too_large = text > (double)source->memory_bytes;
    Index *index = too_large ? NULL
                             : build_index(indexer, slices, index_create(&source->files, key, &none, err),
                                           2 * source->memory_bytes, &too_large, damaged_file, err);
    if (!too_large)
        return index;

    AUTO_FREE char *name = string_format("%016" PRIx64, key);
    AUTO(CacheEntry) *folder =
        cache_acquire(INDEX_CACHE_AREA, name, (int64_t)text, cache_limit(options->settings), err);
    if (!folder || !cache_lock(folder, &indexer->cancelled, err))
        return NULL;
    if ((index = index_load(&source->files, key, &folder)))
        return index;
    report_note(options->reporter, "indexing %s of %s; the index is cached for the next start",
                human_bytes(stored).text, source->name);
    /* A file may expand far more than its start suggested, and must not fill the disk. */
    int64_t most = (int64_t)fmax(8 * text, 16.0 * GIB);
    index = index_create(&source->files, key, &folder, err);
    return index ? build_index(indexer, slices, index, most, &too_large, damaged_file, err) : NULL;
}

Index *indexer_run(Indexer *indexer, const FileSlices *slices, int64_t *damaged_file, Error *err)
{
    *damaged_file = -1;
    if (indexer->open.count > 0)
        close_files_except(indexer, slices);
    AUTO(Index) *index = find_or_build(indexer, slices, damaged_file, err);
    if (!index || indexer->options.faults != FAULTS_STOP || index_totals(index).bad == 0)
        return TAKE(index);
    *damaged_file = index_problem(index, indexer->options.source, 0, err); /* a run that skipped had cached it */
    advise_on_bad_record(err);
    return NULL;
}
