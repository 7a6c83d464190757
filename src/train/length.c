#include "train/length.h"

#include <math.h>

#include "base/words.h"
#include "tasks/task.h"
#include "train/optim/schedule.h"

static const char *const keys[LENGTH_UNITS] = {"optim.total_steps", "optim.epochs", "optim.total_tokens",
                                               "optim.total_hours"};

static const double MOST_STEPS = 0x1p53, TIMED_FRACTION = 0.01, MOST_TIMED_SECONDS = 30;

static double amount_of(const Settings *settings, LengthUnit unit)
{
    const double amounts[LENGTH_UNITS] = {(double)settings->optim.total_steps, (double)settings->optim.epochs,
                                          task_of(settings)->fine_tunes ? 0 : (double)settings->optim.total_tokens,
                                          settings->optim.total_hours};
    return amounts[unit];
}

/* 0 without a checkpoint. */
static double stored_amount(const Checkpoint *checkpoint, LengthUnit unit)
{
    return checkpoint ? json_as_real(json_get(state_settings(checkpoint->state), keys[unit]), 0) : 0;
}

/* The key with the strongest origin decides. In a tie the later unit wins, as epochs do in nanoT5. */
static LengthUnit deciding_unit(const Settings *settings)
{
    LengthUnit deciding = IN_STEPS;
    for (LengthUnit unit = IN_EPOCHS; unit < LENGTH_UNITS; unit++)
        if (amount_of(settings, unit) > 0 &&
            settings_origin(settings, keys[unit]) >= settings_origin(settings, keys[deciding]))
            deciding = unit;
    return deciding;
}

const char *length_overriding_key(const Settings *settings, const char *key)
{
    for (LengthUnit unit = IN_STEPS; unit < LENGTH_UNITS; unit++)
        if (equal(key, keys[unit]) && amount_of(settings, unit) > 0 && unit != deciding_unit(settings))
            return keys[deciding_unit(settings)];
    return NULL;
}

bool length_is_given(const Settings *settings)
{
    return settings_origin(settings, keys[deciding_unit(settings)]) != ORIGIN_DEFAULT;
}

static bool is_unchanged(const Settings *settings, const Checkpoint *latest, LengthUnit unit)
{
    return stored_amount(latest, unit) == amount_of(settings, unit);
}

bool length_is_reached(const Settings *settings, const Checkpoint *latest, const Selection *selection)
{
    return latest && latest->finished && is_unchanged(settings, latest, deciding_unit(settings)) &&
           (stored_amount(latest, IN_STEPS) == (double)latest->step ||
            selection_is_out_of_patience(selection, settings->stop.patience));
}

bool length_is_extended(const Settings *settings, const Checkpoint *latest)
{
    return latest && (double)settings->optim.total_steps > stored_amount(latest, IN_STEPS);
}

static Length length_in(LengthUnit unit, double steps)
{
    return (Length){unit, (int64_t)fmin(fmax(steps, 1), MOST_STEPS)};
}

static bool count_epochs(const Settings *settings, Stream *train, int64_t first_step, Length *length, Error *err)
{
    int64_t examples, batch_size = settings->optim.batch_size;
    if (!stream_count_examples(train, &examples, err))
        return false;
    /* In fine-tuning each epoch ends with a short batch. In pre-training a batch runs on into the next epoch. */
    int64_t steps = task_of(settings)->fine_tunes ? ceil_div(examples, batch_size) * settings->optim.epochs
                                                  : ceil_div(examples * settings->optim.epochs, batch_size);
    *length = length_in(IN_EPOCHS, (double)(first_step + steps));
    return true;
}

static bool count_tokens(const Settings *settings, const Checkpoint *parent, Length *length, Error *err)
{
    int64_t per_step = settings->optim.batch_size * settings->data.input_length;
    const Json *before = parent ? state_settings(parent->state) : NULL;
    int64_t per_step_before = json_as_integer(json_get(before, "optim.batch_size"), 0) *
                              json_as_integer(json_get(before, "data.input_length"), 0);
    if (parent && per_step_before != per_step)
        return refuse(err,
                      "optim.total_tokens needs the same number of tokens in every step, but %s had another "
                      "optim.batch_size or data.input_length; give optim.total_steps",
                      settings->resume_from);
    *length = length_in(IN_TOKENS, ceil(amount_of(settings, IN_TOKENS) / (double)per_step));
    return true;
}

/* A run is timed only once. From then on, its steps are in proportion to its hours. */
static Length count_hours(const Settings *settings, const Resume *resume)
{
    const Checkpoint *before = resume_checkpoint(resume);
    double hours = stored_amount(before, IN_HOURS);
    if (hours > 0 && (resume->latest || !settings_given(settings, keys[IN_HOURS])))
        return length_in(IN_HOURS, round(stored_amount(before, IN_STEPS) * (settings->optim.total_hours / hours)));
    return (Length){IN_HOURS, 0};
}

double length_timing_seconds(const Settings *settings)
{
    return fmin(TIMED_FRACTION * settings->optim.total_hours * 3600, MOST_TIMED_SECONDS);
}

Length length_from_timing(const Settings *settings, double step_seconds)
{
    return length_in(IN_HOURS, floor(settings->optim.total_hours * 3600 / step_seconds));
}

bool length_of_run(const Settings *settings, const Resume *resume, Stream *train, int64_t data_start_step,
                   Length *length, Error *err)
{
    LengthUnit unit = deciding_unit(settings);
    if (is_unchanged(settings, resume->latest, unit))
        *length = length_in(unit, stored_amount(resume->latest, IN_STEPS));
    else if (unit == IN_EPOCHS)
        return count_epochs(settings, train, data_start_step, length, err);
    else if (unit == IN_TOKENS)
        return count_tokens(settings, resume->parent, length, err);
    else
        *length = unit == IN_HOURS ? count_hours(settings, resume) : length_in(unit, amount_of(settings, unit));
    return true;
}

void length_report_unused(const Settings *settings, const Checkpoint *latest, Length length, Reporter *reporter)
{
    if (is_unchanged(settings, latest, length.unit))
        return;
    for (LengthUnit unit = IN_STEPS; unit < LENGTH_UNITS; unit++)
        if (unit != length.unit && amount_of(settings, unit) > 0 &&
            settings_origin(settings, keys[unit]) == ORIGIN_TYPED)
            report_warning(reporter, "%s decides the length, %" PRId64 " steps, and %s is not used", keys[length.unit],
                           length.steps, keys[unit]);
}

static void report_extension(const Settings *settings, int64_t step, int64_t old_total, Reporter *reporter)
{
    Settings before = *settings;
    before.optim.total_steps = old_total;
    double old_lr = scheduled_lr(&before, step), new_lr = scheduled_lr(settings, step);
    AUTO_FREE char *change = new_lr == old_lr ? string_format("stays %.4g", old_lr)
                                              : string_format("becomes %.4g instead of %.4g", new_lr, old_lr);
    report_note(reporter,
                "extending the run from %" PRId64 " to %" PRId64 " steps: the learning rate after step %" PRId64 " %s",
                old_total, settings->optim.total_steps, step, change);
}

bool length_check_change(const Settings *settings, const Checkpoint *latest, int64_t step, LengthUnit unit,
                         Reporter *reporter, Error *err)
{
    int64_t total = settings->optim.total_steps;
    AUTO_FREE char *source = unit == IN_STEPS ? string_copy("") : string_format(", as %s gives it,", keys[unit]);
    if (!latest)
        return total > step ||
               refuse(err,
                      "%s is already at step %" PRId64 " and optim.total_steps%s is %" PRId64 "; raise it to train on",
                      settings->resume_from, step, source, total);
    int64_t old_total = (int64_t)stored_amount(latest, IN_STEPS);
    if (length_is_extended(settings, latest))
        report_extension(settings, step, old_total, reporter);
    if (total >= old_total)
        return true;
    refuse(err,
           "optim.total_steps%s is %" PRId64 " here but was %" PRId64
           ", and may only be raised (stop.step stops early)",
           source, total, old_total);
    recipe_offer_new_run(settings, err);
    return false;
}
