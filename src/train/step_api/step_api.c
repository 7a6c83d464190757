#include "train/step_api/step_api.h"

#include <stdio.h>

#include "base/machine.h"
#include "base/words.h"
#include "formats/tensors/view.h"
#include "train/allocate.h"

enum { LONGEST_NAME = 80 }; /* which leaves room for the optimizer's suffixes */

static bool load_weights(StepApi *api, Error *err)
{
    const StoredModel *stored = api->job.stored;
    Engine *engine = api->engine;
    if (!check_device_memory(engine->backend, device_tensors_bytes(&stored->model->params), "the weights", err) ||
        !engine_allocate_weights(engine, &stored->model->params, err))
        return false;
    if (stored->weights)
        return coordinator_load(&api->run.coordinator, &engine->weights, stored->weights, err) &&
               checkpoint_open_caller_weights(stored->folder, &api->stored_caller_weights, err);
    engine_initialise_weights(engine, stored->model, api->job.settings->seed);
    return true;
}

StepApi *step_api_open(Settings *settings, const TrainHooks *hooks, bool is_tuned, Error *err)
{
    AUTO(StepApi) *api = NEW(StepApi);
    ResolvedRun *run = &api->run;
    resolved_run_init(run, settings, hooks);
    run->ignores_recipe = !is_tuned;
    if (!resolve_step_api(settings, run, err))
        return NULL;
    api->job = resolved_run_job(run);
    Engine *engine = api->engine = &run->engine;
    if (!load_weights(api, err))
        return NULL;
    if (run->resume.latest)
        report_new_rounding(&api->job, engine->backend, settings->optim.grad_acc);
    const Params *params = &engine->weights.params;
    for (int64_t p = 0; p < params->count; p++)
        ARRAY_PUSH(&api->params, params->items[p]);
    api->has_gradient = NEW_ARRAY(bool, params->count);
    api->loaded = (LoadedModel){engine->backend, run->stored, engine->weights.local};
    api->logger = logger_new(&api->job);
    api->checkpointer = checkpointer_new(&run->coordinator, &api->job);
    api->step_began = machine_seconds();
    return TAKE(api);
}

void step_api_close(StepApi *api)
{
    RELEASE(micro_step_free, api->micro_step);
    RELEASE(updater_free, api->updater);
    RELEASE(tensors_close, api->stored_caller_weights);
    resolved_run_release(&api->run);
    free(api->params.items);
    free(api->caller_arrays.items);
    free(api->has_gradient);
    free(api);
}

static bool load_parameter(const StepApi *api, const char *name, const Param *param, float *values, Error *err)
{
    const TrainJob *job = &api->job;
    int index = api->stored_caller_weights ? tensors_find(api->stored_caller_weights, name) : -1;
    if (index < 0)
        return !job->resume->latest ||
               refuse(err,
                      "the run in %s began without the parameter %s; to add it, start from its weights "
                      "with model.name= and a fresh out=",
                      job->settings->out, name);
    TensorInfo wanted = param_info(param);
    const TensorInfo *stored = &api->stored_caller_weights->infos[index];
    if (!tensor_shapes_equal(stored, &wanted))
        return refuse(err, "the parameter %s is %s here, but %s in %s", name, shape_text(&wanted).text,
                      shape_text(stored).text, job->stored->folder);
    return api->stored_caller_weights->read(api->stored_caller_weights, index, 0, tensor_elements(stored), values, err);
}

static bool check_name(const char *name, Error *err)
{
    size_t plain = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    return (plain > 0 && plain <= LONGEST_NAME && !name[plain] && !starts_with(name, "__")) ||
           refuse(err, "a parameter's name is 1 to %d letters, digits, dots, dashes and underscores, and '%s' is not",
                  LONGEST_NAME, name);
}

/* The optimizer names its state NAME.SUFFIX, which must stand for one parameter only. */
static bool check_distinct(const StepApi *api, const Param *param, Error *err)
{
    AUTO_FREE char *below = string_format("%s.", param->name);
    for (const Param *other = api->params.items; other < api->params.items + api->params.count; other++) {
        AUTO_FREE char *below_other = string_format("%s.", other->name);
        if (starts_with(below, below_other) || starts_with(below_other, below))
            return refuse(err, "there is already a parameter %s", other->name + strlen(CALLER_PREFIX));
    }
    return true;
}

bool step_api_add_parameter(StepApi *api, const char *name, int64_t rows, int64_t cols, CallerArrays arrays, Error *err)
{
    if (api->engine->optimizer.local)
        return refuse(err, "the parameter %s comes too late; add them all before the first pawl_forward()", name);
    if (rows < 1 || cols < 1 || rows > INT32_MAX / cols)
        return refuse(err, "the parameter %s is %" PRId64 " by %" PRId64 ", and must have from 1 to 2^31 - 1 elements",
                      name, rows, cols);
    Param param = {.rank = rows > 1 ? 2 : 1, .rows = rows, .cols = cols, .decays = rows > 1};
    snprintf(param.name, sizeof param.name, CALLER_PREFIX "%s", name);
    if (!check_name(name, err) || !check_distinct(api, &param, err) ||
        !load_parameter(api, name, &param, arrays.values, err))
        return false;
    ARRAY_PUSH(&api->params, param);
    ARRAY_PUSH(&api->caller_arrays, arrays);
    return true;
}

/* Later checkpoints would lack it, and pruning would then lose it. */
static bool check_none_forgotten(const StepApi *api, Error *err)
{
    for (int i = 0; api->job.resume->latest && api->stored_caller_weights && i < api->stored_caller_weights->count;
         i++) {
        const char *name = api->stored_caller_weights->infos[i].name;
        AUTO_FREE char *prefixed = string_format(CALLER_PREFIX "%s", name);
        if (params_find(&api->params, prefixed) < 0)
            return refuse(err, "the run in %s trains the parameter %s, which has not been added",
                          api->job.settings->out, name);
    }
    return true;
}

bool step_api_allocate_optimizer(StepApi *api, Error *err)
{
    Engine *engine = api->engine;
    if (engine->optimizer.local)
        return true;
    AUTO_FREE Params state = optimizer_state(api->job.settings, &api->params);
    int64_t bytes = device_tensors_bytes(&state) + device_trained_bytes(&engine->weights.params);
    if (!check_none_forgotten(api, err) ||
        !check_device_memory(engine->backend, bytes, "the gradients and the optimizer state", err) ||
        !engine_allocate_optimizer(engine, &state, true, err))
        return false;
    const Checkpoint *latest = api->job.resume->latest;
    AUTO(TensorSet) *saved = latest ? checkpoint_open_optimizer(latest, err) : NULL;
    if (latest && !(saved && coordinator_load(&api->run.coordinator, &engine->optimizer, saved, err)))
        RELEASE(device_tensors_free, engine->optimizer.local);
    return engine->optimizer.local;
}

TensorSet *step_api_weights(StepApi *api)
{
    return coordinator_view(&api->run.coordinator, &api->engine->weights);
}

static void read_caller_piece(void *context, TensorPiece piece, float *values)
{
    const StepApi *api = context;
    const CallerArrays *arrays =
        &api->caller_arrays.items[piece.index - (api->params.count - api->caller_arrays.count)];
    memcpy(values, arrays->values + piece.elements.first, piece.elements.count * sizeof *values);
}

TensorSet *step_api_caller_weights(StepApi *api)
{
    if (api->caller_arrays.count == 0)
        return NULL;
    TensorSet *all = weights_view(&api->params, api->engine->backend, read_caller_piece, api),
              *weights = tensor_view_new();
    tensor_view_own(weights, all);
    for (int i = all->count - (int)api->caller_arrays.count; i < all->count; i++)
        tensor_view_add(weights, all->infos[i].name + strlen(CALLER_PREFIX), all, i);
    return weights;
}

bool step_api_save(StepApi *api, Error *err)
{
    const TrainJob *job = &api->job;
    if (!job->folder)
        return refuse(err, "the trainer has no out= to save in; pawl_model_save() writes the weights alone");
    AUTO(TensorSet) *weights = step_api_caller_weights(api);
    api->checkpointer.caller_weights = weights;
    return checkpointer_save_now(&api->checkpointer, false, err) &&
           (job->progress->step < job->settings->optim.total_steps || job_finish_folder(job, err));
}
