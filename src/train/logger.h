/* The log. metrics.jsonl gets every step, so it does not depend on any clock; the caller gets a summary line now and
 * then. */
#pragma once

#include "train/job.h"

typedef struct {
    const TrainJob *job;
    int64_t steps_taken, evaluations; /* in this invocation */
    double last_line_at;
    double seconds_per_step, tokens_per_step; /* running means, for the progress bar */
    struct {
        int64_t steps, finite_steps;
        double loss, grad_l2, seconds;
    } since_line;
} Logger;

Logger logger_new(const TrainJob *job);

/* After progress_count_step(). */
void logger_step(Logger *logger, const StepResult *result, const Batch *batch, double seconds);

/* Also fills in the evaluation's overlap with the training data. */
void logger_evaluation(Logger *logger, Evaluation *evaluation);

void warn_of_overlap(Reporter *reporter, StreamOverlap overlap);

/* Hands an evaluation to the caller, and returns its record. A step below 0 is none. */
Json *announce_evaluation(const TrainHooks *hooks, const Settings *settings, const Evaluation *evaluation,
                          int64_t step);
