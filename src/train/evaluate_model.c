/* Evaluation outside a run, on the held-out data that a run would use. */
#include <math.h>

#include "infer/placement.h"
#include "infer/resident.h"
#include "train/journal.h"
#include "train/task.h"

int64_t most_held_out_examples(const Settings *settings)
{
    return min64(settings->eval.steps, INT32_MAX) * settings->optim.batch_size;
}

static bool names_data(const Settings *settings)
{
    return settings_given(settings, "data.train") || settings_given(settings, "data.valid");
}

/* How a run's examples were made, but nothing about how its model was first found. */
static bool inherit_data_settings(Settings *settings, const Checkpoint *checkpoint, Error *err)
{
    const char *const keys[] = {"task", "data.", "optim.batch_size", "eval.steps", NULL};
    AUTO(Json) *wanted = settings_subset(state_settings(checkpoint->state), keys);
    if (json_as_integer(json_get(wanted, "eval.steps"), 0) == 0)
        json_remove(wanted, "eval.steps");
    if (names_data(settings)) {
        json_remove(wanted, "data.train");
        json_remove(wanted, "data.valid");
    }
    return settings_inherit(settings, wanted, err);
}

/* A run's own data must still be what it was, or the result would pass for one that compares with its log. */
static Corpus *open_held_out(Settings *settings, const char *name, Reporter *reporter, Error *err)
{
    Error ignored; /* model/ is enough to evaluate, given data */
    AUTO(Checkpoint) *checkpoint = is_run_or_checkpoint(name) ? checkpoint_find(name, NULL, &ignored) : NULL;
    if ((checkpoint && !inherit_data_settings(settings, checkpoint, err)) || !settings_check_task(settings, err))
        return NULL;
    if (!settings->data.train && !settings->data.valid) {
        refuse(err, "%s is not a run that brings its own data; name the held-out data with data.valid=", name);
        return NULL;
    }
    if (!checkpoint || names_data(settings))
        return corpus_open(settings, NULL, NULL, reporter, err);
    Corpus *corpus = corpus_open(settings, state_data_identity(checkpoint->state), NULL, reporter, err);
    if (!corpus)
        error_append(err, "; to evaluate on other data, name it with data.valid=");
    return corpus;
}

static bool evaluate_stream(const ResidentModel *resident, Stream *stream, const Settings *settings, Reporter *reporter,
                            Evaluation *evaluation, Error *err)
{
    int64_t examples = ceil_div(settings->optim.batch_size, settings->optim.grad_acc);
    AUTO(Evaluator) *evaluator = evaluator_new(resident->backend, resident->stored->model, stream_limits(stream),
                                               examples, placement_room(resident->backend));
    AUTO(DeviceBlock) *arena = resident_arena(resident, program_arena_bytes(evaluator->program), "one example", err);
    return arena && program_place(evaluator->program, arena, resident->weights, NULL, err) &&
           evaluator_run(evaluator, stream, most_held_out_examples(settings), NULL, reporter, evaluation, err);
}

bool evaluate_model(Settings *settings, const char *name, const TrainHooks *hooks, Error *err)
{
    Reporter *reporter = hooks->reporter;
    if (settings->eval.steps == 0)
        return refuse(err, "eval.steps=0 leaves nothing to evaluate");
    AUTO(Corpus) *corpus = open_held_out(settings, name, reporter, err);
    AUTO(ResidentModel) *resident = corpus ? resident_open(settings, name, reporter, err) : NULL;
    if (!resident || !task_fit_model(settings, resident->stored->model, name, err))
        return false;
    StreamOptions options = stream_options(settings, resident->stored, SPLIT_VALID);
    AUTO(Stream) *stream = stream_open(corpus, &options, reporter, err);
    Evaluation evaluation;
    if (!stream || !evaluate_stream(resident, stream, settings, reporter, &evaluation, err))
        return false;
    if (evaluation.examples == 0)
        return refuse(err, "the held-out data yields no example; name more with data.valid=");
    json_free(announce_evaluation(hooks, &evaluation, -1, 0));
    return isfinite(evaluation.loss) || failure(err, "the loss of %s is not finite", name);
}
