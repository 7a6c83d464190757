/* Reads a step's line of metrics.jsonl in place. It is a flat object of numbers, and a log may have millions: building
 * a JSON tree of each takes several times as long as all the rest of a report. */
#pragma once

#include "base/common.h"

enum { MOST_STEP_FIELDS = 32 };

typedef struct {
    const char *name;
    double value; /* NaN for null, and 1 for true */
} StepField;

typedef struct {
    int64_t step;
    int count;
    StepField fields[MOST_STEP_FIELDS]; /* all but "split" and "step" */
} StepLine;

/* Whether `text` is such a line. If so, it is cut up to hold the fields' names; if not, it is unchanged. */
bool step_line_read(char *text, StepLine *line);

double step_line_value(const StepLine *line, const char *name, double otherwise);
