/* Mixes the sources' rows and makes examples of them. The cursor is
 *
 *     {"version": 2, "sources": [one Cursor each], "stopped_at": {"split": "train", "source": 0, "file": 3}}
 *
 * where "stopped_at" is present only after a bad record. */
#include "data/pipeline/stream.h"

#include <math.h>

#include "base/random.h"
#include "data/dataset.h"
#include "data/pipeline/indexer.h"
#include "data/pipeline/rows.h"
#include "data/pipeline/stream_plan.h"
#include "data/pipeline/survey.h"
#include "data/sources/migration.h"

enum {
    ROWS_IN_BLOCK = 8,    /* so about one row of text in 8 spans two blocks */
    STREAMED_ROWS = 1024, /* in a window, whose files may have to be downloaded before a step can run */
    SMALLEST_BLOCK = 4 * KIB,
    SMALLEST_WINDOW = 1 << 15, /* tokens */
    LARGEST_WINDOW = 1 << 20,  /* a model learns less from smaller ones, and a resume tokenizes one again */
};

/* One source's part of the stream. */
typedef struct {
    ReadOptions reading;
    Survey survey;
    SourceRows *rows;
    void *examples; /* of a Dataset */
    Cursor before;  /* where it stood before the current batch, to go back to on failure */
    bool ended;     /* only held-out sources end */
} SourceStream;

struct Stream {
    Corpus *corpus;
    const TaskData *task;
    StreamOptions options;
    Reporter *reporter;
    bool resumed;           /* such a run is not refused for a bad record: it must get to save where it stopped */
    bool is_text;           /* otherwise each record is one example */
    ObjectiveMix objective; /* for text */
    ExampleLimits limits;
    ChatTemplate *chat; /* for pairs */
    Prefetcher *prefetcher;
    SourceStream *parts;
    int64_t count;
    StreamOverlap overlap;
    bool warned_of_unknown;
    Ids row; /* scratch */
};

static bool is_training(const Stream *stream)
{
    return stream->options.split == SPLIT_TRAIN;
}

static bool open_synthetic(Stream *stream, Error *err)
{
    const Settings *settings = corpus_settings(stream->corpus);
    if (!stream->task->is_causal)
        return refuse(err, "data.train=synthetic is for task=lm; a file of that name is ./synthetic");
    if (settings->optim.epochs > 0)
        return refuse(err, "data.train=synthetic has no end for optim.epochs to count; give optim.total_steps");
    stream->objective = objective_synthetic(settings, stream->options.tokenizer);
    return true;
}

static bool choose_objective(Stream *stream, Error *err)
{
    const StreamOptions *options = &stream->options;
    if (corpus_is_synthetic(stream->corpus) && stream->count == 0)
        return open_synthetic(stream, err);
    if (stream->task->records == RECORDS_PAIRS && options->tokenizer)
        return (stream->chat = chat_template_open(options->tokenizer, !options->source_is_prompt, err));
    if (!stream->is_text)
        return true;
    const Sources *sources = corpus_sources(stream->corpus, options->split);
    for (int64_t s = 0; s < sources->count && !stream->task->is_causal; s++)
        if (sources->items[s].tokenised)
            return refuse(err, "%s holds TFRecords, which only task=lm reads", sources->items[s].name);
    if (!options->tokenizer && (corpus_has_text(stream->corpus, options->split) || !stream->task->is_causal))
        return refuse(err, "text needs a tokenizer: name one with model.tokenizer=, or train one with vocab.size=");
    if (options->tokenizer && !check_tokenizer_fits(options->tokenizer, options->model_vocabulary, err))
        return false;
    return objective_mix(corpus_settings(stream->corpus), options->tokenizer, &stream->objective, err);
}

/* Pairs come fully shuffled, except under a cap, which fixes their order. The sources of a mixture share the memory. */
static int64_t window_tokens(const Stream *stream, const ReadOptions *reading)
{
    const Source *source = reading->source;
    int64_t wanted = !is_training(stream) || reads_sequences(reading) ? 0
                     : source->cap > 0 || (stream->is_text && !source->streamed)
                         ? LARGEST_WINDOW
                         : STREAMED_ROWS * stream->objective.row_length;
    return max64(min64(wanted, LARGEST_WINDOW) / stream->count, SMALLEST_WINDOW) /
           max64(stream->options.window_divisor, 1);
}

/* A dataset is all read beforehand, so a bad record stops a run before its first step or never. */
static bool open_dataset(const Stream *stream, SourceStream *part, Error *err)
{
    DatasetOptions options = {&part->reading, stream->options.split, stream->options.model_traits,
                              part->reading.settings->data.on_error == ON_ERROR_STOP && !stream->resumed};
    part->survey.stats.complete = true;
    part->examples = stream->task->dataset->open(&options, &part->survey.stats, err);
    return part->examples;
}

static InputSpec input_spec_of(const Stream *stream)
{
    const Settings *settings = corpus_settings(stream->corpus);
    const StreamOptions *options = &stream->options;
    return (InputSpec){options->tokenizer,
                       options->model_vocabulary,
                       options->source_is_prompt,
                       options->max_positions,
                       .caps = {settings->data.max_seq_len, settings->data.max_target_len},
                       .chat = stream->chat};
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
    if (!reads_sequences(reading) && !stream->task->dataset)
        report_note(stream->reporter,
                    "this run was stored in format version 1, which read %s from front to back. The remaining order is "
                    "new, and is drawn over all of it; what was held out stays held out",
                    reading->source->name);
    return migration_cursor(json_at(stored, number), reading, stream->objective.row_length, cursor, err);
}

/* Indexes the first round on this thread, which can show progress. An error is ignored: the prefetcher meets it again.
 */
static void index_round_at(const ReadOptions *reading, Position at)
{
    if (!reading->source->streamed || !reading->source->index || !reading->shuffle)
        return;
    AUTO(Documents) *documents = documents_open(reading, at);
    Piece piece;
    documents_next(documents, &piece, &(Error){0});
}

static ReadOptions reading_of(const Stream *stream, int64_t number)
{
    const Settings *settings = corpus_settings(stream->corpus);
    /* Held-out noise ignores the seed, so that any two models are scored on the same examples. */
    uint64_t key = is_training(stream) ? random_fold_name(settings->seed, "data") : random_fold_name(0, "held out");
    return (ReadOptions){
        .settings = settings,
        .source = &corpus_sources(stream->corpus, stream->options.split)->items[number],
        .input_spec = input_spec_of(stream),
        .shuffle = is_training(stream),
        .key = random_fold(key, number),
        .block_bytes = max64(stream->objective.row_length * ROWS_IN_BLOCK * BYTES_IN_TOKEN, SMALLEST_BLOCK),
        .wants_answers = !is_training(stream),
        .reporter = stream->reporter,
    };
}

static bool open_source(Stream *stream, int64_t number, Error *err)
{
    SourceStream *part = &stream->parts[number];
    part->reading = reading_of(stream, number);
    const Source *source = part->reading.source;
    part->survey = (Survey){&part->reading, stream->options.threads, .sources = stream->count};
    const SourceStats *stats = &part->survey.stats;
    Cursor cursor = {0};
    if (!read_cursor(stream, number, &cursor, err) ||
        !(stream->task->dataset ? open_dataset(stream, part, err) : survey_source(&part->survey, stream->resumed, err)))
        return false;
    if (part->examples)
        cursor.skipped = stats->bad;
    else if (source->index && (!source->streamed || source->head_suffices))
        cursor.skipped = index_totals(source->index).bad;
    index_round_at(&part->reading, cursor.start);
    RowsOptions options = {.corpus = stream->corpus,
                           .split = stream->options.split,
                           .number = number,
                           .reading = part->reading,
                           .prefetcher = stream->prefetcher,
                           .row_length = stream->objective.row_length,
                           .window_tokens = window_tokens(stream, &part->reading),
                           .cuts_reported = stats->cut_sources + stats->cut_targets,
                           .in_memory = part->examples != NULL,
                           .count = stats->documents};
    part->rows = rows_new(&options, cursor);
    return true;
}

static ExampleLimits limits_of_records(const Stream *stream)
{
    ExampleLimits limits = {1, 1};
    for (const SourceStream *part = stream->parts; part < stream->parts + stream->count; part++) {
        if (!part->survey.stats.complete)
            return part->reading.input_spec.caps;
        limits.source = max64(limits.source, part->survey.stats.longest.source);
        limits.target = max64(limits.target, part->survey.stats.longest.target);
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

/* Fills the first windows. In a run that is resumed, stream_next() will meet any fault again. */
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
        if (!stream->resumed) {
            *err = problem;
            return false;
        }
        rows_move_to(part->rows, cursor);
    }
    warn_of_unknown(stream);
    return true;
}

/* A stream whose sources are indexed, and not yet open. */
static Stream *prepared_stream(Corpus *corpus, const StreamOptions *options, Reporter *reporter, Error *err)
{
    AUTO(Stream) *stream = NEW(Stream);
    *stream = (Stream){corpus, task_data(corpus_settings(corpus)), .options = *options, .reporter = reporter};
    stream->resumed = options->cursor || corpus_is_continued(corpus);
    stream->is_text = stream->task->records == RECORDS_TEXT;
    stream->count = corpus_sources(corpus, options->split)->count;
    stream->parts = NEW_ARRAY(SourceStream, stream->count);
    if ((is_training(stream) && !corpus_has_training_data(corpus, err)) || !choose_objective(stream, err) ||
        !corpus_prepare(corpus, options->split, input_spec_of(stream), reporter, err))
        return NULL;
    return TAKE(stream);
}

bool stream_find_needs(Corpus *corpus, const StreamOptions *options, PairNeeds *needs, Reporter *reporter, Error *err)
{
    AUTO(Stream) *stream = prepared_stream(corpus, options, reporter, err);
    for (int64_t s = 0; stream && s < stream->count; s++) {
        ReadOptions reading = reading_of(stream, s);
        if (!reading.source->has_instructions && !pair_needs_add(needs, &reading, err))
            return false;
    }
    return stream;
}

Stream *stream_open(Corpus *corpus, const StreamOptions *options, Reporter *reporter, Error *err)
{
    AUTO(Stream) *stream = prepared_stream(corpus, options, reporter, err);
    if (!stream)
        return NULL;
    stream->prefetcher = prefetcher_new(stream->count, options->threads, err);
    if (!stream->prefetcher)
        return NULL;
    for (int64_t s = 0; s < stream->count; s++)
        if (!open_source(stream, s, err))
            return NULL;
    if (!begin(stream, err))
        return NULL;
    stream->limits = stream->is_text ? stream->objective.limits : limits_of_records(stream);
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
        if (stream->parts[s].examples)
            stream->task->dataset->close(stream->parts[s].examples);
        source_stats_free(&stream->parts[s].survey.stats);
    }
    RELEASE(chat_template_free, stream->chat);
    free(stream->row.items);
    free(stream->parts);
    free(stream);
}

ExampleLimits stream_limits(const Stream *stream)
{
    return stream->limits;
}

/* The source that is furthest behind its share, by (rows + 1/2) / share. Every stretch of examples then has the right
 * proportions, and the row counts are all the state there is. */
static SourceStream *next_source(Stream *stream)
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

void batch_add_row(Batch *batch, const ObjectiveMix *objective, const Ids *tokens, int64_t source, uint64_t key)
{
    if (objective)
        objective_add_example(objective, tokens->items, tokens->count, key, batch);
    else
        batch_add(batch, tokens->items, source, tokens->items + source, tokens->count - source);
}

static bool add_example(Stream *stream, const SourceStream *part, const Row *row, uint64_t key, Batch *batch,
                        Error *err)
{
    if (max64(batch->source.count, batch->target.count) + stream->limits.source + stream->limits.target > INT32_MAX)
        return refuse(err, "a batch has over 2^31 tokens; lower optim.batch_size");
    if (part->examples)
        return stream->task->dataset->add_example(part->examples, row->number, key, batch, err);
    stream->row.count = 0;
    for (const Span *span = row->spans; span < row->spans + row->span_count; span++) {
        assert(span->chunk->holder == 0);
        ids_append(&stream->row, span->chunk->tokens.items + span->first, span->count);
    }
    batch_add_row(batch, stream->is_text ? &stream->objective : NULL, &stream->row, row->spans->source, key);
    if (row->answer)
        ARRAY_PUSH(&batch->answers, answer_copy(row->answer));
    return true;
}

static void plan_example(const Row *row, uint64_t key, BatchPlan *plan)
{
    for (const Span *span = row->spans; span < row->spans + row->span_count; span++) {
        chunk_share(span->chunk);
        ARRAY_PUSH(&plan->spans, (PlannedSpan){plan->examples, key, *span});
    }
    plan->examples++;
}

void batch_plan_free(BatchPlan *plan)
{
    for (int64_t i = 0; i < plan->spans.count; i++)
        chunk_free(plan->spans.items[i].span.chunk);
    free(plan->spans.items);
}

static bool is_synthetic(const Stream *stream)
{
    return is_training(stream) && corpus_is_synthetic(stream->corpus);
}

/* Into the plan if there is one, and otherwise into the batch. */
static bool take_rows(Stream *stream, int64_t examples, BatchPlan *plan, Batch *batch, Error *err)
{
    bool keeps_epochs_apart = !stream->is_text && stream->count == 1;
    for (int64_t taken = 0; taken < examples;) {
        SourceStream *part = next_source(stream);
        Row row = {0};
        if (part && !rows_peek(part->rows, &row, err))
            return false;
        if (!part || (row.opens_epoch && keeps_epochs_apart && taken > 0))
            break;
        part->ended = row.is_end;
        if (part->ended)
            continue;
        uint64_t key = random_fold(random_fold_name(part->reading.key, "noise"), rows_cursor(part->rows).rows);
        if (plan)
            plan_example(&row, key, plan);
        else if (!add_example(stream, part, &row, key, batch, err))
            return false;
        rows_advance(part->rows);
        taken++;
    }
    return true;
}

static bool advance(Stream *stream, int64_t examples, BatchPlan *plan, Batch *batch, Error *err)
{
    for (int64_t s = 0; s < stream->count; s++)
        stream->parts[s].before = rows_cursor(stream->parts[s].rows);
    if ((!is_training(stream) || corpus_check_files(stream->corpus, err)) &&
        take_rows(stream, examples, plan, batch, err)) {
        if (is_training(stream))
            corpus_forget_stop(stream->corpus);
        warn_of_unknown(stream);
        return true;
    }
    for (int64_t s = 0; s < stream->count; s++) {
        rows_move_to(stream->parts[s].rows, stream->parts[s].before);
        stream->parts[s].ended = false;
    }
    return false;
}

bool stream_next(Stream *stream, int64_t examples, Batch *batch, Error *err)
{
    batch_clear(batch);
    while (is_synthetic(stream) && batch->examples < examples)
        objective_add_example(&stream->objective, NULL, 0, 0, batch);
    if (advance(stream, examples, NULL, batch, err))
        return true;
    batch_clear(batch);
    return false;
}

bool stream_plan(Stream *stream, int64_t examples, BatchPlan *plan, Error *err)
{
    plan->examples = is_synthetic(stream) ? examples : 0;
    return advance(stream, examples, plan, NULL, err);
}

void stream_watch(Stream *stream, Interrupt *interrupt)
{
    prefetcher_watch(stream->prefetcher, interrupt);
}

StreamParts stream_parts(const Stream *stream)
{
    PieceFormat format =
        stream->count > 0 ? piece_format(&stream->parts->reading) : (PieceFormat){.input_spec = input_spec_of(stream)};
    return (StreamParts){corpus_settings(stream->corpus), format, is_synthetic(stream),
                         stream->task->dataset ? NULL : stream->prefetcher, stream->reporter};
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

const void *stream_dataset_examples(const Stream *stream, int64_t number)
{
    return number < stream->count ? stream->parts[number].examples : NULL;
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

double stream_estimate_examples(const Stream *stream)
{
    double examples = corpus_is_synthetic(stream->corpus) ? INFINITY : 0, length = (double)stream->objective.row_length;
    for (const SourceStream *part = stream->parts; part < stream->parts + stream->count; part++) {
        TokenCounts seen = rows_token_counts(part->rows);
        examples += stream->is_text ? survey_estimate_tokens(&part->survey, seen.tokens, seen.bytes) / length
                                    : (double)survey_records(&part->survey);
    }
    return examples;
}

bool stream_count_examples(Stream *stream, int64_t *examples, Error *err)
{
    bool exact = true;
    *examples = 0;
    for (const SourceStream *part = stream->parts; part < stream->parts + stream->count; part++) {
        int64_t tokens, length = stream->objective.row_length;
        if (!stream->is_text)
            *examples += survey_records(&part->survey);
        else if (survey_count_tokens(&part->survey, &tokens, &exact, err))
            *examples += tokens / length + (!is_training(stream) && tokens % length >= SHORTEST_ROW);
        else
            return false;
        exact &= part->reading.source->scale <= 1;
    }
    if (!exact)
        report_note(stream->reporter, "an epoch has about %" PRId64 " examples, judging by a sample of the data",
                    *examples);
    return true;
}
