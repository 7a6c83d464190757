/* Evaluation outside a run, on the validation data that a run would use. */
#include <math.h>
#include <unistd.h>

#include "base/files.h"
#include "base/words.h"
#include "store/checkpoint/layout.h"
#include "store/model/loaded.h"
#include "store/model/placement.h"
#include "store/run/predictions.h"
#include "tools/tools.h"
#include "train/logger.h"
#include "train/resolve.h"

static const char *const DATA_PATHS[] = {"data.train", "data.valid", "data.data_dir", NULL};

/* The keys of each list belong together: if the user gives any of them, none of them is inherited from the run. */
static const char *const *const CHOICES[] = {
    DATA_PATHS,
    LIST_OF("data.source_column", "data.template"),
    LIST_OF("data.target_column", "data.target_template"),
    LIST_OF("generate.num_beams", "generate.temperature", "generate.top_k", "generate.top_p", "generate.min_p"),
};

static bool any_given(const Settings *settings, const char *const *keys)
{
    while (*keys && !settings_given(settings, *keys))
        keys++;
    return *keys != NULL;
}

static bool asks_for_other_task(const Settings *settings, const Checkpoint *checkpoint)
{
    const char *trained_for = json_as_string(json_get(state_settings(checkpoint->state), "task"), "");
    return !equal(settings_task_asked_for(settings, trained_for), trained_for);
}

/* The saved settings that say how a run's examples were made and scored, less those that the user now overrides. */
static Json *settings_to_inherit(const Settings *settings, const Checkpoint *checkpoint)
{
    const char *const keys[] = {"task", "seed", "data.", "optim.batch_size", "eval.metrics", "generate.", NULL};
    Json *wanted = settings_subset(state_settings(checkpoint->state), keys);
    if (asks_for_other_task(settings, checkpoint)) {
        json_remove_all(wanted, LIST_OF("task", "eval.metrics"));
        json_remove_all(wanted, DATA_PATHS);
    }
    if (!json_has(wanted, "data.keep_totals") && !any_given(settings, DATA_PATHS)) /* as the run read its tables */
        json_set(wanted, "data.keep_totals", json_new_bool(true));
    /* The run may have turned scoring off to save time, but now it is asked for. */
    if (equal(json_as_string(json_get(wanted, "eval.metrics"), ""), "none"))
        json_remove(wanted, "eval.metrics");
    for (size_t i = 0; i < COUNT_OF(CHOICES); i++)
        if (any_given(settings, CHOICES[i]))
            json_remove_all(wanted, CHOICES[i]);
    return wanted;
}

static bool uses_run_data(const Settings *settings, const Checkpoint *checkpoint)
{
    return checkpoint && !any_given(settings, DATA_PATHS) && !asks_for_other_task(settings, checkpoint);
}

/* The run's data must be unchanged, or the result would look comparable with its log when it is not. */
static Corpus *open_validation(RunConfig *settings, const char *name, const Checkpoint *checkpoint, Reporter *reporter,
                               Error *err)
{
    if (!corpus_is_named(settings)) {
        if (path_exists(name))
            refuse(err, "%s brings no data for this task; name the validation data with data.valid=", name);
        else
            refuse(err, "there is no run %s; for a model on the hub, name the validation data with data.valid=", name);
        return NULL;
    }
    if (!uses_run_data(settings, checkpoint))
        return corpus_open(settings, NULL, NULL, reporter, err);
    Corpus *corpus = corpus_open(settings, state_data_identity(checkpoint->state), NULL, reporter, err);
    if (!corpus)
        error_append(err, "; to evaluate on other data, name it with data.valid=");
    return corpus;
}

/* The checkpoint that tells what the model `name` trained on: a run's model/ has its run's. NULL if there is none. */
static Checkpoint *find_checkpoint(const char *name)
{
    AUTO_FREE char *parent = path_join(name, "..");
    const char *source = is_run_or_checkpoint(name) ? name : is_run_folder(parent) ? parent : NULL;
    return source ? checkpoint_find(source, NULL, &(Error){0}) : NULL;
}

static bool measure_loss(const LoadedModel *loaded, Stream *stream, const Settings *settings, Reporter *reporter,
                         Evaluation *evaluation, Error *err)
{
    int64_t examples = ceil_div(settings->optim.batch_size, settings->optim.grad_acc);
    AUTO(Evaluator) *evaluator = evaluator_new(loaded->backend, loaded->stored->model, UNSHARDED, stream_limits(stream),
                                               examples, placement_room(loaded->backend));
    evaluator->tokenizer = loaded->stored->tokenizer;
    AUTO(DeviceBlock) *arena = loaded_model_arena(loaded, program_arena_bytes(evaluator->program), "one example", err);
    return arena && program_place(evaluator->program, arena, loaded->weights, NULL, err) &&
           evaluator_run(evaluator, mesh_alone(), stream, most_held_out_examples(settings), NULL, reporter, evaluation,
                         err);
}

static bool prepare_scoring(Scorer *scorer, const LoadedModel *loaded, Stream *stream, const Settings *settings,
                            Disk *disk, Error *err)
{
    if (!task_open_scorer(scorer, settings, loaded->stored, stream, err) ||
        !scorer_fit_arena(scorer, loaded->backend, 0, &(int64_t){0}, err))
        return false;
    if (!scorer_is_on(scorer) && (settings->predict_only || settings->out))
        return refuse(err, "%s, and no text is scored; name metrics, as in eval.metrics=rougeL",
                      settings->predict_only ? "predict_only=true reports only scores" : "out= is for predictions");
    if (!settings->out)
        return true;
    return check_local_destination(settings->out, err) && disk_make_path(disk, settings->out, err) &&
           (access(settings->out, W_OK) == 0 || refuse_errno(err, "cannot write in %s", settings->out));
}

/* The user may have corrected or annotated an earlier file. */
static bool holds_other_lines(const char *path, const Buffer *lines)
{
    AUTO_FREE Buffer earlier = {0};
    return is_file(path) && (!read_file(path, lines->count, &earlier, &(Error){0}) || earlier.count != lines->count ||
                             memcmp(earlier.items, lines->items, lines->count) != 0);
}

static bool save_predictions(const Evaluation *evaluation, const char *folder, const TrainHooks *hooks, Error *err)
{
    static const char name[] = "predictions.jsonl";
    AUTO_FREE char *path = path_join(folder, name);
    if ((holds_other_lines(path, &evaluation->predictions) &&
         !keep_as_old(hooks_disk(hooks), path, hooks->reporter, err)) ||
        !predictions_write(hooks_disk(hooks), folder, name, &evaluation->predictions, err))
        return false;
    report_note(hooks->reporter, "wrote %s", path);
    return true;
}

bool evaluate_model(Settings *settings, const char *name, const TrainHooks *hooks, Error *err)
{
    Reporter *reporter = hooks->reporter;
    if (settings->eval_only && settings->predict_only)
        return refuse(err, "eval_only and predict_only exclude each other; pawl eval reports both loss and scores");
    if (settings->eval.steps == 0)
        return refuse(err, "eval.steps=0 leaves nothing to evaluate");
    AUTO(Checkpoint) *checkpoint = find_checkpoint(name);
    const Checkpoint *inherited = is_run_or_checkpoint(name) ? checkpoint : NULL;
    bool brings_other_data = checkpoint && !state_is_step_api(checkpoint->state) && !uses_run_data(settings, inherited);
    AUTO(Json) *saved = inherited ? settings_to_inherit(settings, inherited) : NULL;
    if (!resolve_evaluation_data(settings, name, inherited, saved, err))
        return false;
    if (!uses_run_data(settings, inherited))
        task_choose_columns(settings, reporter);
    AUTO(Corpus) *corpus = open_validation(settings, name, inherited, reporter, err);
    AUTO(LoadedModel) *loaded = corpus ? loaded_model_open(settings, name, reporter, err) : NULL;
    if (!loaded || !resolve_evaluation_model(settings, name, loaded, err) ||
        !resolve_chat(settings, loaded->stored, corpus, reporter, err) ||
        !resolve_evaluation_lengths(settings, loaded->stored, inherited, &corpus, reporter, err))
        return false;
    /* The run's training data, to find overlap with. It may be gone, have changed, or be for another task. */
    AUTO(Settings) *of_run = brings_other_data ? resolve_saved(checkpoint, &(Error){0}) : NULL;
    AUTO(Corpus) *trained_on = NULL;
    if (of_run && of_run->task == settings->task)
        trained_on = corpus_open(of_run, state_data_identity(checkpoint->state), NULL, NULL, &(Error){0});
    StreamOptions options = stream_options(settings, loaded->stored, SPLIT_VALID);
    options.trained_on = trained_on;
    AUTO(Stream) *stream = stream_open(corpus, &options, reporter, err);
    Scorer scorer = {0};
    if (!stream ||
        (!settings->eval_only && !prepare_scoring(&scorer, loaded, stream, settings, hooks_disk(hooks), err)))
        return false;

    if (scorer_is_on(&scorer))
        decoding_warn_of_ignored(loaded->stored, reporter);
    AUTO_EVALUATION evaluation = {0};
    if (!settings->predict_only && !measure_loss(loaded, stream, settings, reporter, &evaluation, err))
        return false;
    if (scorer_is_on(&scorer) && isfinite(evaluation.loss) &&
        !scorer_run(&scorer, loaded->weights, NULL, NULL, reporter, &evaluation, err))
        return false;
    if (evaluation.examples == 0)
        return refuse(err,
                      settings->data.valid
                          ? "the validation data yields no example; name more with data.valid="
                          : "nothing was held out of the training data; name data to evaluate on with data.valid=");
    if (!brings_other_data || trained_on) /* a data.train that is typed now need not be what it trained on */
        evaluation.overlap = stream_overlap(stream);
    warn_of_overlap(reporter, evaluation.overlap);
    json_free(announce_evaluation(hooks, settings, &evaluation, -1));
    if (evaluation.scores && settings->out && !save_predictions(&evaluation, settings->out, hooks, err))
        return false;
    return isfinite(evaluation.loss) || failure(err, "the loss of %s is not finite", name);
}

bool evaluate_instead(Settings *settings, const TrainHooks *hooks, Error *err)
{
    const char *start = settings->resume_from ? settings->resume_from : settings->model.name;
    return evaluate_model(settings, settings->out && is_run_or_checkpoint(settings->out) ? settings->out : start, hooks,
                          err);
}
