#include "data/pipeline/tally.h"

#include "data/pipeline/prefetch.h"

enum { AHEAD_PER_THREAD = 64 * KIB, PROGRESS_STEPS = 1000 };

void tally_free(Tally *tally)
{
    strings_free(&tally->problems);
}

static void count_chunk(Tally *tally, const Chunk *chunk, ExampleLimits caps)
{
    tally->complete = chunk->then == FOUND_END;
    tally->share_read = chunk->share_read;
    tally->documents += chunk->documents;
    tally->bytes += chunk->bytes;
    tally->tokens += chunk->tokens.count + chunk->pairs.source.count + chunk->pairs.target.count;
    tally->unknown += chunk->unknown;
    tally->cut_sources += chunk->end.cut_sources - chunk->start.cut_sources;
    tally->cut_targets += chunk->end.cut_targets - chunk->start.cut_targets;
    tally->targets_with_unknown += chunk->targets_with_unknown;
    tally->longest.source = max64(tally->longest.source, min64(chunk->longest.source, caps.source));
    tally->longest.target = max64(tally->longest.target, min64(chunk->longest.target, caps.target));
    tally->bad += chunk->end.bad - chunk->start.bad;
    if (chunk->then == FOUND_BAD && tally->problems.count < TALLY_PROBLEMS)
        ARRAY_PUSH(&tally->problems, string_copy(chunk->error->message));
}

bool tally_source(const Reading *reading, int threads, int64_t most_bytes, Tally *tally, Error *err)
{
    AUTO(Prefetcher) *prefetcher =
        prefetcher_new(1, reading->intake.tokenizer, corpus_encode_mode(reading->settings), threads, err);
    if (!prefetcher)
        return false;
    prefetcher_look_ahead(prefetcher, 0, AHEAD_PER_THREAD * threads);
    prefetcher_start(prefetcher, 0, reading, (Position){0}, false);
    Progress progress = {.label = "counting", .total = PROGRESS_STEPS};
    for (int64_t bytes = 0;;) {
        AUTO(Chunk) *chunk = prefetcher_take(prefetcher, 0);
        count_chunk(tally, chunk, reading->intake.caps);
        bytes += chunk->bytes + (chunk->then == FOUND_BAD ? KIB : 0);
        bool over = chunk->then == FOUND_END || chunk->then == FOUND_FAILURE || bytes >= most_bytes;
        double share = fmax(chunk->share_read, (double)bytes / (double)most_bytes);
        int64_t done = over ? PROGRESS_STEPS : min64((int64_t)(share * PROGRESS_STEPS), PROGRESS_STEPS - 1);
        if (done > progress.done) {
            progress.done = done;
            report_progress(reading->reporter, progress);
        }
        if (chunk->then == FOUND_FAILURE)
            *err = *chunk->error;
        if (over)
            return chunk->then != FOUND_FAILURE;
    }
}
