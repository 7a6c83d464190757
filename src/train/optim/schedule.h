/* Learning-rate schedules. */
#pragma once

#include "config/settings.h"

/* The learning rate of the step that follows `done` steps. */
double scheduled_lr(const Settings *settings, int64_t done);

/* optim.base_lr, unless the schedule ignores it. */
double peak_lr(const Settings *settings);
