/* How long a run is. Epochs, tokens and hours each become optim.total_steps before the first step, and nothing after
 * that looks at anything else. */
#include <math.h>

#include "base/words.h"
#include "tasks/tables/defaults.h"
#include "train/optim/schedule.h"
#include "train/run.h"
#include "train/task.h"

typedef enum { IN_STEPS, IN_EPOCHS, IN_TOKENS, IN_HOURS, UNITS } Unit;

static const char *const keys[UNITS] = {"optim.total_steps", "optim.epochs", "optim.total_tokens", "optim.total_hours"};

static const double MOST_STEPS = 0x1p53;
/* Steps are timed for this share of the hours, and no longer than this. */
static const double TIMED_SHARE = 0.01, MOST_TIMED_SECONDS = 30;

static double amount_of(const Settings *settings, Unit unit)
{
    const double amounts[UNITS] = {(double)settings->optim.total_steps, (double)settings->optim.epochs,
                                   task_fine_tunes(settings->task) ? 0 : (double)settings->optim.total_tokens,
                                   settings->optim.total_hours};
    return amounts[unit];
}

/* 0 without a checkpoint. */
static double stored_amount(const Checkpoint *checkpoint, Unit unit)
{
    return checkpoint ? json_as_real(json_get(state_settings(checkpoint->state), keys[unit]), 0) : 0;
}

/* The key from the strongest source decides. The later unit wins a tie, as epochs do in nanoT5. */
static Unit deciding_unit(const Settings *settings)
{
    Unit deciding = IN_STEPS;
    for (Unit unit = IN_EPOCHS; unit < UNITS; unit++)
        if (amount_of(settings, unit) > 0 &&
            settings_origin(settings, keys[unit]) >= settings_origin(settings, keys[deciding]))
            deciding = unit;
    return deciding;
}

static bool is_as_before(const Run *run, Unit unit)
{
    return stored_amount(run->resume.latest, unit) == amount_of(run->settings, unit);
}

bool length_is_reached(const Run *run)
{
    return run->resume.latest && run->resume.latest->finished && is_as_before(run, deciding_unit(run->settings)) &&
           stored_amount(run->resume.latest, IN_STEPS) == (double)run->resume.latest->step;
}

static void report_extension(const Run *run, int64_t old_total)
{
    Settings before = *run->settings;
    before.optim.total_steps = old_total;
    int64_t step = run->progress.step;
    double old_rate = schedule_rate(&before, step), new_rate = schedule_rate(run->settings, step);
    AUTO_FREE char *change = new_rate == old_rate ? string_format("stays %.4g", old_rate)
                                                  : string_format("becomes %.4g instead of %.4g", new_rate, old_rate);
    report_note(run->reporter,
                "extending the run from %" PRId64 " to %" PRId64 " steps: the learning rate after step %" PRId64 " %s",
                old_total, run->settings->optim.total_steps, step, change);
}

static bool check_against_past(const Run *run, Unit unit, Error *err)
{
    int64_t total = run->settings->optim.total_steps;
    AUTO_FREE char *source = unit == IN_STEPS ? string_copy("") : string_format(", as %s gives it,", keys[unit]);
    if (!run->resume.latest) {
        return total > run->progress.step ||
               refuse(err,
                      "%s is already at step %" PRId64 " and optim.total_steps%s is %" PRId64 "; raise it to train on",
                      run->settings->resume_from, run->progress.step, source, total);
    }
    int64_t old_total = (int64_t)stored_amount(run->resume.latest, IN_STEPS);
    if (total > old_total)
        report_extension(run, old_total);
    if (total >= old_total)
        return true;
    refuse(err,
           "optim.total_steps%s is %" PRId64 " here but was %" PRId64
           ", and may only be raised (stop.step stops early)",
           source, total, old_total);
    recipe_offer_new_run(run, err);
    return false;
}

static void drop_other_units(Run *run, Unit deciding, int64_t steps)
{
    Settings *settings = run->settings;
    for (Unit unit = IN_STEPS; unit < UNITS; unit++) {
        if (unit == deciding)
            continue;
        if (amount_of(settings, unit) > 0 && settings_origin(settings, keys[unit]) == ORIGIN_TYPED &&
            !is_as_before(run, deciding))
            report_warning(run->reporter, "%s decides the length, %" PRId64 " steps, and %s is not used",
                           keys[deciding], steps, keys[unit]);
        if (unit != IN_STEPS)
            settings_choose(settings, keys[unit], json_new_integer(unit == IN_EPOCHS ? -1 : 0));
    }
}

/* Whoever gives a budget does not know the steps, and the default warm-up might outlast them. */
static void fit_warmup(Settings *settings)
{
    int64_t tenth = settings->optim.total_steps / 10;
    if (settings_origin(settings, "optim.warmup_steps") == ORIGIN_DEFAULT && settings->optim.warmup_steps > tenth)
        settings_choose(settings, "optim.warmup_steps", json_new_integer(tenth));
}

static bool adopt(Run *run, Unit unit, double count, Error *err)
{
    Settings *settings = run->settings;
    int64_t steps = (int64_t)fmin(fmax(count, 1), MOST_STEPS);
    drop_other_units(run, unit, steps);
    settings_choose(settings, keys[IN_STEPS], json_new_integer(steps));
    if (unit >= IN_TOKENS)
        fit_warmup(settings);
    if (settings->task == TASK_TABLES && !run->resume.latest) {
        tables_choose_rate(settings, run->stored->model);
        if (steps == 1 && settings->optim.base_lr > 0 && schedule_rate(settings, 0) == 0)
            return refuse(
                err,
                "the run's only step would warm up from a rate of 0, and make no update; set optim.warmup_steps=0");
    }
    return check_against_past(run, unit, err);
}

static bool adopt_epochs(Run *run, Error *err)
{
    const Settings *settings = run->settings;
    int64_t examples, batch_size = settings->optim.batch_size;
    if (!stream_count_examples(run->data.train, &examples, err))
        return false;
    /* Pairs and questions end each epoch with a short batch; rows of text run on into the next. */
    int64_t steps = task_fine_tunes(settings->task) ? ceil_div(examples, batch_size) * settings->optim.epochs
                                                    : ceil_div(examples * settings->optim.epochs, batch_size);
    return adopt(run, IN_EPOCHS, (double)(run->progress.data_start_step + steps), err);
}

static int64_t tokens_in_step(const Json *settings)
{
    return json_as_integer(json_get(settings, "optim.batch_size"), 0) *
           json_as_integer(json_get(settings, "data.input_length"), 0);
}

static bool adopt_tokens(Run *run, Error *err)
{
    int64_t per_step = run->settings->optim.batch_size * run->settings->data.input_length;
    if (run->resume.parent && tokens_in_step(state_settings(run->resume.parent->state)) != per_step)
        return refuse(err, "optim.total_tokens counts steps of one size, and %s took others; give optim.total_steps",
                      run->settings->resume_from);
    return adopt(run, IN_TOKENS, ceil(amount_of(run->settings, IN_TOKENS) / (double)per_step), err);
}

/* A run is timed once: from then on, its steps are in proportion to its hours. */
static bool adopt_hours(Run *run, Error *err)
{
    const Checkpoint *before = resume_checkpoint(&run->resume);
    double hours = stored_amount(before, IN_HOURS);
    if (hours > 0 && (run->resume.latest || !settings_given(run->settings, keys[IN_HOURS])))
        return adopt(run, IN_HOURS, round(stored_amount(before, IN_STEPS) * (run->settings->optim.total_hours / hours)),
                     err);
    /* Until then, and for a plan or a profile, it is enough that a step is left. */
    run->awaits_timing = run->settings->command == COMMAND_TRAIN;
    settings_choose(run->settings, keys[IN_STEPS], json_new_integer(run->progress.step + 1));
    return true;
}

bool length_settle(Run *run, Error *err)
{
    Settings *settings = run->settings;
    if (settings->task == TASK_TABLES && !run->resume.latest &&
        !tables_choose_recipe(settings, run->stored->model, run->data.train, err))
        return false;
    Unit unit = deciding_unit(settings);
    if (is_as_before(run, unit))
        return adopt(run, unit, stored_amount(run->resume.latest, IN_STEPS), err);
    if (unit == IN_EPOCHS)
        return adopt_epochs(run, err);
    if (unit == IN_HOURS)
        return adopt_hours(run, err);
    return unit == IN_TOKENS ? adopt_tokens(run, err) : adopt(run, unit, amount_of(settings, unit), err);
}

double length_timing_wanted(const Run *run)
{
    return run->awaits_timing ? fmin(TIMED_SHARE * run->settings->optim.total_hours * 3600, MOST_TIMED_SECONDS) : 0;
}

bool length_adopt_timing(Run *run, double seconds, Error *err)
{
    if (!run->awaits_timing)
        return true;
    double hours = run->settings->optim.total_hours;
    if (!adopt(run, IN_HOURS, floor(hours * 3600 / seconds), err))
        return false;
    report_note(run->reporter,
                "a step takes %.3g s, so optim.total_hours=%g is %" PRId64 " steps, which the run keeps from here on",
                seconds, hours, run->settings->optim.total_steps);
    return true;
}
