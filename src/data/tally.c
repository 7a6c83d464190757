#include "data/tally.h"

#include "data/feed.h"

enum { AHEAD_PER_THREAD = 64 * KIB, PROGRESS_STEPS = 1000 };

void tally_free(Tally *tally)
{
    strings_free(&tally->problems);
}

static void count_chunk(Tally *tally, const Chunk *chunk)
{
    tally->documents += chunk->documents;
    tally->bytes += chunk->bytes;
    tally->tokens += chunk->tokens.count + chunk->pairs.source.count + chunk->pairs.target.count;
    tally->unknown += chunk->unknown;
    tally->cut_sources += chunk->end.cut_sources - chunk->start.cut_sources;
    tally->cut_targets += chunk->end.cut_targets - chunk->start.cut_targets;
    if (chunk->then == FOUND_BAD && tally->bad++ < TALLY_PROBLEMS)
        ARRAY_PUSH(&tally->problems, string_copy(chunk->error->message));
}

bool tally_source(const Reading *reading, const Tokenizer *tokenizer, int threads, Tally *tally, Error *err)
{
    AUTO(Feed) *feed = feed_new(1, tokenizer, threads, err);
    if (!feed)
        return false;
    feed_look_ahead(feed, 0, AHEAD_PER_THREAD * threads);
    feed_start(feed, 0, reading, (Position){0}, false);
    Progress progress = {.label = "reading", .total = PROGRESS_STEPS};
    for (;;) {
        AUTO(Chunk) *chunk = feed_take(feed, 0);
        count_chunk(tally, chunk);
        bool over = chunk->then == FOUND_END || chunk->then == FOUND_FAILURE;
        int64_t done = over ? PROGRESS_STEPS : min64(chunk->share_read * PROGRESS_STEPS, PROGRESS_STEPS - 1);
        if (done > progress.done) {
            progress.done = done;
            report_progress(reading->reporter, progress);
        }
        if (chunk->then == FOUND_FAILURE)
            *err = *chunk->error;
        if (over)
            return chunk->then == FOUND_END;
    }
}
