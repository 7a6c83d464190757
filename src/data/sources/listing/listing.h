/* The data files that one file name, folder, glob or hf:// address stands for, in the order of their paths' bytes. */
#pragma once

#include "base/json.h"
#include "data/sources/source.h"
#include "remote/cache.h"

/* What a file's name, or that of a folder on the way to it, says it is for. */
typedef enum { NAMED_PLAINLY, NAMED_VALIDATION, NAMED_TEST, NAME_KINDS } NameKind;

typedef struct {
    DataFiles files[NAME_KINDS]; /* a file given by its own name is always NAMED_PLAINLY */
    DataFiles left_out;          /* found but not read; hidden files, paperwork, runs and models are not among them */
    int64_t root_length;         /* of the start that all paths share: the folder, or what precedes the wildcards */
    bool is_folder;
} Listing;

void listing_free(Listing *listing);
#define AUTO_LISTING __attribute__((cleanup(listing_free))) Listing

/* What listings share. It keeps the hub data sets and unpacked archives that listed files point into, so it must
 * outlive the reading of those files. */
typedef struct {
    bool pairs;         /* task=ft: parallel files are paired, and prose and code are not data */
    bool unlike_tables; /* each table may have columns of its own */
    bool unfiltered;    /* for migrating a run: every file reached is NAMED_PLAINLY, and none is unpacked or paired */
    const char *text_column, *encoding; /* as in RecordOptions, for telling tables of text from other tables */
    int64_t cache_limit;                /* bytes of unpacked archives to keep once they are no longer in use */
    ARRAY(CacheEntry *) archives;
    ARRAY(HubDataset *) open;
    Json *commits; /* {"allenai/c4": commit}: each is pinned when first listed. NULL while there are none */
    Reporter *reporter;
} HubSets;

void hub_sets_free(HubSets *hub);
#define AUTO_HUB_SETS __attribute__((cleanup(hub_sets_free))) HubSets

/* Refuses a path that stands for no file at all. */
bool listing_find(const char *path, HubSets *context, Listing *listing, Error *err);
