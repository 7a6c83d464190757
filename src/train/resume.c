/* Which run this is. An `out` that holds a checkpoint is continued, and its recipe is fixed; resume_from continues
 * another run under a recipe that may change; anything else starts at step 0. */
#include <math.h>

#include "base/files.h"
#include "base/words.h"
#include "config/table.h"
#include "train/data_paths.h"
#include "train/run.h"
#include "train/task.h"

static bool choose_out(Settings *settings, Error *err)
{
    if (settings->out)
        return true;
    if (settings->resume_from)
        return refuse(err, "resume_from needs a new out=%s",
                      is_run_or_checkpoint(settings->resume_from)
                          ? "; to continue a run where it is, give out= its folder instead"
                          : "");
    AUTO_FREE char *model = path_name(settings->model.name);
    /* A run outlives the model that it started from. */
    static const char *const implied[] = {"lm", "tables"};
    bool foreseen = task_foresee(settings, settings->model.name);
    for (size_t i = 0; i < COUNT_OF(implied) && !foreseen; i++) {
        AUTO_FREE char *earlier = string_format("runs/%s-%s", model, implied[i]);
        if (is_run_folder(earlier))
            settings_choose_task(settings, implied[i]);
    }
    AUTO_FREE char *out = string_format("runs/%s-%s", model, settings_text(settings, "task"));
    settings_choose(settings, "out", json_new_string(out));
    return true;
}

void recipe_offer_new_run(const Run *run, Error *err)
{
    error_append(err, "; the recipe of the run in %s is fixed, so give a fresh out= to start a new run",
                 run->settings->out);
    error_hint(err, ", or a fresh out= and ", hint_word("resume_from=%s", run->settings->out));
    error_append(err, " to continue this one with the change");
}

/* The one kind has a place in its data, and the other may have a caller's parameters. Neither can keep the other's. */
static bool check_same_driver(const Run *run, Error *err)
{
    bool was_driven = state_is_driven(run->resume.latest->state);
    return was_driven == run->driven ||
           refuse(err,
                  "the run in %s belongs to %s; to start from its weights, give it as model.name, with a fresh out=",
                  run->settings->out, was_driven ? "a program that takes its own steps through pawl.h" : "pawl train");
}

/* `auto` was resolved at step 0, even if it is given again. */
static bool inherit(Settings *settings, const Checkpoint *checkpoint, const Json *stored, Error *err)
{
    if (!settings_inherit(settings, stored, err))
        return false;
    if (settings->precision == PRECISION_AUTO && json_has(stored, "precision"))
        settings_choose(settings, "precision", json_clone(json_get(stored, "precision")));
    data_paths_locate(settings, checkpoint);
    return true;
}

static bool continue_own(Run *run, Error *err)
{
    if (!check_same_driver(run, err))
        return false;
    const Json *stored = state_settings(run->resume.latest->state);
    if (!settings_check_recipe(run->settings, stored, err)) {
        recipe_offer_new_run(run, err);
        return false;
    }
    run->progress = progress_from_state(run->resume.latest->state, run->resume.latest->step);
    return inherit(run->settings, run->resume.latest, stored, err);
}

/* The weights and the tokenizer are the checkpoint's, but its config may be changed, to turn dropout on, say. */
static bool check_same_model(const Run *run, const Json *model_keys, Error *err)
{
    AUTO(Json) *fixed = json_clone(model_keys);
    json_remove(fixed, "model.overwrite");
    json_remove(fixed, "model.add_config");
    json_remove(fixed, "model.random_init");
    if (settings_check_recipe(run->settings, fixed, err))
        return true;
    error_append(err, "; resume_from keeps the model and vocabulary of %s, so leave that key out",
                 run->settings->resume_from);
    return false;
}

static bool continue_parent(Run *run, Error *err)
{
    run->resume.parent = checkpoint_find(run->settings->resume_from, run->reporter, err);
    if (!run->resume.parent)
        return error_in(err, "resume_from");
    run->progress = progress_from_state(run->resume.parent->state, run->resume.parent->step);
    /* These belong to the other run's log. */
    run->progress.best_loss = INFINITY;
    run->progress.evaluation_due = false;
    run->progress.skipped_in_a_row = 0;

    const Json *stored = state_settings(run->resume.parent->state);
    AUTO(Json) *model = settings_subset(stored, (const char *[]){"model.", "vocab.", NULL});
    if (!check_same_model(run, model, err))
        return false;
    /* Another task has other defaults, and its data is not this run's. */
    bool same_task = !settings_given(run->settings, "task") ||
                     equal(settings_text(run->settings, "task"), json_as_string(json_get(stored, "task"), ""));
    return inherit(run->settings, run->resume.parent, same_task ? stored : model, err);
}

bool recipe_departs_from(const Settings *settings, const Checkpoint *parent)
{
    AUTO(Json) *stored = json_clone(state_settings(parent->state));
    json_remove(stored, "resume_from");
    return !settings_check_recipe(settings, stored, &(Error){0});
}

/* Once the newest checkpoint in `out` has been looked for. */
static bool continue_any(Run *run, Error *err)
{
    const char *other = run->settings->resume_from;
    if (run->resume.latest || !other)
        return !run->resume.latest || continue_own(run, err);
    if (!foreign_run_check(run->settings, err))
        return error_in(err, "resume_from");
    return !is_run_or_checkpoint(other) || continue_parent(run, err);
}

static bool check_out(const char *out, Error *err)
{
    return !is_run_or_checkpoint(out) || is_run_folder(out) ||
           refuse(err,
                  "%s is a checkpoint, not a run; give out= its run folder, or a new out= with resume_from= this "
                  "checkpoint",
                  out);
}

/* They are accepted, so that `plan` or `profile` can take the place of `train` in any command. */
static void note_keys_of_training(const Run *run)
{
    const char *groups[] = {"stop.", "logging.",  "checkpoint.",
                            "eval.", "generate.", run->settings->command == COMMAND_PLAN ? "profile." : NULL,
                            NULL};
    AUTO_FREE Buffer idle = {0};
    for (const Setting *setting = settings_table; setting < settings_table + settings_count; setting++)
        for (const char **group = groups; *group; group++)
            if (starts_with(setting->key, *group) && settings_origin(run->settings, setting->key) == ORIGIN_TYPED)
                buffer_printf(&idle, "%s%s", idle.count > 0 ? ", " : "", setting->key);
    if (idle.count > 0)
        report_note(run->reporter, "these keys matter only in training: %s", idle.items);
}

bool recipe_recall(Run *run, Error *err)
{
    const Settings *settings = run->settings;
    if (settings->eval_only || settings->predict_only)
        return refuse(err, "%s takes no training step, so there is none to plan or profile; leave it out",
                      settings->eval_only ? "eval_only" : "predict_only");
    note_keys_of_training(run);
    if (settings->out && !check_out(settings->out, err))
        return false;
    AUTO_CHECKPOINT_LIST damaged = {0};
    if (settings->out && is_run_folder(settings->out) &&
        !checkpoint_newest(settings->out, &run->resume.latest, &damaged, run->reporter, err))
        return false;
    /* The default model is hardly what was meant. A profile may be given any new folder. */
    bool names_run = settings->out && (settings->command == COMMAND_PLAN || is_run_folder(settings->out));
    if (names_run && !run->resume.latest && !settings->resume_from && !settings_given(settings, "model.name") &&
        !corpus_is_named(settings))
        return refuse(err, "%s holds no checkpoint to continue; give the run's settings, or its config.yaml",
                      settings->out);
    return continue_any(run, err);
}

bool recipe_settle(Run *run, Error *err)
{
    Settings *settings = run->settings;
    if (!choose_out(settings, err) || !check_out(settings->out, err))
        return false;
    run->folder = run_folder_open(settings->out, hooks_disk(run->hooks), &run->resume.latest, run->reporter, err);
    if (!run->folder || !continue_any(run, err))
        return false;
    if (!run->resume.latest && !settings->data.train && settings->words.count == 1 && settings_given(settings, "out"))
        return refuse(
            err, "%s holds no checkpoint to continue; to start a run, name its data with data.train=", settings->out);
    /* Choosing `out` has looked at the model already. One that does not open is refused for that, later. */
    bool model_decides = !run->resume.latest && !settings->resume_from && settings_given(settings, "out");
    return (model_decides && !task_foresee(settings, settings->model.name)) || settings_check_task(settings, err);
}
