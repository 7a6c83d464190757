/* From data.train and data.valid to sources: which files are trained on, and which are held out. Nothing is read yet.
 */
#pragma once

#include "data/sources/listing/listing.h"

typedef enum {
    SPLIT_TRAIN,
    SPLIT_VALID,
    SPLIT_UNUSED, /* files named for testing, say; only pawl inspect lists and reads them */
    SPLITS,
} Split;

typedef struct {
    int64_t files, stored_bytes;
    int64_t held_out_files; /* of those, named for validation or test */
    int64_t left_out_files; /* besides, that are not data */
} FileCounts;

typedef struct {
    const Settings *settings;
    HubSets *context;
    const Json *version_1; /* see migration.h; or NULL */
    bool inspecting;       /* fills SPLIT_UNUSED, and takes only the first shard of a hub data set */
    Reporter *reporter;
    const Json *stop; /* where a run of version 1 met a bad record, or NULL */

    /* The results. */
    Sources sources[SPLITS];
    double temperature; /* at which the training sources are mixed, or 0 */
    FileCounts found;
} Splits;

/* A new context for listing the files that these settings name. */
HubSets listing_context(const Settings *settings, Reporter *reporter);

bool splits_find(Splits *splits, Error *err);

/* Whether the settings name training data, and whether they name files to evaluate on. */
bool names_training_data(const Settings *settings);
bool names_validation_files(const Settings *settings);

/* Whether data.train is Lingvo's input for measuring speed, and names no files. */
bool names_synthetic_data(const Settings *settings);

/* Whether every relative path in a data key leads somewhere from `folder`. With NULL: whether the key has none. */
bool corpus_is_in_folder(const Settings *settings, const char *key, const char *folder);

/* "data.train" or "data.valid". */
const char *split_key(Split split);
