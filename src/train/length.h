/* How long a run is. The user may give its length in steps, epochs, tokens or hours. Each is converted to
 * optim.total_steps before the first step, and training looks only at that. */
#pragma once

#include "train/resume.h"

typedef enum { IN_STEPS, IN_EPOCHS, IN_TOKENS, IN_HOURS, LENGTH_UNITS } LengthUnit;

typedef struct {
    LengthUnit unit; /* that decided it */
    int64_t steps;   /* 0 if some steps have to be timed first */
} Length;

/* `train` is read only to count an epoch, and the first epoch begins at `data_start_step`. */
bool length_of_run(const Settings *settings, const Resume *resume, Stream *train, int64_t data_start_step,
                   Length *length, Error *err);

/* For optim.total_hours: for how many seconds to time steps, and the length that their time gives. */
double length_timing_seconds(const Settings *settings);
Length length_from_timing(const Settings *settings, double step_seconds);

/* Whether the user, or the run that is continued, gave a length in any unit. */
bool length_is_given(const Settings *settings);

/* Whether `latest`, which may be NULL, has finished all the steps that the settings ask for, or has stopped early. */
bool length_is_reached(const Settings *settings, const Checkpoint *latest, const Selection *selection);
/* Once optim.total_steps is set: whether it is more than `latest` was to take. */
bool length_is_extended(const Settings *settings, const Checkpoint *latest);

/* Warns of the typed lengths that `length` overrides. */
void length_report_unused(const Settings *settings, const Checkpoint *latest, Length length, Reporter *reporter);
/* Once optim.total_steps is set: refuses to end before `step`, or to shorten a run in place. Reports an extension. */
bool length_check_change(const Settings *settings, const Checkpoint *latest, int64_t step, LengthUnit unit,
                         Reporter *reporter, Error *err);

/* If `key` gives a length that another key overrides, that key; else NULL. */
const char *length_overriding_key(const Settings *settings, const char *key);
