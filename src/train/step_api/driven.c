#include "train/step_api/driven.h"

#include <stdio.h>

#include "base/machine.h"
#include "base/words.h"
#include "formats/tensors/view.h"
#include "train/allocate.h"

enum { LONGEST_OWN_NAME = 80 }; /* which leaves room for the optimizer's suffixes */

static bool load_weights(Driven *driven, Error *err)
{
    const StoredModel *stored = driven->job.stored;
    Engine *engine = driven->engine;
    if (!check_device_memory(engine->backend, device_tensors_bytes(&stored->model->params), "the weights", err) ||
        !engine_allocate_weights(engine, &stored->model->params, err))
        return false;
    if (stored->weights)
        return coordinator_load(&driven->run.coordinator, &engine->weights, stored->weights, err) &&
               checkpoint_open_caller_weights(stored->folder, &driven->stored_own, err);
    engine_initialise_weights(engine, stored->model, driven->job.settings->seed);
    return true;
}

Driven *driven_open(Settings *settings, const TrainHooks *hooks, Error *err)
{
    AUTO(Driven) *driven = NEW(Driven);
    ResolvedRun *run = &driven->run;
    resolved_run_init(run, settings, hooks);
    if (!resolve_step_api(settings, run, err))
        return NULL;
    driven->job = resolved_run_job(run);
    Engine *engine = driven->engine = &run->engine;
    if (!load_weights(driven, err))
        return NULL;
    if (run->resume.latest)
        report_new_rounding(&driven->job, engine->backend, settings->optim.grad_acc);
    const Params *params = &engine->weights.params;
    for (int64_t p = 0; p < params->count; p++)
        ARRAY_PUSH(&driven->params, params->items[p]);
    driven->reached = NEW_ARRAY(bool, params->count);
    driven->resident = (LoadedModel){engine->backend, run->stored, engine->weights.local};
    driven->logger = logger_new(&driven->job);
    driven->checkpointer = checkpointer_new(&run->coordinator, &driven->job);
    driven->step_began = machine_seconds();
    return TAKE(driven);
}

void driven_close(Driven *driven)
{
    RELEASE(sweep_free, driven->sweep);
    RELEASE(updater_free, driven->updater);
    RELEASE(tensors_close, driven->stored_own);
    resolved_run_release(&driven->run);
    free(driven->params.items);
    free(driven->own.items);
    free(driven->reached);
    free(driven);
}

static bool recall_parameter(const Driven *driven, const char *name, const Param *param, float *values, Error *err)
{
    const TrainJob *job = &driven->job;
    int index = driven->stored_own ? tensors_find(driven->stored_own, name) : -1;
    if (index < 0)
        return !job->resume->latest ||
               refuse(err,
                      "the run in %s began without the parameter %s; to add it, start from its weights "
                      "with model.name= and a fresh out=",
                      job->settings->out, name);
    TensorInfo wanted = param_info(param);
    const TensorInfo *stored = &driven->stored_own->infos[index];
    if (!tensor_shapes_equal(stored, &wanted))
        return refuse(err, "the parameter %s is %s here, but %s in %s", name, shape_text(&wanted).text,
                      shape_text(stored).text, job->stored->folder);
    return driven->stored_own->read(driven->stored_own, index, 0, tensor_elements(stored), values, err);
}

static bool check_name(const char *name, Error *err)
{
    size_t plain = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    return (plain > 0 && plain <= LONGEST_OWN_NAME && !name[plain] && !starts_with(name, "__")) ||
           refuse(err, "a parameter's name is 1 to %d letters, digits, dots, dashes and underscores, and '%s' is not",
                  LONGEST_OWN_NAME, name);
}

/* The optimizer names its state NAME.SUFFIX, which must stand for one parameter only. */
static bool check_distinct(const Driven *driven, const Param *param, Error *err)
{
    AUTO_FREE char *below = string_format("%s.", param->name);
    for (const Param *other = driven->params.items; other < driven->params.items + driven->params.count; other++) {
        AUTO_FREE char *below_other = string_format("%s.", other->name);
        if (starts_with(below, below_other) || starts_with(below_other, below))
            return refuse(err, "there is already a parameter %s", other->name + strlen(CALLER_PREFIX));
    }
    return true;
}

bool driven_add_parameter(Driven *driven, const char *name, int64_t rows, int64_t cols, OwnArrays arrays, Error *err)
{
    if (driven->engine->optimizer.local)
        return refuse(err, "the parameter %s comes too late; add them all before the first pawl_forward()", name);
    if (rows < 1 || cols < 1 || rows > INT32_MAX / cols)
        return refuse(err, "the parameter %s is %" PRId64 " by %" PRId64 ", and must have from 1 to 2^31 - 1 elements",
                      name, rows, cols);
    Param param = {.rank = rows > 1 ? 2 : 1, .rows = rows, .cols = cols, .decays = rows > 1};
    snprintf(param.name, sizeof param.name, CALLER_PREFIX "%s", name);
    if (!check_name(name, err) || !check_distinct(driven, &param, err) ||
        !recall_parameter(driven, name, &param, arrays.values, err))
        return false;
    ARRAY_PUSH(&driven->params, param);
    ARRAY_PUSH(&driven->own, arrays);
    return true;
}

/* Later checkpoints would lack it, and pruning would then lose it. */
static bool check_none_forgotten(const Driven *driven, Error *err)
{
    for (int i = 0; driven->job.resume->latest && driven->stored_own && i < driven->stored_own->count; i++) {
        const char *name = driven->stored_own->infos[i].name;
        AUTO_FREE char *prefixed = string_format(CALLER_PREFIX "%s", name);
        if (params_find(&driven->params, prefixed) < 0)
            return refuse(err, "the run in %s trains the parameter %s, which has not been added",
                          driven->job.settings->out, name);
    }
    return true;
}

bool driven_make_state(Driven *driven, Error *err)
{
    Engine *engine = driven->engine;
    if (engine->optimizer.local)
        return true;
    AUTO_FREE Params state = optimizer_state(driven->job.settings, &driven->params);
    int64_t bytes = device_tensors_bytes(&state) + device_trained_bytes(&engine->weights.params);
    if (!check_none_forgotten(driven, err) ||
        !check_device_memory(engine->backend, bytes, "the gradients and the optimizer's state", err) ||
        !engine_allocate_optimizer(engine, &state, true, err))
        return false;
    const Checkpoint *latest = driven->job.resume->latest;
    AUTO(TensorSet) *saved = latest ? checkpoint_open_optimizer(latest, err) : NULL;
    if (latest && !(saved && coordinator_load(&driven->run.coordinator, &engine->optimizer, saved, err)))
        RELEASE(device_tensors_free, engine->optimizer.local);
    return engine->optimizer.local;
}

TensorSet *driven_weights(Driven *driven)
{
    return coordinator_view(&driven->run.coordinator, &driven->engine->weights);
}

static void give_own(void *context, TensorPiece piece, float *values)
{
    const Driven *driven = context;
    const OwnArrays *own = &driven->own.items[piece.index - (driven->params.count - driven->own.count)];
    memcpy(values, own->values + piece.elements.first, piece.elements.count * sizeof *values);
}

TensorSet *driven_own_weights(Driven *driven)
{
    if (driven->own.count == 0)
        return NULL;
    TensorSet *all = weights_view(&driven->params, driven->engine->backend, give_own, driven), *own = tensor_view_new();
    tensor_view_own(own, all);
    for (int i = all->count - (int)driven->own.count; i < all->count; i++)
        tensor_view_add(own, all->infos[i].name + strlen(CALLER_PREFIX), all, i);
    return own;
}

bool driven_save(Driven *driven, Error *err)
{
    const TrainJob *job = &driven->job;
    if (!job->folder)
        return refuse(err, "the trainer has no out= to save in; pawl_model_save() writes the weights alone");
    AUTO(TensorSet) *own = driven->checkpointer.caller_weights = driven_own_weights(driven);
    return checkpointer_save_now(&driven->checkpointer, false, err) &&
           (job->progress->step < job->settings->optim.total_steps || job_finish_folder(job, err));
}
