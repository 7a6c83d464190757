#include "data/pipeline/rows.h"

#include <string.h>

#include "data/objective.h"
#include "data/pipeline/indexer.h"
#include "data/pipeline/shuffle.h"

typedef struct {
    bool filled;
    Ids tokens;
    Batch pairs;
    int64_t rows;
    ARRAY(int64_t) order;
    bool opens_epoch;
    bool last;         /* of held-out data */
    int64_t next_skip; /* the next window begins this far into the first held chunk */
} Window;

struct SourceRows {
    RowsOptions options;
    Cursor at;
    Window window;
    bool started;
    /* Chunks from the one in which the last whole row ended. The next window reads them again, just as it would after
     * a resume, so that there is only one way to fill a window. */
    ARRAY(Chunk *) held;
    TokenCounts stats;
    int64_t reported; /* bad records that have been logged */
};

static void release_held(SourceRows *rows, int64_t from, int64_t to)
{
    Chunk **held = rows->held.items;
    for (int64_t i = from; i < to; i++)
        chunk_free(held[i]);
    if (to < rows->held.count)
        memmove(held + from, held + to, (rows->held.count - to) * sizeof *held);
    rows->held.count -= to - from;
}

void rows_move_to(SourceRows *rows, Cursor cursor)
{
    release_held(rows, 0, rows->held.count);
    rows->at = cursor;
    rows->started = rows->window.filled = false;
}

SourceRows *rows_new(const RowsOptions *options, Cursor cursor)
{
    const DataFiles *files = &options->reading.source->files;
    if (cursor.start.file < files->count && files->items[cursor.start.file].repaired)
        cursor.start.place.offset = -1; /* its offsets have moved, so records are counted instead */
    SourceRows *rows = NEW(SourceRows);
    *rows = (SourceRows){.options = *options, .at = cursor, .reported = cursor.skipped};
    return rows;
}

void rows_free(SourceRows *rows)
{
    release_held(rows, 0, rows->held.count);
    free(rows->held.items);
    free(rows->window.tokens.items);
    free(rows->window.order.items);
    batch_free(&rows->window.pairs);
    free(rows);
}

static bool is_training(const SourceRows *rows)
{
    return rows->options.split == SPLIT_TRAIN;
}

static Chunk *chunk_at(SourceRows *rows, int64_t index)
{
    if (index == rows->held.count) {
        Chunk *chunk = prefetcher_take(rows->options.prefetcher, rows->options.number);
        if (!chunk)
            return NULL;
        rows->stats.bytes += chunk->bytes;
        rows->stats.tokens += chunk->tokens.count + chunk->pairs.source.count + chunk->pairs.target.count;
        rows->stats.unknown += chunk->unknown;
        ARRAY_PUSH(&rows->held, chunk);
    }
    return rows->held.items[index];
}

/* take_tokens() and take_pairs() copy what fits of the chunk after `skip`, and return whether the window is full.
 */

static bool take_tokens(Window *window, const Chunk *chunk, int64_t skip, int64_t size, int64_t row_length)
{
    int64_t room = max64(size / row_length, 1) * row_length - window->tokens.count;
    int64_t count = min64(chunk->tokens.count - skip, room);
    if (count <= 0)
        return false;
    ids_append(&window->tokens, chunk->tokens.items + skip, count);
    if (window->tokens.count / row_length > window->rows) {
        window->rows = window->tokens.count / row_length;
        window->next_skip = skip + count - window->tokens.count % row_length;
    }
    return count == room;
}

static Row pair_at(const Batch *pairs, int64_t index)
{
    const int32_t *source = pairs->source_offsets.items + index, *target = pairs->target_offsets.items + index;
    return (Row){.tokens = pairs->source.items + source[0],
                 .length = source[1] - source[0],
                 .target = pairs->target.items + target[0],
                 .target_length = target[1] - target[0],
                 .answer = pairs->answers.count ? &pairs->answers.items[index] : NULL};
}

static bool take_pairs(Window *window, const Chunk *chunk, int64_t skip, int64_t size)
{
    for (int64_t i = skip; i < chunk->pairs.examples; i++) {
        Row pair = pair_at(&chunk->pairs, i);
        batch_add(&window->pairs, pair.tokens, pair.length, pair.target, pair.target_length);
        if (pair.answer)
            ARRAY_PUSH(&window->pairs.answers, answer_copy(pair.answer));
        window->rows++;
        window->next_skip = i + 1;
        if (window->pairs.source.count + window->pairs.target.count >= size)
            return true;
    }
    return false;
}

static void log_skipped(SourceRows *rows, const Error *error)
{
    int64_t count = rows->at.skipped;
    if (count <= rows->reported || (rows->reported >= BAD_RECORDS_NAMED && count < 2 * rows->reported))
        return;
    report_warning(rows->options.reading.reporter, "skipped %s (%" PRId64 " so far): %s",
                   count == rows->reported + 1 ? "a bad record" : "more bad records", count, error->message);
    rows->reported = count;
}

static bool stop_at_fault(SourceRows *rows, const Chunk *chunk, Error *err)
{
    if (chunk->file >= 0)
        corpus_stop_at(rows->options.corpus, rows->options.split, rows->options.number, chunk->file);
    *err = *chunk->error;
    return false;
}

/* A record that was skipped once stays skipped. */
static bool meet_bad_record(SourceRows *rows, const Chunk *chunk, Error *err)
{
    const RowsOptions *options = &rows->options;
    if (chunk->end.bad <= rows->at.skipped)
        return true;
    if (options->reading.settings->data.on_error == ON_ERROR_SKIP) {
        rows->at.skipped = chunk->end.bad;
        log_skipped(rows, chunk->error);
        return true;
    }
    stop_at_fault(rows, chunk, err);
    advise_on_bad_record(err);
    return false;
}

static bool refuse_as_too_short(const SourceRows *rows, const Position *end, Error *err)
{
    const Source *source = rows->options.reading.source;
    const char *name = source_place(source);
    int64_t bad = max64(end->bad, rows->at.skipped);
    bool empty = end->documents == 0 && rows->window.tokens.count == 0;
    if (empty && source->excluded_amount.entries > 0)
        return refuse(err, "data.train: all of %s is the same as data that is held out", name);
    if (empty && bad > 0)
        return refuse(err, "data.train: %s holds nothing but %" PRId64 " bad record%s", name, bad, bad == 1 ? "" : "s");
    if (empty && reads_sequences(&rows->options.reading))
        return refuse(err,
                      "data.train: %s is too short: none of its files holds a whole batch, of optim.batch_size=%" PRId64
                      " records",
                      name, rows->options.reading.settings->optim.batch_size);
    if (empty)
        return refuse(err, "data.train: %s is empty: it holds no %s", name,
                      rows->options.row_length ? "documents" : "pairs");
    return refuse(err,
                  "data.train: %s is too short: it gives %" PRId64 " tokens%s, and one example takes %" PRId64
                  " at data.input_length=%" PRId64,
                  name, rows->window.tokens.count, source->excluded_amount.entries > 0 ? " besides those held out" : "",
                  rows->options.row_length, rows->options.reading.settings->data.input_length);
}

static void end_held_out(SourceRows *rows)
{
    Window *window = &rows->window;
    window->last = true;
    if (rows->options.row_length)
        window->rows += window->tokens.count % rows->options.row_length >= SHORTEST_ROW;
}

static void note_epoch_end(const SourceRows *rows, const Position *end)
{
    const RowsOptions *options = &rows->options;
    if (end->epoch == 0 && end->bad > BAD_RECORDS_NAMED)
        report_warning(options->reading.reporter, "skipped %" PRId64 " bad records of %s in all", end->bad,
                       options->reading.source->name);
}

/* Many runs end before their first epoch does, so the count is also given whenever it has grown tenfold. */
static void note_cuts(SourceRows *rows, const Chunk *chunk)
{
    RowsOptions *options = &rows->options;
    const Position *end = &chunk->end;
    int64_t cuts = end->cut_sources + end->cut_targets;
    bool all = chunk->then == DOCUMENT_END;
    if (end->epoch > 0 || cuts <= (all ? 1 : 10) * options->cuts_reported)
        return;
    options->cuts_reported = cuts;
    report_cuts(&options->reading, end->cut_sources, end->cut_targets, end->documents, all);
}

static bool gather(SourceRows *rows, Error *err)
{
    Window *window = &rows->window;
    int64_t size = rows->options.window_tokens, row_length = rows->options.row_length, skip = rows->at.skip;
    for (int64_t next = 0;;) {
        const Chunk *chunk = chunk_at(rows, next++);
        if (!chunk)
            return failure(err, "interrupted while waiting for the data");
        note_cuts(rows, chunk);
        int64_t before = window->rows, count = row_length ? chunk->tokens.count : chunk->pairs.examples;
        bool full =
            row_length ? take_tokens(window, chunk, skip, size, row_length) : take_pairs(window, chunk, skip, size);
        skip = max64(skip - count, 0);
        if (window->rows > before) {
            release_held(rows, 0, next - 1);
            next = 1;
        }
        if (full)
            return true;
        if (chunk->then == DOCUMENT_FAILED)
            return stop_at_fault(rows, chunk, err);
        if (chunk->then == DOCUMENT_BAD && !meet_bad_record(rows, chunk, err))
            return false;
        if (chunk->then == DOCUMENT_END) {
            if (!is_training(rows))
                end_held_out(rows);
            if (window->rows > 0 || window->last)
                return true;
            if (window->opens_epoch || rows->at.window == 0)
                return refuse_as_too_short(rows, &chunk->end, err);
            window->opens_epoch = true;
            note_epoch_end(rows, &chunk->end);
        } else if (count == 0 && next > 1) { /* or a long run of bad records would pile up */
            release_held(rows, next - 1, next);
            next--;
        }
    }
}

static bool read_window(SourceRows *rows, Error *err)
{
    const RowsOptions *options = &rows->options;
    Window *window = &rows->window;
    prefetcher_look_ahead(options->prefetcher, options->number, options->window_tokens);
    if (!rows->started)
        prefetcher_start(options->prefetcher, options->number, &options->reading, rows->at.start, is_training(rows));
    rows->started = true;

    batch_clear(&window->pairs);
    window->tokens.count = window->rows = 0;
    window->opens_epoch = window->last = false;
    return gather(rows, err);
}

static bool fill_window(SourceRows *rows, Error *err)
{
    const RowsOptions *options = &rows->options;
    Window *window = &rows->window;
    if (options->in_memory) {
        window->rows = options->count;
        window->opens_epoch = rows->at.window > 0;
        window->last = !is_training(rows);
    } else if (!read_window(rows, err)) {
        return false;
    }
    window->order.count = 0;
    for (int64_t i = 0; i < window->rows; i++)
        ARRAY_PUSH(&window->order, i);
    if (is_training(rows) && !reads_sequences(&options->reading))
        shuffle(window->order.items, window->rows,
                random_fold(random_fold_name(options->reading.key, "rows"), rows->at.window));
    window->filled = true;
    return true;
}

/* Done as soon as the last row is used, so that a resume never fills a window only to leave it. */
static void leave_window_if_used(SourceRows *rows)
{
    if (rows->at.index < rows->window.rows || rows->window.last)
        return;
    if (!rows->options.in_memory) {
        rows->at.start = rows->held.items[0]->start;
        rows->at.skip = rows->window.next_skip;
    }
    rows->at.window++;
    rows->at.index = 0;
    rows->window.filled = false;
}

bool rows_peek(SourceRows *rows, Row *row, Error *err)
{
    const Window *window = &rows->window;
    while (!window->filled) {
        if (!fill_window(rows, err))
            return false;
        leave_window_if_used(rows); /* in other data, a stored index may lie beyond the window */
    }
    *row = (Row){.is_end = true};
    if (rows->at.index >= window->rows)
        return true;
    int64_t index = window->order.items[rows->at.index], row_length = rows->options.row_length;
    if (rows->options.in_memory)
        *row = (Row){.number = index};
    else if (row_length)
        *row = (Row){.tokens = window->tokens.items + index * row_length,
                     .length = min64(row_length, window->tokens.count - index * row_length)};
    else
        *row = pair_at(&window->pairs, index);
    row->opens_epoch = window->opens_epoch && rows->at.index == 0;
    return true;
}

void rows_advance(SourceRows *rows)
{
    rows->at.index++;
    rows->at.rows++;
    leave_window_if_used(rows);
}

Cursor rows_cursor(const SourceRows *rows)
{
    return rows->at;
}

TokenCounts rows_token_counts(const SourceRows *rows)
{
    return rows->stats;
}
