/* The task metrics: their names, which of them suit a task, and the scores of a set of predictions. */
#pragma once

#include "base/json.h"
#include "base/report.h"
#include "data/batch.h"

typedef struct {
    Answer answer;       /* its task is NULL unless the data was text pairs */
    char *text;          /* what the model made */
    char *target;        /* the example's labels, decoded */
    Json *probabilities; /* of the labels, if `text` was chosen among them; otherwise NULL */
} Prediction;

typedef ARRAY(Prediction) Predictions;
void predictions_free(Predictions *predictions);
#define AUTO_PREDICTIONS __attribute__((cleanup(predictions_free))) Predictions

/* {0} is none. */
typedef struct {
    bool automatic;    /* each task has its own */
    unsigned named;    /* a bit for each metric */
    const char *first; /* of those, as they were named */
} MetricChoice;

/* From the value of eval.metrics. */
bool metrics_choose(const Json *names, MetricChoice *choice, Error *err);

/* {METRIC: score, ..., "tasks": {TASK: {"examples": count, METRIC: score, ...}}}, on a scale of 100. An overall score
 * is the mean over the tasks that have it, weighted by their examples. An undefined one is null, with a warning. */
Json *metrics_score(const Predictions *predictions, MetricChoice choice, Reporter *reporter);

/* The key in `scores` of the task's main metric, of which more is better; or NULL if there is none. It depends on the
 * data and not on the predictions, and its score may be null. */
const char *metrics_main(const Json *scores, MetricChoice choice);
