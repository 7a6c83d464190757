#include "data/pipeline/stats.h"

#include "data/pipeline/prefetch.h"

enum { AHEAD_PER_THREAD = 64 * KIB, PROGRESS_STEPS = 1000 };

void source_stats_free(SourceStats *stats)
{
    strings_free(&stats->problems);
}

static void count_chunk(SourceStats *stats, const Chunk *chunk, ExampleLimits caps)
{
    const ChunkCounts *counts = &chunk->counts;
    stats->complete = chunk->then == DOCUMENT_END;
    stats->share_read = chunk->share_read;
    stats->documents += counts->documents;
    stats->bytes += counts->bytes;
    stats->tokens += counts->tokens;
    stats->labels += counts->labels;
    stats->unknown += counts->unknown;
    stats->cut_sources += counts->cut_sources;
    stats->cut_targets += counts->cut_targets;
    stats->targets_with_unknown += counts->targets_with_unknown;
    stats->longest.source = max64(stats->longest.source, min64(counts->longest.source, caps.source));
    stats->longest.target = max64(stats->longest.target, min64(counts->longest.target, caps.target));
    stats->bad += chunk->end.bad - chunk->start.bad;
    if (chunk->then == DOCUMENT_BAD && stats->problems.count < STATS_PROBLEMS)
        ARRAY_PUSH(&stats->problems, string_copy(chunk->error->message));
}

bool source_stats_add(const ReadOptions *reading, int threads, int64_t most_bytes, SourceStats *stats, Error *err)
{
    AUTO(Prefetcher) *prefetcher = prefetcher_new(1, threads, err);
    if (!prefetcher)
        return false;
    prefetcher_look_ahead(prefetcher, 0, AHEAD_PER_THREAD * threads);
    prefetcher_start(prefetcher, 0, reading, (Position){0}, false);
    Progress progress = {.label = "counting", .total = PROGRESS_STEPS};
    for (int64_t bytes = 0;;) {
        AUTO(Chunk) *chunk = prefetcher_take(prefetcher, 0);
        count_chunk(stats, chunk, reading->input_spec.caps);
        bytes += chunk->counts.bytes + (chunk->then == DOCUMENT_BAD ? KIB : 0);
        bool over = chunk->then == DOCUMENT_END || chunk->then == DOCUMENT_FAILED || bytes >= most_bytes;
        double share = fmax(chunk->share_read, (double)bytes / (double)most_bytes);
        int64_t done = over ? PROGRESS_STEPS : min64((int64_t)(share * PROGRESS_STEPS), PROGRESS_STEPS - 1);
        if (done > progress.done) {
            progress.done = done;
            report_progress(reading->reporter, progress);
        }
        if (chunk->then == DOCUMENT_FAILED)
            *err = *chunk->error;
        if (over)
            return chunk->then != DOCUMENT_FAILED;
    }
}
