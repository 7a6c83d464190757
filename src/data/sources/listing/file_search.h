/* Finding the files that a local name reaches, in folders and in archives. Hidden files and the folders of runs and
 * models are passed over. */
#pragma once

#include "data/sources/listing/found_files.h"
#include "data/sources/listing/listing.h"

typedef struct {
    const char *name;
    HubSets *context;
    FoundFiles found;
    FoundFiles members;  /* of the archives that a glob leads into, whether or not it matches them */
    Asked asked;         /* by the glob in hand */
    int64_t root_length; /* these two as in Listing */
    bool is_folder;
} FileSearch;

void file_search_free(FileSearch *search);
#define AUTO_FILE_SEARCH __attribute__((cleanup(file_search_free))) FileSearch

/* Fills `found`. An archive is opened only if the name is that archive or leads into it. */
bool find_locally(FileSearch *search, Error *err);

/* Replaces the other archives in `found`, which must be sorted, by their members. */
bool open_found_archives(FileSearch *search, Error *err);

/* How directly a glob asks for the files that it matches. */
Asked asked_by(const char *glob);

/* The first {a,b} that has no braces inside it, or NULL. */
const char *find_braces(const char *glob);

/* Whether any part of a relative path is hidden, or is clutter such as __MACOSX. */
bool is_hidden(const char *path);
