/* Opens one of a source's files, wherever it is, to be read as the settings say. */
#pragma once

#include "data/pairs/pair_reader.h"
#include "data/sources/source.h"

typedef enum { READ_TEXT, READ_PAIRS, READ_IDS, READ_ROWS } ReadAs;

typedef struct {
    const Settings *settings;
    const Source *source;
    ReadAs as;
    bool source_is_prompt; /* for READ_PAIRS */
    int64_t whole_batches; /* for READ_IDS: see RecordOptions */
    ShardCache *shards;    /* from shard_cache_for() */
    const atomic_bool *cancelled;
    Reporter *reporter;
} FileReadOptions;

typedef struct {
    RecordReader *records;
    PairReader *pairs; /* under READ_PAIRS; it owns `records` */

    ShardCache *shards; /* if the file is held in it */
    const DataFile *file;
} FileReader;

/* NULL if all the files are local. */
ShardCache *shard_cache_for(const Source *source, const Settings *settings);

/* `*obtained` is false if the file could not even be had. That is no damage to skip or repair. */
FileReader *file_reader_open(const FileReadOptions *reading, int64_t file, bool *obtained, Error *err);
void file_reader_close(FileReader *reader);
DEFINE_AUTO(FileReader, file_reader_close)

/* Whether the file is plain text that is read as one document. */
bool file_reader_gives_fragments(const FileReader *reader);

/* What a document is in those of its files that are plain text. */
DocumentSplit source_documents(const Source *source, const Settings *settings);

/* The first sound row of the source, or NULL if there is none. It fails only if a file cannot be had. */
bool source_first_row(const Source *source, const Settings *settings, Reporter *reporter, Json **row, Error *err);

/* A list of the sound ones among the first `most` rows of its first file. `*is_all` if the source has no more. */
Json *source_first_rows(const Source *source, const Settings *settings, int64_t most, bool *is_all);

/* Whether its first pair is one. What is wrong with the file is reported when it is indexed. */
bool source_holds_conversations(const Source *source, const Settings *settings, Reporter *reporter);

/* Whether the source's first file is evidently pairs, and not running text. */
bool source_holds_pairs(const Source *source, const Settings *settings, Reporter *reporter);
