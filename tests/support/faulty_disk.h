/* A Disk that acts on real files under one root, keeps a history of what it was asked, and fails on request. It never
 * really syncs: support/power_cut.h works out from the history what a real disk might have kept. */
#pragma once

#include <pthread.h>

#include "base/disk.h"
#include "base/memory.h"

typedef enum {
    EVENT_OPEN,
    EVENT_WRITE,
    EVENT_TRUNCATE,
    EVENT_SYNC,
    EVENT_FAILED_SYNC,
    EVENT_MAKE_FOLDER,
    EVENT_SYNC_FOLDER,
    EVENT_RENAME,
    EVENT_REMOVE,
    EVENT_POWER_CUT, /* `number` says which one */
    EVENT_NOTE,      /* the test's own; no effect on the disk */
} EventKind;

typedef struct {
    EventKind kind;
    char *path, *new_path; /* from the root, which is "" */
    int64_t number;        /* an offset or a size */
    Buffer bytes;
    uint64_t checksum; /* of the bytes */
    bool is_borrowed;
} DiskEvent;

typedef ARRAY(DiskEvent) History;
void history_free(History *history);
#define AUTO_HISTORY __attribute__((cleanup(history_free))) History

/* Appends the first `count` events of `source`, which must outlive `history`. */
void history_append(History *history, const History *source, int64_t count);
void history_add(History *history, EventKind kind, const char *path, int64_t number);

/* "rename a/b to a/c" */
char *event_text(const DiskEvent *event);

enum { FAULTY_DISK_DESCRIPTORS = 1024 };

typedef struct {
    Disk disk;
    const char *root;
    History *history;
    int64_t operations; /* asked of it so far */

    int64_t fail_at; /* which of them fails, or -1 */
    int fail_with;   /* an errno */
    bool stays_full; /* from then on, so does every one that needs space */
    int64_t free_bytes;

    pthread_mutex_t mutex;
    char *open_paths[FAULTY_DISK_DESCRIPTORS];
} FaultyDisk;

/* It appends to `history`, and fails nothing until told to. */
FaultyDisk *faulty_disk_new(const char *root, History *history);
void faulty_disk_free(FaultyDisk *disk);
DEFINE_AUTO(FaultyDisk, faulty_disk_free)

/* Adds an EVENT_NOTE, in order with what other threads are doing. */
void faulty_disk_note(FaultyDisk *disk, const char *text, int64_t number);

/* Puts the scratch folder in /dev/shm, if there is one and TMPDIR is not set: thousands of runs are quicker there. */
void keep_scratch_in_memory(void);
