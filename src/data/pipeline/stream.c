/* Mixes the sources' rows and makes examples of them. The cursor is
 *
 *     {"version": 2, "sources": [one Cursor each], "stopped_at": {"split": "train", "source": 0, "file": 3}}
 *
 * where "stopped_at" is present only after a bad record. */
#include "data/pipeline/stream.h"

#include <math.h>

#include "base/random.h"
#include "data/pairs/instructions.h"
#include "data/pipeline/indexer.h"
#include "data/pipeline/rows.h"
#include "data/pipeline/stats.h"
#include "data/sources/migration.h"
#include "tasks/denoise/objective.h"
#include "tasks/lm/synthetic.h"

enum {
    /* A row of text spans two blocks about once in so many, and a window holds the rows of 128 blocks. */
    ROWS_IN_BLOCK = 8,
    ROWS_IN_WINDOW = 1024,
    BYTES_IN_TOKEN = 4,
    SMALLEST_BLOCK = 4 * KIB,
    SMALLEST_WINDOW = 1 << 15, /* tokens */
    LARGEST_WINDOW = 1 << 20,

    /* Bytes that are tokenised before step 1, of all sources together. */
    SURVEYED_WHOLE = 4 * MIB,
    SURVEYED_SAMPLE = MIB,
    COUNTED_WHOLE = 32 * MIB,
    COUNTED_SAMPLE = 8 * MIB,
};

static const double HIGH_UNSPELT_SHARE = 0.05;

typedef struct {
    ReadOptions reading;
    SourceRows *rows;
    TableExamples *tables; /* for task=tables */
    SourceStats survey;    /* of pairs, questions and TFRecords */
    Cursor before;         /* the batch that is being made */
    bool ended;            /* only held-out sources end */
} SourceStream;

struct Stream {
    Corpus *corpus;
    StreamOptions options;
    Reporter *reporter;
    bool under_way; /* a run that has begun is not refused for a bad record: it must get to save where it stopped */
    bool pairs;     /* each record is one example; a question and its answer are a pair too */
    AskedQuestions questions;
    ObjectiveMix objective; /* for text */
    ExampleLimits limits;
    Prefetcher *prefetcher;
    SourceStream *parts;
    int64_t count;
    StreamOverlap overlap;
    bool warned_of_unknown;
};

static bool is_training(const Stream *stream)
{
    return stream->options.split == SPLIT_TRAIN;
}

static bool choose_objective(Stream *stream, Error *err)
{
    if (stream->pairs)
        return true;
    if (corpus_is_synthetic(stream->corpus) && stream->count == 0)
        return synthetic_check(corpus_settings(stream->corpus), &stream->objective.limits, err);
    bool has_text = corpus_has_text(stream->corpus, stream->options.split);
    const Sources *sources = corpus_sources(stream->corpus, stream->options.split);
    for (int64_t s = 0; s < sources->count && corpus_settings(stream->corpus)->task == TASK_PT; s++)
        if (sources->items[s].tokenised)
            return refuse(err, "%s holds TFRecords, which only task=lm reads", sources->items[s].name);
    if (!stream->options.tokenizer && (has_text || corpus_settings(stream->corpus)->task == TASK_PT))
        return refuse(err, "text needs a tokenizer: name one with model.tokenizer=, or train one with vocab.size=");
    if (stream->options.tokenizer &&
        !check_tokenizer_fits(stream->options.tokenizer, stream->options.model_vocabulary, err))
        return false;
    return objective_mix(corpus_settings(stream->corpus), stream->options.tokenizer, &stream->objective, err);
}

/* Pairs come fully shuffled, except under a cap, which fixes their order. The sources of a mixture share the memory. */
static int64_t window_tokens(const Stream *stream, const ReadOptions *reading)
{
    int64_t wanted = !is_training(stream) || reads_sequences(reading) ? 0
                     : reading->source->cap > 0                       ? LARGEST_WINDOW
                                                                      : ROWS_IN_WINDOW * stream->objective.row_length;
    return max64(min64(wanted, LARGEST_WINDOW) / stream->count, SMALLEST_WINDOW) /
           max64(stream->options.window_divisor, 1);
}

static bool has_index(const Source *source)
{
    return source->index || source->whole;
}

/* Tokenises all of a source that is within its share of `whole` bytes, and otherwise a sample of it. */
static bool collect_stats(const Stream *stream, const SourceStream *part, int64_t whole, int64_t sample,
                          SourceStats *stats, Error *err)
{
    ReadOptions reading = part->reading;
    const Source *source = reading.source;
    bool is_small =
        source->scale <= 1 && (has_index(source) ? source_amount(source).bytes : 0) <= whole / stream->count;
    reading.coverage = READS_SAMPLE;
    if (!source_stats_add(&reading, stream->options.threads, (is_small ? 2 * whole : sample) / stream->count, stats,
                          err))
        return false;
    stats->complete &= source->scale <= 1;
    return true;
}

/* One missing character may be too rare for the share of unknown tokens to show, and still spoil a whole class. */
static void warn_of_unspelt_targets(const Stream *stream, const SourceStream *part)
{
    const SourceStats *survey = &part->survey;
    if (survey->targets_with_unknown > HIGH_UNSPELT_SHARE * survey->documents)
        report_warning(stream->reporter,
                       "%.0f%% of the %stargets in %s have characters that the vocabulary lacks, so the model cannot "
                       "write them; pawl inspect shows those as <unk>, and pawl vocab add gives a model more tokens",
                       100.0 * survey->targets_with_unknown / survey->documents,
                       is_training(stream) ? "" : "validation ", part->reading.source->name);
}

/* Small TFRecords, like everything that is indexed, are checked to their ends before step 1. */
static bool survey_sequences(const Stream *stream, SourceStream *part, Error *err)
{
    enum { CHECKED = 8 * MIB };
    const DataFiles *files = &part->reading.source->files;
    if (stream->under_way && data_files_are_remote(files)) /* its first shard would be downloaded for an estimate */
        return true;
    bool checks = corpus_settings(stream->corpus)->data.on_error == ON_ERROR_STOP && !stream->under_way;
    int64_t bytes = checks && data_files_size(files) <= CHECKED ? 8 * CHECKED : SURVEYED_SAMPLE;
    if (!source_stats_add(&part->reading, 1, bytes, &part->survey, err))
        return stream->under_way; /* the loop meets it again */
    if (!checks || part->survey.bad == 0)
        return true;
    refuse(err, "%s", part->survey.problems.items[0]);
    advise_on_bad_record(err);
    return false;
}

static bool survey_part(Stream *stream, SourceStream *part, Error *err)
{
    const Source *source = part->reading.source;
    const SourceStats *survey = &part->survey;
    if (reads_sequences(&part->reading) && !survey_sequences(stream, part, err))
        return false;
    if (stream->pairs && !collect_stats(stream, part, SURVEYED_WHOLE, SURVEYED_SAMPLE, &part->survey, err))
        return false;
    bool empty = source->index ? index_totals(source->index).entries == 0 && !source->streamed
                               : !source->whole && survey->complete && survey->documents == 0;
    if (empty && !is_training(stream) && stream->pairs)
        return refuse(err, "data.valid: %s is empty: it holds no pairs; data.valid=none evaluates nothing",
                      source_place(source));
    if (empty && !is_training(stream))
        report_warning(stream->reporter, "data.valid: %s holds nothing to evaluate", source->name);
    report_cuts(&part->reading, survey->cut_sources, survey->cut_targets, survey->documents, survey->complete);
    warn_of_unspelt_targets(stream, part);
    return true;
}

/* Questions are all read beforehand, so a bad one stops a run before its first step or never. */
static bool survey_questions(Stream *stream, SourceStream *part, Error *err)
{
    const StreamOptions *options = &stream->options;
    const Source *source = part->reading.source;
    const char *key = split_key(options->split);
    if (!options->tokenizer)
        return refuse(err, "tables need a tokenizer: name a WordPiece vocabulary with model.tokenizer=");
    if (!check_tokenizer_fits(options->tokenizer, options->model_vocabulary, err) ||
        !(part->tables = table_examples_new(source, options->tokenizer, options->tables, err)))
        return false;
    table_examples_report(part->tables, source->whole ? "held out" : key, !is_training(stream), stream->reporter);
    table_examples_list(part->tables, &stream->questions);
    const QuestionTally *tally = table_examples_tally(part->tables);
    part->survey = (SourceStats){.complete = true, .documents = tally->usable, .longest = tally->longest};
    if (tally->bad > 0 && part->reading.settings->data.on_error == ON_ERROR_STOP && !stream->under_way) {
        *err = tally->first_bad;
        advise_on_bad_record(err);
        return false;
    }
    if (tally->questions == 0 && !source->whole)
        return refuse(err, "%s: %s is empty: it holds no questions", key, source->name);
    return tally->usable > 0 || !is_training(stream) ||
           refuse(err, "%s: no question of %s can be learned from: %s", key, source->name, tally->left_out.items[0]);
}

static InputSpec input_spec_of(const Stream *stream)
{
    const Settings *settings = corpus_settings(stream->corpus);
    const StreamOptions *options = &stream->options;
    return (InputSpec){options->tokenizer, options->model_vocabulary, options->source_is_prompt, options->longest,
                       .caps = {settings->data.max_seq_len, settings->data.max_target_len}};
}

static bool read_cursor(const Stream *stream, int64_t number, Cursor *cursor, Error *err)
{
    const Json *stored = json_get(stream->options.cursor, "sources");
    if (!stream->options.cursor)
        return true;
    if (json_length(stored) != stream->count)
        return refuse(err, "the stored data position is for %" PRId64 " sources, and %s has %" PRId64,
                      json_length(stored), split_key(stream->options.split), stream->count);
    if (!is_version_1(stream->options.cursor))
        return cursor_from_json(json_at(stored, number), cursor, err);
    const ReadOptions *reading = &stream->parts[number].reading;
    if (!reads_sequences(reading) && reading->settings->task != TASK_TABLES)
        report_note(stream->reporter,
                    "this run was stored in format version 1, which read %s from front to back. The remaining order is "
                    "new, and is drawn over all of it; what was held out stays held out",
                    reading->source->name);
    return migration_cursor(json_at(stored, number), reading, stream->objective.row_length, cursor, err);
}

/* The prefetcher's threads would do the same, but could not show their progress. They meet any fault again. */
static void index_round_at(const ReadOptions *reading, Position at)
{
    if (!reading->source->streamed || !reading->source->index || !reading->shuffle)
        return;
    AUTO(Documents) *documents = documents_open(reading, at);
    Piece piece;
    documents_next(documents, &piece, &(Error){0});
}

static bool open_part(Stream *stream, int64_t number, Error *err)
{
    const Settings *settings = corpus_settings(stream->corpus);
    const Source *source = &corpus_sources(stream->corpus, stream->options.split)->items[number];
    /* Held-out noise ignores the seed, so that any two models are scored on the same examples. */
    uint64_t key = is_training(stream) ? random_fold_name(settings->seed, "data") : random_fold_name(0, "held out");
    SourceStream *part = &stream->parts[number];
    part->reading = (ReadOptions){
        .settings = settings,
        .source = source,
        .input_spec = input_spec_of(stream),
        .shuffle = is_training(stream),
        .key = random_fold(key, number),
        .block_bytes = max64(stream->objective.row_length * ROWS_IN_BLOCK * BYTES_IN_TOKEN, SMALLEST_BLOCK),
        .wants_answers = !is_training(stream),
        .reporter = stream->reporter,
    };
    Cursor cursor = {0};
    if (!read_cursor(stream, number, &cursor, err) ||
        (settings->task == TASK_TABLES ? !survey_questions(stream, part, err) : !survey_part(stream, part, err)))
        return false;
    if (part->tables)
        cursor.skipped = table_examples_tally(part->tables)->bad;
    else if (source->index && !source->streamed)
        cursor.skipped = index_totals(source->index).bad;
    index_round_at(&part->reading, cursor.start);
    RowsOptions options = {.corpus = stream->corpus,
                           .split = stream->options.split,
                           .number = number,
                           .reading = part->reading,
                           .prefetcher = stream->prefetcher,
                           .row_length = stream->objective.row_length,
                           .window_tokens = window_tokens(stream, &part->reading),
                           .cuts_reported = part->survey.cut_sources + part->survey.cut_targets,
                           .in_memory = part->tables != NULL,
                           .count = part->survey.documents};
    part->rows = rows_new(&options, cursor);
    return true;
}

static ExampleLimits limits_of_pairs(const Stream *stream)
{
    ExampleLimits limits = {1, 1};
    for (const SourceStream *part = stream->parts; part < stream->parts + stream->count; part++) {
        if (!part->survey.complete)
            return part->reading.input_spec.caps;
        limits.source = max64(limits.source, part->survey.longest.source);
        limits.target = max64(limits.target, part->survey.longest.target);
    }
    return limits;
}

static void warn_of_unknown(Stream *stream)
{
    for (int64_t s = 0; s < stream->count && is_training(stream) && !stream->warned_of_unknown; s++) {
        TokenCounts stats = rows_token_counts(stream->parts[s].rows);
        if (stats.unknown <= HIGH_UNKNOWN_SHARE * stats.tokens)
            continue;
        stream->warned_of_unknown = true;
        report_warning(stream->reporter,
                       "%.1f%% of the tokens of %s are unknown to the vocabulary, so that text is lost; see it with "
                       "pawl inspect, and choose another model or train a vocabulary with vocab.size=",
                       100.0 * stats.unknown / stats.tokens, stream->parts[s].reading.source->name);
    }
}

/* Fills the first windows. In a run that is under way, stream_next() will meet any fault again. */
static bool begin(Stream *stream, Error *err)
{
    for (SourceStream *part = stream->parts; part < stream->parts + stream->count; part++) {
        Cursor cursor = rows_cursor(part->rows);
        Row row;
        Error problem;
        if (part->reading.source->whole)
            continue;
        bool found = rows_peek(part->rows, &row, &problem);
        /* A repair changes nothing before the bad record, so the cursor's own row is still there. */
        if (found && rows_cursor(part->rows).window != cursor.window)
            return refuse(err, "%s: %s ends before the place that the run had reached, so it is not the run's data",
                          split_key(stream->options.split), part->reading.source->name);
        if (found)
            continue;
        if (!stream->under_way) {
            *err = problem;
            return false;
        }
        rows_move_to(part->rows, cursor);
    }
    warn_of_unknown(stream);
    return true;
}

Stream *stream_open(Corpus *corpus, const StreamOptions *options, Reporter *reporter, Error *err)
{
    AUTO(Stream) *stream = NEW(Stream);
    *stream = (Stream){.corpus = corpus, .options = *options, .reporter = reporter};
    stream->under_way = options->cursor || corpus_is_continued(corpus);
    stream->pairs = corpus_settings(corpus)->task == TASK_FT || corpus_settings(corpus)->task == TASK_TABLES;
    stream->count = corpus_sources(corpus, options->split)->count;
    stream->parts = NEW_ARRAY(SourceStream, stream->count);
    if ((is_training(stream) && !corpus_has_training_data(corpus, err)) || !choose_objective(stream, err) ||
        !corpus_prepare(corpus, options->split, input_spec_of(stream), reporter, err))
        return NULL;
    stream->prefetcher = prefetcher_new(stream->count, options->tokenizer, corpus_encode_mode(corpus_settings(corpus)),
                                        options->threads, err);
    if (!stream->prefetcher)
        return NULL;
    for (int64_t s = 0; s < stream->count; s++)
        if (!open_part(stream, s, err))
            return NULL;
    if (!begin(stream, err))
        return NULL;
    stream->limits = stream->pairs ? limits_of_pairs(stream) : stream->objective.limits;
    stream->options.cursor = NULL;
    if (!is_training(stream))
        stream->overlap =
            corpus_overlap(corpus, options->trained_on ? options->trained_on : corpus, input_spec_of(stream));
    return TAKE(stream);
}

void stream_close(Stream *stream)
{
    if (stream->prefetcher)
        prefetcher_free(stream->prefetcher);
    for (int64_t s = 0; s < stream->count; s++) {
        if (stream->parts[s].rows)
            rows_free(stream->parts[s].rows);
        if (stream->parts[s].tables)
            table_examples_free(stream->parts[s].tables);
        source_stats_free(&stream->parts[s].survey);
    }
    free(stream->questions.items);
    free(stream->parts);
    free(stream);
}

ExampleLimits stream_limits(const Stream *stream)
{
    return stream->limits;
}

/* The source that is furthest behind its share, by (rows + 1/2) / share. Every stretch of examples then has the right
 * proportions, and the row counts are all the state there is. */
static SourceStream *next_part(Stream *stream)
{
    SourceStream *best = NULL;
    __int128 best_due = 0;
    for (SourceStream *part = stream->parts; part < stream->parts + stream->count; part++) {
        __int128 due = 2 * rows_cursor(part->rows).rows + 1;
        if (!part->ended && (!best || due * best->reading.source->share < best_due * part->reading.source->share)) {
            best = part;
            best_due = due;
        }
    }
    return best;
}

static bool add_example(const Stream *stream, const SourceStream *part, const Row *row, Batch *batch, Error *err)
{
    uint64_t key = random_fold(random_fold_name(part->reading.key, "noise"), rows_cursor(part->rows).rows);
    if (part->tables)
        return table_examples_add(part->tables, row->number, key, batch, err);
    if (stream->pairs)
        batch_add(batch, row->tokens, row->length, row->target, row->target_length);
    else
        objective_add_example(&stream->objective, row->tokens, row->length, key, batch);
    if (row->answer)
        ARRAY_PUSH(&batch->answers, answer_copy(row->answer));
    return true;
}

static bool fill_batch(Stream *stream, int64_t examples, Batch *batch, Error *err)
{
    bool keeps_epochs_apart = stream->pairs && stream->count == 1;
    while (batch->examples < examples) {
        SourceStream *part = next_part(stream);
        Row row = {0};
        if (part && !rows_peek(part->rows, &row, err))
            return false;
        if (!part || (row.opens_epoch && keeps_epochs_apart && batch->examples > 0))
            break;
        part->ended = row.is_end;
        if (part->ended)
            continue;
        if (max64(batch->source.count, batch->target.count) + stream->limits.source + stream->limits.target > INT32_MAX)
            return refuse(err, "a batch of %" PRId64 " examples has over 2^31 tokens; lower optim.batch_size",
                          examples);
        if (!add_example(stream, part, &row, batch, err))
            return false;
        rows_advance(part->rows);
    }
    return true;
}

bool stream_next(Stream *stream, int64_t examples, Batch *batch, Error *err)
{
    for (int64_t s = 0; s < stream->count; s++)
        stream->parts[s].before = rows_cursor(stream->parts[s].rows);
    batch_clear(batch);
    if (is_training(stream) && corpus_is_synthetic(stream->corpus))
        synthetic_fill(batch, examples, stream->limits, stream->options.tokenizer);
    if ((!is_training(stream) || corpus_check_files(stream->corpus, err)) && fill_batch(stream, examples, batch, err)) {
        if (is_training(stream))
            corpus_forget_stop(stream->corpus);
        warn_of_unknown(stream);
        return true;
    }
    batch_clear(batch);
    for (int64_t s = 0; s < stream->count; s++) {
        rows_move_to(stream->parts[s].rows, stream->parts[s].before);
        stream->parts[s].ended = false;
    }
    return false;
}

void stream_watch(Stream *stream, Interrupt *interrupt)
{
    prefetcher_watch(stream->prefetcher, interrupt);
}

void stream_rewind(Stream *stream)
{
    for (SourceStream *part = stream->parts; part < stream->parts + stream->count; part++) {
        Cursor at = rows_cursor(part->rows);
        if (at.rows > 0)
            rows_move_to(part->rows, (Cursor){.skipped = at.skipped});
        part->ended = false;
    }
}

void stream_skip_to(Stream *stream, int64_t file, int64_t records)
{
    /* Not the first window, which must have rows: the epoch may end right here. */
    rows_move_to(stream->parts[0].rows,
                 (Cursor){.start = {.file = file, .place = {records, .offset = -1}}, .window = 1});
}

StreamOverlap stream_overlap(const Stream *stream)
{
    return stream->overlap;
}

const AskedQuestions *stream_questions(const Stream *stream)
{
    return &stream->questions;
}

Json *stream_cursor(const Stream *stream)
{
    Json *cursor = json_new_object();
    json_set(cursor, "version", json_new_integer(DATA_FORMAT_VERSION));
    Json *sources = json_set(cursor, "sources", json_new_array());
    for (int64_t s = 0; s < stream->count; s++) {
        Cursor at = rows_cursor(stream->parts[s].rows);
        json_push(sources, cursor_to_json(&at));
    }
    if (corpus_stop(stream->corpus))
        json_set(cursor, "stopped_at", json_clone(corpus_stop(stream->corpus)));
    return cursor;
}

int64_t stream_skipped(const Stream *stream)
{
    int64_t skipped = 0;
    for (int64_t s = 0; s < stream->count; s++)
        skipped += rows_cursor(stream->parts[s].rows).skipped;
    return skipped;
}

static int64_t pairs_in_epoch(const SourceStream *part)
{
    const Source *source = part->reading.source;
    if (part->survey.complete)
        return part->survey.documents;
    return source->instructions
               ? min64(source->instructions->instances.count, source->cap > 0 ? source->cap : INT64_MAX)
               : source_amount(source).documents;
}

/* From the tokens that `bytes` of the source gave. */
static double tokens_in_epoch(const SourceStream *part, int64_t tokens, int64_t bytes)
{
    const Source *source = part->reading.source;
    double all = has_index(source) ? (double)source_amount(source).bytes
                                   : (double)part->survey.bytes / fmax(part->survey.share_read, 1e-12);
    return bytes > 0 ? all * (double)tokens / (double)bytes : all / BYTES_IN_TOKEN;
}

double stream_estimate_examples(const Stream *stream)
{
    double examples = corpus_is_synthetic(stream->corpus) ? INFINITY : 0;
    for (const SourceStream *part = stream->parts; part < stream->parts + stream->count; part++) {
        TokenCounts seen = rows_token_counts(part->rows);
        examples += stream->pairs
                        ? (double)pairs_in_epoch(part)
                        : tokens_in_epoch(part, seen.tokens, seen.bytes) / (double)stream->objective.row_length;
    }
    return examples;
}

/* Leaves `*exact` alone if the count is. */
static bool count_rows(const Stream *stream, const SourceStream *part, int64_t *rows, bool *exact, Error *err)
{
    AUTO_SOURCE_STATS stats = {0};
    if (reads_sequences(&part->reading) ? !source_stats_add(&part->reading, 1, INT64_MAX, &stats, err)
                                        : !collect_stats(stream, part, COUNTED_WHOLE, COUNTED_SAMPLE, &stats, err))
        return false;
    *exact &= stats.complete;
    int64_t tokens = stats.complete ? stats.tokens : llround(tokens_in_epoch(part, stats.tokens, stats.bytes));
    int64_t length = stream->objective.row_length;
    *rows += tokens / length + (!is_training(stream) && tokens % length >= SHORTEST_ROW);
    return true;
}

bool stream_count_examples(Stream *stream, int64_t *examples, Error *err)
{
    bool exact = true;
    *examples = 0;
    for (const SourceStream *part = stream->parts; part < stream->parts + stream->count; part++) {
        if (!stream->pairs && !count_rows(stream, part, examples, &exact, err))
            return false;
        *examples += stream->pairs ? pairs_in_epoch(part) : 0;
        exact &= part->reading.source->scale <= 1;
    }
    if (!exact)
        report_note(stream->reporter, "an epoch has about %" PRId64 " examples, judging by a sample of the data",
                    *examples);
    return true;
}
