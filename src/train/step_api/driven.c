#include "train/step_api/driven.h"

#include <math.h>
#include <stdio.h>

#include "base/machine.h"
#include "base/words.h"
#include "formats/tensors/view.h"
#include "train/step_api/totals.h"

enum { LONGEST_OWN_NAME = 80 }; /* which leaves room for the optimizer's suffixes */

static bool open_model(Run *run, Error *err)
{
    bool opened = load_model(run, err);
    if (run->stored && !run->stored->model->family->forward)
        return refuse(err, "%s reads tables, so it trains only as a whole run, through pawl_train()",
                      run->settings->model.name);
    return opened;
}

static bool settle(Run *run, Error *err)
{
    Settings *settings = run->settings;
    settings_choose_task(settings, "ft");
    settings_choose(settings, "optim.epochs", json_new_integer(-1));
    return (settings->out ? recipe_settle(run, err) : settings_check_task(settings, err)) &&
           equip_settle_grid(run, 1, err) && crew_open(&run->crew, settings, run->reporter, err) &&
           open_model(run, err) && adapt_model(run, err) && length_settle(run, err) &&
           optimizer_check(settings, &run->stored->model->params, err);
}

static DeviceTensors *allocate_tensors(const Driven *driven, const Params *params, const char *purpose, Error *err)
{
    Backend *backend = driven->run.crew.backend;
    return resident_check_room(backend, device_tensors_bytes(params), purpose, err)
               ? device_tensors_new(backend, params, purpose, err)
               : NULL;
}

static bool load_weights(Driven *driven, Error *err)
{
    Run *run = &driven->run;
    const StoredModel *stored = run->stored;
    AUTO(TensorSet) *initial = stored->weights ? NULL : model_initial_weights(stored->model, run->settings->seed);
    run->crew.weights = allocate_tensors(driven, &stored->model->params, "the weights", err);
    if (!run->crew.weights || !weights_load(run->crew.weights, initial ? initial : stored->weights, err))
        return false;
    return initial || checkpoint_open_own(stored->folder, &driven->stored_own, err);
}

Driven *driven_open(Settings *settings, const TrainHooks *hooks, Error *err)
{
    AUTO(Driven) *driven = NEW(Driven);
    Run *run = &driven->run;
    run_begin(run, settings, hooks);
    run->driven = true;
    if (!settle(run, err) || !load_weights(driven, err))
        return NULL;
    if (run->resume.latest)
        equip_report_new_rounding(run);
    const Params *params = &run->stored->model->params;
    for (int64_t p = 0; p < params->count; p++)
        ARRAY_PUSH(&driven->params, params->items[p]);
    driven->reached = NEW_ARRAY(bool, params->count);
    driven->resident = (LoadedModel){run->crew.backend, run->stored, run->crew.weights};
    driven->logger = logger_new(run);
    driven->saved_step = run->progress.step;
    driven->step_began = machine_seconds();
    return TAKE(driven);
}

void driven_close(Driven *driven)
{
    RELEASE(sweep_free, driven->sweep);
    RELEASE(updater_free, driven->updater);
    RELEASE(device_block_free, driven->sweep_arena);
    RELEASE(device_block_free, driven->update_arena);
    RELEASE(device_tensors_free, driven->state);
    RELEASE(tensors_close, driven->stored_own);
    run_release(&driven->run);
    free(driven->params.items);
    free(driven->moments.items);
    free(driven->own.items);
    free(driven->reached);
    free(driven);
}

static bool recall_parameter(const Driven *driven, const char *name, const Param *param, float *values, Error *err)
{
    const Run *run = &driven->run;
    int index = driven->stored_own ? tensors_find(driven->stored_own, name) : -1;
    if (index < 0)
        return !run->resume.latest ||
               refuse(err,
                      "the run in %s began without the parameter %s; to add it, start from its weights "
                      "with model.name= and a fresh out=",
                      run->settings->out, name);
    TensorInfo wanted = param_info(param);
    const TensorInfo *stored = &driven->stored_own->infos[index];
    if (!tensor_shapes_equal(stored, &wanted))
        return refuse(err, "the parameter %s is %s here, but %s in %s", name, shape_text(&wanted).text,
                      shape_text(stored).text, run->stored->folder);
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
            return refuse(err, "there is already a parameter %s", other->name + strlen(OWN_PREFIX));
    }
    return true;
}

bool driven_add_parameter(Driven *driven, const char *name, int64_t rows, int64_t cols, OwnArrays arrays, Error *err)
{
    if (driven->state)
        return refuse(err, "the parameter %s comes too late; add them all before the first pawl_forward()", name);
    if (rows < 1 || cols < 1 || rows > INT32_MAX / cols)
        return refuse(err, "the parameter %s is %" PRId64 " by %" PRId64 ", and must have from 1 to 2^31 - 1 elements",
                      name, rows, cols);
    Param param = {.rank = rows > 1 ? 2 : 1, .rows = rows, .cols = cols, .decays = rows > 1};
    snprintf(param.name, sizeof param.name, OWN_PREFIX "%s", name);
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
    for (int i = 0; driven->run.resume.latest && driven->stored_own && i < driven->stored_own->count; i++) {
        const char *name = driven->stored_own->infos[i].name;
        AUTO_FREE char *prefixed = string_format(OWN_PREFIX "%s", name);
        if (params_find(&driven->params, prefixed) < 0)
            return refuse(err, "the run in %s trains the parameter %s, which has not been added",
                          driven->run.settings->out, name);
    }
    return true;
}

static void put_piece(void *tensors, TensorPiece piece, float *values)
{
    weights_put(tensors, piece, values);
}

static bool load_moments(const Checkpoint *checkpoint, const Params *moments, DeviceTensors *state, Error *err)
{
    AUTO(TensorSet) *stored = checkpoint_open_optimizer(checkpoint, err);
    return stored && weights_each_piece(moments, stored, put_piece, state, err);
}

bool driven_make_state(Driven *driven, Error *err)
{
    const Run *run = &driven->run;
    if (driven->state)
        return true;
    if (!check_none_forgotten(driven, err))
        return false;
    free(driven->moments.items);
    driven->moments = optimizer_state(run->settings, &driven->params);
    AUTO_FREE Params all = optimizer_state(run->settings, &driven->params);
    AUTO_FREE Params trained = params_trained(&run->stored->model->params);
    for (int64_t p = 0; p < trained.count; p++)
        ARRAY_PUSH(&all, gradient_total_of(&trained.items[p]));
    AUTO(DeviceTensors) *state = allocate_tensors(driven, &all, "the gradients and the optimizer's state", err);
    if (!state || (run->resume.latest && !load_moments(run->resume.latest, &driven->moments, state, err)))
        return false;
    driven->state = TAKE(state);
    return true;
}

bool driven_start_folder(Driven *driven, Error *err)
{
    if (driven->run.folder && !driven->folder_started) {
        int64_t bytes = device_trained_bytes(&driven->params) + device_tensors_bytes(&driven->moments);
        return driven->folder_started = run_start_folder(&driven->run, bytes, err);
    }
    return true;
}

static void give_from_device(void *tensors, TensorPiece piece, float *values)
{
    weights_get(tensors, piece, values);
}

TensorSet *driven_weights(Driven *driven)
{
    return weights_view(&driven->run.stored->model->params, driven->run.crew.backend, give_from_device,
                        driven->run.crew.weights);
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
    TensorSet *all = weights_view(&driven->params, driven->run.crew.backend, give_own, driven),
              *own = tensor_view_new();
    tensor_view_own(own, all);
    for (int i = all->count - (int)driven->own.count; i < all->count; i++)
        tensor_view_add(own, all->infos[i].name + strlen(OWN_PREFIX), all, i);
    return own;
}

static bool write_checkpoint(Driven *driven, Error *err)
{
    Run *run = &driven->run;
    AUTO_RUN_SNAPSHOT taken =
        run_snapshot_of(run, driven_weights(driven),
                        weights_view(&driven->moments, driven->run.crew.backend, give_from_device, driven->state));
    AUTO(TensorSet) *own = driven_own_weights(driven);
    taken.snapshot.own = own;
    return run_folder_save(run->folder, &taken.snapshot, err);
}

bool driven_save(Driven *driven, Error *err)
{
    Run *run = &driven->run;
    if (!run->folder)
        return refuse(err, "the trainer has no out= to save in; pawl_model_save() writes the weights alone");
    if (run->progress.step > driven->saved_step && !write_checkpoint(driven, err))
        return error_in(err, "step %" PRId64 " could not be saved", run->progress.step);
    driven->saved_step = run->progress.step;
    return run->progress.step < run->settings->optim.total_steps ||
           run_folder_finish(run->folder, run_retention(run), run_final_form(run), err);
}
