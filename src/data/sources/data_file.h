/* One file of data: on the disk, in an archive, or on the hub. */
#pragma once

#include "config/settings.h"
#include "formats/xlsx/xlsx.h"
#include "remote/dataset.h"

typedef struct {
    char *path;    /* what messages call it; for a member of an archive, "data.zip/train.csv" */
    char *local;   /* where its bytes can be opened, or NULL if that is `path` */
    char *archive; /* for a member of an archive, the archive's own path; else NULL */

    /* For parallel files, the same two for the partner that holds the targets; else NULL. */
    char *target_path, *target_local;

    int64_t size;   /* for parallel files, of both together */
    uint64_t hash;  /* see identity.h */
    uint64_t stamp; /* a hash of its inode, size and times */
    bool repaired;  /* edited since the cursor was saved, so that offsets into it are stale */

    const HubDataset *dataset; /* NULL for a local file */
    int64_t shard;             /* its number there */
} DataFile;
typedef ARRAY(DataFile) DataFiles;

static inline const char *data_file_local(const DataFile *file)
{
    return file->local ? file->local : file->path;
}

/* The sheet's name if the file is one of a workbook, which is then its archive; else NULL. */
static inline const char *data_file_sheet(const DataFile *file)
{
    return file->local ? sheet_in_name(file->path) : NULL;
}

/* NULL unless the file has a partner. */
static inline const char *data_file_target_local(const DataFile *file)
{
    return file->target_local ? file->target_local : file->target_path;
}

DataFile data_file_copy(const DataFile *file);
void data_file_free(DataFile *file);

void data_files_free(DataFiles *files);
#define AUTO_DATA_FILES __attribute__((cleanup(data_files_free))) DataFiles

/* These copy the strings. */
void data_files_add(DataFiles *files, const DataFile *file);
void data_files_add_all(DataFiles *files, const DataFiles *more);

int64_t data_files_size(const DataFiles *files);
bool data_files_are_remote(const DataFiles *files);
