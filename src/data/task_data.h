/* What the data pipeline needs to know about a task. It is declared here and filled in by tasks/, so that nothing in
 * data/ asks which task is running. */
#pragma once

#include "data/objective.h"

typedef enum {
    RECORDS_TEXT,   /* documents, laid end to end and cut into rows; an Objective makes an example of each row */
    RECORDS_PAIRS,  /* a source and a target, which are an example as they are */
    RECORDS_CUSTOM, /* whatever the task's DatasetType loads */
} RecordKind;

typedef struct DatasetType DatasetType; /* data/dataset.h */

typedef struct {
    RecordKind records;

    /* For RECORDS_TEXT: calls objective_mix_add() for each of its objectives. */
    bool (*add_objectives)(ObjectiveMix *mix, Objective common, Error *err);
    /* The text is for a model without an encoder. Then a plain text file is one document, the end token may be spelt
     * out in it, TFRecords and data.train=synthetic can be read, and a new vocabulary has no sentinels. */
    bool is_causal;

    const DatasetType *dataset; /* for RECORDS_CUSTOM */
} TaskData;

/* Defined in tasks/task.c. */
const TaskData *task_data(const Settings *settings);

static inline bool reads_text(const Settings *settings)
{
    return task_data(settings)->records == RECORDS_TEXT;
}

static inline bool reads_pairs(const Settings *settings)
{
    return task_data(settings)->records == RECORDS_PAIRS;
}
