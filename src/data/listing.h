/* The data files that one file name, folder or glob stands for, in the order of their paths' bytes. */
#pragma once

#include "data/source.h"

/* What a file's name, or that of a folder on the way to it, says it is for. */
typedef enum { NAMED_PLAINLY, NAMED_VALIDATION, NAMED_TEST, NAME_KINDS } NameKind;

typedef struct {
    DataFiles files[NAME_KINDS]; /* a file given by its own name is always NAMED_PLAINLY */
    int64_t root_length;         /* of the start that all paths share: the folder, or what precedes the wildcards */
    bool is_folder;
} Listing;

void listing_free(Listing *listing);
#define AUTO_LISTING __attribute__((cleanup(listing_free))) Listing

/* Refuses a path that stands for no file at all. */
bool listing_find(const char *path, Listing *listing, Error *err);
