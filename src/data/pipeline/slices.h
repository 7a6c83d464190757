/* Which parts of which files are indexed together.
 *
 * A source within data.index_gb is indexed whole. A larger one is streamed in rounds: its files are taken in groups,
 * in an order drawn for each epoch, and each round takes slices from all the files of a group. A round is indexed and
 * shuffled like a small source. The plan is a function of the files' sizes, so a cursor needs only a round's number. */
#pragma once

#include "data/sources/source.h"

/* Number `part` of `parts` equal ranges of a file. It holds the records that start within it. */
typedef struct {
    int64_t file, part, parts;
} FileSlice;
typedef ARRAY(FileSlice) FileSlices; /* sorted by file and part */

FileSlices slices_of_everything(const Source *source);

typedef struct {
    bool shuffled; /* otherwise the rounds go through the files from front to back */
    uint64_t key;
} RoundOrder;

/* `*rounds` is how many the epoch has. There are no slices beyond the last. */
FileSlices slices_of_round(const Source *source, RoundOrder order, int64_t epoch, int64_t round, int64_t *rounds);

/* Whether a file may be sliced at other places in the sample and in each epoch. Not so if all files make one group. */
bool slices_vary(const Source *source);

/* What the held-out data, the vocabulary and estimates of a streamed source come from. It ignores the seed. */
FileSlices slices_of_sample(const Source *source);

/* About how much of the stored files they cover. */
double slices_stored_bytes(const Source *source, const FileSlices *slices);
