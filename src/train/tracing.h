/* Traces all ranks into one file. Both calls are collective. */
#pragma once

#include "train/coordinator.h"
#include "train/job.h"

enum { USUAL_TRACED_STEPS = 3 };

void tracing_start(Coordinator *c);

/* Rank 0 gathers the events and writes OUT/trace.json. Its own stay in its engine's trace. */
bool tracing_finish(Coordinator *c, const TrainJob *job, Error *err);
