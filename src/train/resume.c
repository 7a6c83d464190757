#include "train/resume.h"

#include <math.h>

#include "base/words.h"
#include "config/table.h"

static const char *const MODEL_KEYS[] = {"model.", "vocab.", NULL};

void recipe_offer_new_run(const Settings *settings, Error *err)
{
    error_append(err, "; the recipe of the run in %s is fixed, so give a fresh out= to start a new run", settings->out);
    error_hint(err, ", or a fresh out= and ", hint_word("resume_from=%s", settings->out));
    error_append(err, " to continue this one with the change");
    if (settings->checkpoint.mirror)
        error_append(err, "; either needs a fresh checkpoint.mirror too");
}

bool recipe_departs_from(const Settings *settings, const Checkpoint *parent)
{
    AUTO(Json) *stored = json_clone(state_settings(parent->state));
    json_remove(stored, "resume_from");
    return !settings_check_recipe(settings, stored, &(Error){0});
}

/* `pawl train` saves its position in the data, and the step API saves the caller's own parameters. Neither could carry
 * on the other's. */
static bool check_latest(const Settings *settings, const Checkpoint *latest, bool step_api, Error *err)
{
    if (state_is_step_api(latest->state) != step_api)
        return refuse(
            err, "the run in %s belongs to %s; to start from its weights, give it as model.name, with a fresh out=",
            settings->out, step_api ? "pawl train" : "a program that takes its own steps through pawl.h");
    if (settings_check_recipe(settings, state_settings(latest->state), err))
        return true;
    recipe_offer_new_run(settings, err);
    return false;
}

/* The weights and the tokenizer are the checkpoint's, but its config may change, for instance to turn dropout on. */
static bool check_parent(const Settings *settings, const Checkpoint *parent, Error *err)
{
    AUTO(Json) *fixed = settings_subset(state_settings(parent->state), MODEL_KEYS);
    json_remove(fixed, "model.overwrite");
    json_remove(fixed, "model.add_config");
    json_remove(fixed, "model.random_init");
    if (settings_check_recipe(settings, fixed, err))
        return true;
    error_append(err, "; resume_from keeps the model and vocabulary of %s, so leave that key out",
                 settings->resume_from);
    return false;
}

/* A checkpoint in `out` wins over resume_from, so that the same command can be given again. */
static bool find_checkpoint(const Settings *settings, bool step_api, Resume *resume, Reporter *reporter, Error *err)
{
    if (resume->latest)
        return check_latest(settings, resume->latest, step_api, err);
    if (!settings->resume_from)
        return true;
    if (!foreign_run_check(settings, err))
        return error_in(err, "resume_from");
    if (!is_run_or_checkpoint(settings->resume_from))
        return true;
    resume->parent = checkpoint_find(settings->resume_from, reporter, err);
    return resume->parent ? check_parent(settings, resume->parent, err) : error_in(err, "resume_from");
}

static bool check_out(const char *out, Error *err)
{
    return !is_run_or_checkpoint(out) || is_run_folder(out) ||
           refuse(err,
                  "%s is a checkpoint, not a run; give out= its run folder, or a new out= with resume_from= this "
                  "checkpoint",
                  out);
}

static const char *unless_none(const char *address)
{
    return address && *address && !equal(address, "none") ? address : NULL;
}

bool resume_use_mirror(const Settings *settings, RunFolder *folder, Error *err)
{
    return run_folder_use_mirror(folder, unless_none(settings->checkpoint.mirror), NULL, NULL, err) ||
           error_in(err, "checkpoint.mirror");
}

/* It comes before the saved settings are inherited, since the bucket may have newer ones. */
static bool restore_from_mirror(const Settings *settings, RunFolder *folder, Mesh *mesh, Resume *resume, Error *err)
{
    const char *address = settings->checkpoint.mirror;
    if (resume->latest && !settings_given(settings, "checkpoint.mirror"))
        address = json_as_string(json_get(state_settings(resume->latest->state), "checkpoint.mirror"), NULL);
    return run_folder_use_mirror(folder, unless_none(address), mesh, &resume->latest, err) ||
           error_in(err, "checkpoint.mirror");
}

bool resume_open(const Settings *settings, bool step_api, Disk *disk, Mesh *mesh, RunFolder **folder, Resume *resume,
                 Reporter *reporter, Error *err)
{
    if (!settings->out)
        return refuse(err, "resume_from needs a new out=%s",
                      is_run_or_checkpoint(settings->resume_from)
                          ? "; to continue a run where it is, give out= its folder instead"
                          : "");
    if (!check_out(settings->out, err))
        return false;
    *folder = run_folder_open(settings->out, disk, mesh, &resume->latest, reporter, err);
    if (!*folder || !restore_from_mirror(settings, *folder, mesh, resume, err) ||
        !find_checkpoint(settings, step_api, resume, reporter, err))
        return false;
    bool names_only_out = settings->words.count == 1 && settings_given(settings, "out") && !settings->data.train;
    return !names_only_out || resume_checkpoint(resume) ||
           refuse(err,
                  "%s holds no checkpoint to continue; to start a run, name its data with data.train=", settings->out);
}

/* They are accepted, so that `plan` or `profile` can take the place of `train` in any command. */
static void note_training_keys(const Settings *settings, Reporter *reporter)
{
    const char *profile = settings->command == COMMAND_PLAN ? "profile." : NULL;
    const char *groups[] = {"stop.", "logging.", "checkpoint.", "eval.", "generate.", profile, NULL};
    AUTO_FREE Buffer unused = {0};
    for (const Setting *setting = settings_table; setting < settings_table + settings_count; setting++)
        for (const char **group = groups; *group; group++)
            if (starts_with(setting->key, *group) && settings_origin(settings, setting->key) == ORIGIN_TYPED)
                buffer_printf(&unused, "%s%s", unused.count > 0 ? ", " : "", setting->key);
    if (unused.count > 0)
        report_note(reporter, "these keys matter only in training: %s", unused.items);
}

bool resume_peek(const Settings *settings, Resume *resume, Reporter *reporter, Error *err)
{
    if (settings->eval_only || settings->predict_only)
        return refuse(err, "%s takes no training step, so there is none to plan or profile; leave it out",
                      settings->eval_only ? "eval_only" : "predict_only");
    note_training_keys(settings, reporter);
    if (settings->out && !check_out(settings->out, err))
        return false;
    AUTO_CHECKPOINT_LIST damaged = {0};
    if (settings->out && is_run_folder(settings->out) &&
        !checkpoint_newest(settings->out, NULL, &resume->latest, &damaged, reporter, err))
        return false;
    /* Whoever names only a run does not want a plan of the default model. A profile's `out` may be any new folder. */
    bool names_run = settings->out && (settings->command == COMMAND_PLAN || is_run_folder(settings->out));
    if (names_run && is_new_run(settings, resume) && !settings_given(settings, "model.name") &&
        !corpus_is_named(settings))
        return refuse(err, "%s holds no checkpoint to continue; give the run's settings, or its config.yaml",
                      settings->out);
    return find_checkpoint(settings, false, resume, reporter, err);
}

Json *resume_settings(const Settings *settings, const Resume *resume)
{
    const Json *stored = state_settings(resume_checkpoint(resume)->state);
    /* Another task has other defaults and other data, so it keeps only the model. */
    bool changes_task = resume->parent && settings_given(settings, "task") &&
                        !equal(settings_text(settings, "task"), json_as_string(json_get(stored, "task"), ""));
    Json *inherited = changes_task ? settings_subset(stored, MODEL_KEYS) : json_clone(stored);
    if (!changes_task && !json_has(stored, "data.long_tables")) /* what runs did before there was a choice */
        json_set(inherited, "data.long_tables", json_new_string("truncate"));
    if (!changes_task && !json_has(stored, "data.keep_totals"))
        json_set(inherited, "data.keep_totals", json_new_bool(true));
    if (resume->parent)
        json_remove(inherited, "checkpoint.mirror");
    return inherited;
}

RunProgress resume_progress(const Resume *resume)
{
    const Checkpoint *checkpoint = resume_checkpoint(resume);
    RunProgress progress = progress_from_state(checkpoint->state, checkpoint->step);
    if (resume->parent) { /* these belong to the other run's log */
        progress.best_loss = INFINITY;
        json_free(progress.selection.baseline);
        progress.selection = (Selection){0};
        progress.evaluation_due = false;
        progress.skipped_in_a_row = 0;
    }
    return progress;
}
