/* What the user is told before the first step: where the weights come from, the memory, the time, and anything that
 * looks like a mistake. */
#pragma once

#include "train/coordinator.h"
#include "train/job.h"

void report_start_up_summary(const TrainJob *job, const Coordinator *coordinator);
