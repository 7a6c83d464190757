/* The files that a search has reached, and what each of them is. A listing is chosen from these. */
#pragma once

#include "base/words.h"
#include "data/sources/data_file.h"
#include "data/sources/listing/split_names.h"

/* How directly the user asked for a file. */
typedef enum {
    ASKED_BY_FOLDER, /* it lies in a folder or an archive */
    ASKED_BY_STAR,   /* by a glob that says nothing of its name: a lone * or ** */
    ASKED_BY_PREFIX, /* by a glob such as part-*, which leaves the suffix open */
    ASKED_BY_SUFFIX, /* by a glob such as *.py */
    ASKED_BY_NAME,   /* outright, or by a glob that spells both ends of the name */
} Asked;

typedef enum {
    FILE_TABLE,      /* JSON, CSV, TSV, Parquet, TFRecords, or a pair of parallel files */
    FILE_TEXT,       /* .txt, or text in a numbered shard such as wiki_00 */
    FILE_PROSE,      /* Markdown and the like, or text without a suffix */
    FILE_CODE,       /* source code */
    FILE_OTHER_TEXT, /* text with a suffix that we do not know */
    FILE_SETTINGS,   /* YAML, logs and other text that is seldom a corpus */
    FILE_DOCUMENT,   /* PDF, Word, Excel, or another format with text that we cannot read */
    FILE_BINARY,     /* not text, and of no format that we know */
    FILE_MEDIA,      /* pictures, sound, weights and build products */
    FILE_ARCHIVE,
} FileType;

/* Files that travel with a data set and describe it. */
typedef enum {
    NOT_PAPERWORK,
    LIKELY_PAPERWORK, /* license.txt or README_zh.md, which could be documents, so leaving them out is reported */
    SURELY_PAPERWORK, /* README.md, LICENSE, dataset_info.json... */
} Paperwork;

typedef struct {
    DataFile file; /* owns its strings */
    Asked asked;
    FileType type;
    Paperwork paperwork;
    bool is_absent; /* a member that was not unpacked */
    SplitRole role;
    const char *left_out; /* why it is not read, to follow a count and suffixes in a message; NULL if it is read */
} FoundFile;
typedef ARRAY(FoundFile) FoundFiles;

void found_files_free(FoundFiles *files);
#define AUTO_FOUND_FILES __attribute__((cleanup(found_files_free))) FoundFiles

/* Adds a copy of the file, with the type that its name suggests. */
FoundFile *found_files_add(FoundFiles *files, const DataFile *file, Asked asked);

/* Sorts them by path and drops repeats. */
void found_files_sort(FoundFiles *files);
/* Frees `files`, and moves `others` there, sorted. */
void found_files_replace(FoundFiles *files, FoundFiles *others);
FoundFile *found_files_find(const FoundFiles *sorted, const char *path);

/* Sets `role` in those that are not left out and whose type is `last_type` or an earlier one. */
void found_files_assign_roles(FoundFiles *sorted, int64_t root_length, FileType last_type);

/* Looks at the start of a file whose name does not say whether it is text, and corrects its type. */
void found_file_sniff(FoundFile *found, const char *encoding);

/* Whether a text file starts as pairs do: with tab-separated columns, fastText labels or JSON. */
bool found_file_may_hold_pairs(const FoundFile *found);

/* Whether the name is that of a picture or something else that is never text. */
bool is_media_name(const char *path);

/* The last part of a path. */
const char *base_name(const char *path);

/* The file's suffix before any that names its compression, in lower case: ".txt" for A.TXT.gz, or "". */
Phrase suffix_of(const char *path);
bool has_suffix_among(const char *path, const char *suffixes); /* ".a .b" */
