/* Reads and tokenises one epoch of a source, or its beginning, to count what it holds. */
#pragma once

#include "data/pipeline/documents.h"
#include "tokenizer/tokenizer.h"

enum { STATS_PROBLEMS = 5 };
#define HIGH_UNKNOWN_SHARE 0.02

typedef struct {
    bool complete; /* the last reading reached the end of its epoch */
    int64_t documents, bytes;
    int64_t tokens, unknown; /* of text, if there is a tokenizer; of pairs, sources and targets together */
    int64_t labels;          /* of pairs: the tokens that are learnt */
    int64_t cut_sources, cut_targets, targets_with_unknown;
    ExampleLimits longest; /* source and target of a pair, in any epoch */
    double share_read;     /* by the last reading */

    /* Bad records. A source that is indexed whole has its count in the index instead. */
    int64_t bad;
    Strings problems; /* of the first few */
} SourceStats;

void source_stats_free(SourceStats *stats);
#define AUTO_SOURCE_STATS __attribute__((cleanup(source_stats_free))) SourceStats

/* Adds about `most_bytes` of the source to `stats`. Bad records are counted, whatever data.on_error says. */
bool source_stats_add(const ReadOptions *reading, int threads, int64_t most_bytes, SourceStats *stats, Error *err);
