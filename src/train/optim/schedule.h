/* Learning-rate schedules. */
#pragma once

#include "config/settings.h"

/* The rate of the step that follows `done` steps. */
double schedule_rate(const Settings *settings, int64_t done);
