/* Parallel files: line n of one is the source, and line n of the other its target. */
#pragma once

#include "data/sources/listing/found_files.h"

/* The two alternatives of a name such as train.{en,de}, which say which file is the source. */
typedef struct {
    const char *source, *target; /* NULL if the name has no such braces */
} StatedDirection;

typedef struct {
    const char *name; /* as the user gave it, for advice */
    bool is_folder;
    int64_t root_length;
    StatedDirection direction;
    const FoundFiles *members; /* all those of the archives that were opened, sorted; a partner may be among them */
} PairSearch;

/* Gives each source file its partner's paths, and removes the partner from `sorted`. A partner that the name did not
 * reach is looked for beside the source. Two languages without a stated direction are refused. */
bool pair_parallel_files(FoundFiles *sorted, const PairSearch *search, Error *err);
