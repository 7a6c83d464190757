/* Rank 0's way from resolved settings to engines that are ready for a step: it fits the step into memory, and then has
 * all ranks allocate and load. */
#pragma once

#include "train/spmd.h"

/* The step as the settings ask for it, before it is fitted into memory. `*keeps_split` says that its micro-batches are
 * an earlier run's. */
bool ask_step(const TrainJob *job, ExampleLimits limits, StepShape *shape, bool *keeps_split, Error *err);

/* Gives the engine a train step that fits. Its shape has the optim.grad_acc that the run will use. */
bool plan_step(Coordinator *c, const TrainJob *job, ExampleLimits limits, Error *err);

/* Notes each reason why a resumed run will differ from an unbroken one by rounding. */
void report_new_rounding(const TrainJob *job, const Backend *backend, int64_t micro_batches);

/* After plan_step(): reads the first batch, so that bad data is refused before the folder is made, and then allocates
 * and loads. If `timed_seconds` is not 0, it times steps for that long and sets `*seconds_per_step`. */
bool allocate_run(Coordinator *c, TrainJob *job, double timed_seconds, double *seconds_per_step, Error *err);

/* The same for spmd_profile(), which reads its own batches and evaluates nothing. */
bool allocate_profile(Coordinator *c, const TrainJob *job, Error *err);

/* summary.c: tells the user what is about to happen, once everything is allocated. */
void report_start_up_summary(const TrainJob *job, const Coordinator *coordinator);
