#include "data/pipeline/rows.h"

#include <string.h>

#include "data/objective.h"
#include "data/pipeline/indexer.h"
#include "data/pipeline/shuffle.h"

typedef struct {
    bool filled;
    ARRAY(Span) spans;       /* each has a reference to its chunk */
    ARRAY(int64_t) row_ends; /* in `spans` */
    ARRAY(const Answer *) answers;
    int64_t tokens, rows;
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
    Chunks held;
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

static void empty_window(Window *window)
{
    for (int64_t i = 0; i < window->spans.count; i++)
        chunk_free(window->spans.items[i].chunk);
    window->spans.count = window->row_ends.count = window->answers.count = window->tokens = window->rows = 0;
    window->opens_epoch = window->last = false;
}

void rows_free(SourceRows *rows)
{
    release_held(rows, 0, rows->held.count);
    free(rows->held.items);
    empty_window(&rows->window);
    free(rows->window.spans.items);
    free(rows->window.row_ends.items);
    free(rows->window.answers.items);
    free(rows->window.order.items);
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
        rows->stats.bytes += chunk->counts.bytes;
        rows->stats.tokens += chunk->counts.tokens;
        rows->stats.unknown += chunk->counts.unknown;
        ARRAY_PUSH(&rows->held, chunk);
    }
    return rows->held.items[index];
}

static void add_span(Window *window, Chunk *chunk, int64_t first, int64_t count, int32_t source)
{
    ARRAY_PUSH(&window->spans, (Span){chunk_share(chunk), (int32_t)first, (int32_t)count, source});
    window->tokens += count;
}

static void end_row(Window *window)
{
    ARRAY_PUSH(&window->row_ends, window->spans.count);
    window->rows++;
}

/* take_tokens() and take_pairs() add what fits of the chunk after `skip`, and return whether the window is full. */

static bool take_tokens(Window *window, Chunk *chunk, int64_t skip, int64_t size, int64_t row_length)
{
    for (int64_t at = skip, count; at < chunk->counts.tokens; at += count) {
        count = min64(chunk->counts.tokens - at, row_length - window->tokens % row_length);
        add_span(window, chunk, at, count, 0);
        if (window->tokens % row_length != 0)
            break;
        end_row(window);
        window->next_skip = at + count;
        if (window->rows >= size / row_length)
            return true;
    }
    return false;
}

static bool take_pairs(Window *window, Chunk *chunk, int64_t skip, int64_t size)
{
    for (int64_t i = 0, at = 0, count; i < chunk->pairs.count; i++, at += count) {
        PairLengths pair = chunk->pairs.items[i];
        count = pair.source + pair.target;
        if (i < skip)
            continue;
        add_span(window, chunk, at, count, pair.source);
        end_row(window);
        ARRAY_PUSH(&window->answers, i < chunk->answers.count ? &chunk->answers.items[i] : NULL);
        window->next_skip = i + 1;
        if (window->tokens >= size)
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
    bool empty = end->documents == 0 && rows->window.tokens == 0;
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
                  name, rows->window.tokens, source->excluded_amount.entries > 0 ? " besides those held out" : "",
                  rows->options.row_length, rows->options.reading.settings->data.input_length);
}

static void end_held_out(SourceRows *rows)
{
    Window *window = &rows->window;
    window->last = true;
    if (rows->options.row_length && window->tokens % rows->options.row_length >= SHORTEST_ROW)
        end_row(window);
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
        Chunk *chunk = chunk_at(rows, next++);
        if (!chunk)
            return failure(err, "interrupted while waiting for the data");
        note_cuts(rows, chunk);
        int64_t before = window->rows, count = row_length ? chunk->counts.tokens : chunk->pairs.count;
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
    prefetcher_look_ahead(options->prefetcher, options->number, options->window_tokens);
    if (!rows->started)
        prefetcher_start(options->prefetcher, options->number, &options->reading, rows->at.start, is_training(rows));
    rows->started = true;

    empty_window(&rows->window);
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
    int64_t index = window->order.items[rows->at.index];
    *row = (Row){.number = index};
    if (!rows->options.in_memory) {
        int64_t first = index > 0 ? window->row_ends.items[index - 1] : 0;
        row->spans = window->spans.items + first;
        row->span_count = window->row_ends.items[index] - first;
        row->answer = window->answers.count > 0 ? window->answers.items[index] : NULL;
    }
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
