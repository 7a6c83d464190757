/* A run's settings and metrics, read from its folder. Reading changes nothing and takes no lock, so the run may be
 * live. */
#pragma once

#include "base/report.h"
#include "store/run/events.h"
#include "store/run/finished_model.h"
#include "tools/report/curve.h"

enum { RECENT_STEPS = 50 };

typedef struct {
    char *name;
    Curve curve;
} Metric;
typedef ARRAY(Metric) Metrics;

typedef struct {
    const char *folder;
    Json *settings;      /* as {"optim.name": ...}, without those that are not set */
    Metrics train, eval; /* by their names in the log, and "tokens_per_second" */
    Json *best;          /* the record of the evaluation with the lowest loss, or NULL */
    Json *newest;        /* that of the last evaluation, or NULL */
    Curve skipped;       /* a point for each step whose update was skipped */
    Steps restarts;
    int64_t steps, last_step, last_evaluation;
    double seconds, tokens;             /* of all steps */
    double seconds_of_tokens;           /* of those whose tokens were logged */
    double recent_losses[RECENT_STEPS]; /* a ring */
    bool finished;
    FinishedModel model;
} RunHistory;

/* Whether it is a run, or holds the trace of a profile. */
bool has_history(const char *folder);

/* `folder` is borrowed. Free `history` even if this fails. */
bool history_read(const char *folder, RunHistory *history, Reporter *reporter, Error *err);
void run_history_free(RunHistory *history);

/* The mean over the last tenth of the steps, but at most RECENT_STEPS of them; or NaN. */
double history_recent_loss(const RunHistory *history);
