/* A snapshot that no longer depends on the trainer's tensors, so that another thread can save it while training goes
 * on. Taking it is the whole of the stall, so its memory is made of huge pages and serves one save after another. */
#pragma once

#include "store/checkpoint/checkpoint.h"

typedef struct SnapshotCopy SnapshotCopy;

/* Room for snapshots of the shape of `like`; NULL if the memory cannot be had. */
SnapshotCopy *snapshot_copy_new(const Snapshot *like);
void snapshot_copy_free(SnapshotCopy *copy);

/* The result lasts until snapshot_copy_rest(), and still borrows the model and the tokenizer. */
const Snapshot *snapshot_copy_take(SnapshotCopy *copy, const Snapshot *snapshot, Error *err);

/* Lets the kernel have the pages back if it runs short. */
void snapshot_copy_rest(SnapshotCopy *copy);
