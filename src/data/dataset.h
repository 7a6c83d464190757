/* For a task whose records are neither text nor pairs. Like a map-style Dataset in PyTorch, it keeps a source's records
 * in memory and gives examples by number. The pipeline still finds and identifies the files, mixes and shuffles the
 * examples, and resumes. */
#pragma once

#include "data/pipeline/stats.h"
#include "data/sources/splits.h"

typedef struct {
    const ReadOptions *reading; /* its source may be the held-out part of another */
    Split split;
    const void *model_traits; /* Model.traits */
    bool stops_at_bad_record;
} DatasetOptions;

struct DatasetType {
    const char *file_hint; /* what data.train must hold, as in "with the columns a and b" */
    /* If records name further files: what one and several are called, in messages and in a source's identity. */
    const char *linked_file, *linked_files;

    /* Reads the source's files into source->dataset, and holds out what source->hold_out asks for. */
    bool (*load)(Source *source, const Settings *settings, Error *err);
    /* Optional, once every source is loaded: adds records that depend on what the others hold out. */
    bool (*complete)(Sources *train, Sources *valid, const Settings *settings, Error *err);
    void (*unload)(void *records);

    /* The examples of one source for one model. Sets `documents`, `bad` and `longest` in `stats`. */
    void *(*open)(const DatasetOptions *options, SourceStats *stats, Error *err);
    /* `number` is below stats->documents, and `key` seeds any noise. */
    bool (*add_example)(void *examples, int64_t number, uint64_t key, Batch *batch, Error *err);
    void (*close)(void *examples);
};
