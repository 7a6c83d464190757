/* A source is a run of files whose documents are read as one sequence. A mixture has several. */
#pragma once

#include "base/json.h"
#include "data/data_file.h"

enum { MAX_SOURCES = 256 };

/* Which of the files' documents belong to the source. */
typedef enum {
    PORTION_ALL,
    PORTION_KEPT,     /* all but the held-out ones */
    PORTION_HELD_OUT, /* the 50th, 100th... of the first 50,000 */
} Portion;

typedef struct Instructions Instructions;
typedef struct QuestionSet QuestionSet;

typedef struct {
    char *name; /* as the user wrote it, for messages and scores */
    DataFiles files;
    Portion portion;
    double weight;
    int64_t size;  /* bytes of text, or pairs; measured only under data.temperature */
    int64_t share; /* of the examples, against the other sources' shares */

    const Json *entry; /* in the list, if that says more than a path and a weight */
    int64_t cap;       /* the most documents in an epoch, or 0 */
    bool has_tasks;    /* the files are tasks of Natural Instructions */

    /* Set by source_examine(). */
    bool examined;
    bool tokenised; /* it holds ids, not text */
    Instructions *instructions;
    QuestionSet *questions; /* for task=tables, whose documents are tables */
} Source;
typedef ARRAY(Source) Sources;

/* For a message about its contents: its file, if it has just one, and otherwise its name. */
const char *source_place(const Source *source);

void sources_free(Sources *sources);
#define AUTO_SOURCES __attribute__((cleanup(sources_free))) Sources
