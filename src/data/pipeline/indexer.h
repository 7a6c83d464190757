/* Reads slices of a source's files into an index, or finds that index in the cache. */
#pragma once

#include "data/pairs/pairs.h"
#include "data/pipeline/index.h"
#include "data/pipeline/slices.h"

enum { BAD_RECORDS_NAMED = 10 };

typedef enum {
    FAULTS_STOP,    /* the first bad record is an error */
    FAULTS_SKIP,    /* bad records are counted; damage that would lose the rest of a file is still an error */
    FAULTS_SURVIVE, /* that is counted as one bad record too, for pawl inspect */
} FaultPolicy;

typedef struct {
    const Settings *settings;
    const Source *source;
    InputSpec input_spec; /* which pairs the model can take */
    FaultPolicy faults;
    int64_t most_documents; /* or 0 for all */
    bool keeps_files_open;  /* for the next round, since a compressed file can only be entered at its start */
    Reporter *reporter;
} IndexerOptions;

typedef struct Indexer Indexer;

Indexer *indexer_new(const IndexerOptions *options);
void indexer_free(Indexer *indexer);
DEFINE_AUTO(Indexer, indexer_free)

/* On failure, `*damaged_file` is the number of a file that may be repaired, or -1. */
Index *indexer_run(Indexer *indexer, const FileSlices *slices, int64_t *damaged_file, Error *err);

/* Makes every run fail soon, now or later. Any thread may call it. */
void indexer_cancel(Indexer *indexer);

/* What was noticed while an index was built. */

/* The message for bad record `number`, from 0 and below BAD_RECORDS_NAMED. Returns the number of its file. */
int64_t index_problem(const Index *index, const Source *source, int64_t number, Error *problem);
/* Says how the files were understood: their layout, unused columns, and what a document is. */
void index_report_reading(const Index *index, const Source *source, Reporter *reporter);
/* An object whose keys are their names. */
const Json *index_unused_columns(const Index *index);
const char *index_layout(const Index *index);
/* A source column that no other file's names would lead to, or NULL. */
const char *index_unusual_source(const Index *index);
/* Likewise a list of the columns that make the target, or NULL. */
const Json *index_unusual_targets(const Index *index);

/* Adds to a bad record's message how to get past it. */
void advise_on_bad_record(Error *err);
