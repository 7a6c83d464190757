/* GLUE's tasks in the words that T5 was trained on. */
#pragma once

#include "base/json.h"

typedef struct {
    const char *source, *target;
} GlueTemplates;

typedef struct {
    const char *name;
    GlueTemplates hub;           /* for the columns of nyu-mll/glue */
    GlueTemplates original;      /* for GLUE's own files, if their columns differ */
    const char *original_column; /* the column by which those are known */
    const char *const *headless; /* the columns of files that do not name them */
    bool graded;                 /* the target is a number, which T5 rounds to fifths */
} GlueTask;

/* By a name in any case, with or without its hyphen; NULL if there is none. */
const GlueTask *glue_task(const char *name);
void error_append_glue_tasks(Error *err);

GlueTemplates glue_templates(const GlueTask *task, const Json *row);

/* Replaces the target of a graded task with its rounded value. */
bool glue_round(char **target, Error *err);
