/* A source is a set of files whose documents are shuffled together. A mixture has several. */
#pragma once

#include <math.h>

#include "base/checksum.h"
#include "base/json.h"
#include "data/sources/data_file.h"
#include "data/task_data.h"

enum { MAX_SOURCES = 256 };

/* What a training source gives up for evaluation. */
typedef struct {
    enum {
        HOLD_OUT_NONE,
        HOLD_OUT_AUTO,       /* a tenth, up to a limit */
        HOLD_OUT_SHARE,      /* `amount` is below 1 */
        HOLD_OUT_COUNT,      /* of documents, pairs or tables */
        HOLD_OUT_EVERY_50TH, /* of the first V1_HELD_OUT_AMONG, as a run of format version 1 did */
    } kind;
    double amount;
} HoldOut;
enum { V1_HELD_OUT_EVERY = 50, V1_HELD_OUT_AMONG = 50000 };

/* How a source is divided into rounds if it is streamed: see pipeline/slices.h. */
typedef struct {
    /* Measured at the first start, and stored. */
    double expansion; /* bytes of content for each stored byte; 0 until it is known */
    bool can_jump;    /* its files can be entered anywhere */

    int64_t group_files, round_bytes, largest_round;
} Streaming;

typedef struct {
    int64_t entries, documents, bytes; /* of an index; a document counts where it ends */
} Amount;

typedef struct Index Index;
typedef struct Instructions Instructions;

/* The records of a source that the task reads itself: see data/dataset.h. */
typedef struct {
    const DatasetType *type;
    void *records;
    int64_t count;
    int64_t generated; /* of those, made by pawl and not read */
    uint64_t generated_checksum;
    bool *held_out; /* for each record, or NULL */
    /* Of the further files that the records name. */
    int64_t linked_count;
    uint64_t linked_checksum;
} Dataset;

typedef struct Source {
    char *name; /* as the user wrote it, for messages and scores */
    DataFiles files;
    double weight;
    int64_t size;  /* bytes of text, or pairs; needed only under data.temperature */
    int64_t share; /* of the examples, against the other sources' shares */

    const Json *entry;     /* in the list, if that says more than a path and a weight */
    int64_t cap;           /* the most documents in an epoch, or 0 */
    bool has_instructions; /* the files are tasks of Natural Instructions */
    bool survives_damage;
    bool version_1;     /* the run began in format version 1: see migration.h */
    bool version_1_ids; /* see PairFormat */

    HoldOut hold_out;
    const struct Source *whole; /* if this is the held-out part of a training source; it has no files of its own */

    bool streamed;      /* it is too large to index whole, or on the hub */
    bool known_by_ends; /* its files are too large even to hash whole */
    Streaming streaming;
    int64_t memory_bytes; /* an index of more text than this goes into the cache */

    /* Set by corpus_prepare(). */
    bool prepared;
    bool tokenised;          /* it holds ids, not text */
    Index *index;            /* of everything, or of a streamed source's sample */
    double scale;            /* from the index's amounts to the whole source's; 1 unless it is streamed */
    ARRAY(int64_t) held_out; /* the entries that are evaluated on */
    Amount held_out_amount;  /* of those */
    const HashSet *excluded; /* the entries that any source holds out, which no source trains on */
    Amount excluded_amount;  /* of those in this index, copies included */
    bool head_suffices;      /* it is streamed, but the index of its first documents has all that version 1 read */
    /* These two are set if excludes_by_position(). */
    Amount capped;          /* the start of the index that the cap leaves, held-out entries included; or {0} */
    HashSet trained_copies; /* those of `excluded` that it does train on */
    Instructions *instructions;
    Dataset dataset;
} Source;
typedef ARRAY(Source) Sources;

/* Version 1 trained on copies of what it held out. Only a source that is read in rounds cannot tell the two apart. */
static inline bool excludes_by_position(const Source *source)
{
    return source->version_1 && source->index && (!source->streamed || source->head_suffices);
}

/* For a message about its contents: its file, if it has just one, and otherwise its name. */
const char *source_place(const Source *source);

/* The documents or pairs, and the bytes of text, in one epoch of a prepared source of text or pairs. They are
 * estimates if it is streamed, and so are the bytes under a cap. */
Amount source_amount(const Source *source);

/* The set of their files, and whether a file is in such a set, under any path. */
HashSet files_of(const Sources *sources);
bool has_file(const HashSet *files, const DataFile *file);

void sources_free(Sources *sources);
#define AUTO_SOURCES __attribute__((cleanup(sources_free))) Sources

static inline int64_t cache_limit(const Settings *settings)
{
    return (int64_t)(fmin(settings->data.cache_gb, 1e9) * 1e9);
}
