/* Learning-rate schedules. */
#pragma once

#include "config/settings.h"

/* The learning rate of the step that follows `done` steps. */
double schedule_rate(const Settings *settings, int64_t done);
