/* nanoT5. Its keys are pawl's own and its weights are transformers', so little needs importing but optimizer.bin,
 * which is a PyTorch optimizer's state_dict():
 *
 *     {"state": {N: {"step": ..., "exp_avg": ...}...}, "param_groups": [{"params": [N...]}, {"params": [N...]}]}
 *
 * It holds no names. The first group lists the parameters that decay and the second the rest, each in the order of
 * named_parameters(), which nanoT5's own model class shares with transformers'. The step is taken from here, because
 * the last folder of a run is numbered one too high. */
#include "base/files.h"
#include "base/words.h"
#include "base/yaml.h"
#include "compat/foreign_run.h"
#include "formats/tensors/pytorch.h"
#include "formats/tensors/view.h"

typedef struct {
    ForeignRun *run;
    TensorSet *stored;
    const Json *numbers;
    bool factored; /* Adafactor */
    Error *err;
} Reader;

static int64_t listed_number(const Json *numbers, int group, int64_t place)
{
    AUTO_FREE char *key = string_format("param_groups.%d.params.%" PRId64, group, place);
    return json_as_integer(json_get(numbers, key), -1);
}

/* Fills in, for each of the model's parameters, its number in the file. */
static bool number_parameters(const Reader *r, const Model *model, int64_t *numbered)
{
    AUTO_FREE int *order = import_module_order(model);
    int64_t wanted[2] = {0}, listed[2] = {0};
    for (int64_t i = 0; i < model->params.count; i++) {
        int group = !model->params.items[order[i]].decays;
        numbered[order[i]] = listed_number(r->numbers, group, wanted[group]++);
    }
    for (int group = 0; group < 2; group++)
        while (listed_number(r->numbers, group, listed[group]) >= 0)
            listed[group]++;
    if (listed[0] != wanted[0] || listed[1] != wanted[1] || listed_number(r->numbers, 2, 0) >= 0)
        return refuse(r->err,
                      "its groups hold %" PRId64 " and %" PRId64 " parameters, where nanoT5 would give this model two, "
                      "of %" PRId64 " and %" PRId64,
                      listed[0], listed[1], wanted[0], wanted[1]);
    return true;
}

static int find_state(const Reader *r, int64_t number, const char *field)
{
    AUTO_FREE char *name = string_format("state.%" PRId64 ".%s", number, field);
    return tensors_find(r->stored, name);
}

static bool add_moment(const Reader *r, int64_t number, const char *field, TensorInfo wanted)
{
    AUTO_FREE char *name = string_format("%s.%s", wanted.name, field);
    int index = find_state(r, number, field);
    if (index < 0)
        return refuse(r->err, "it lacks %s", name);
    if (!tensor_shapes_equal(&r->stored->infos[index], &wanted))
        return refuse(r->err, "%s has the shape %s, but the model needs %s", name,
                      shape_text(&r->stored->infos[index]).text, shape_text(&wanted).text);
    tensor_view_add(r->run->optimizer, name, r->stored, index);
    return true;
}

static bool add_moments(const Reader *r, int64_t number, const Param *param)
{
    TensorInfo whole = param_info(param);
    if (!r->factored)
        return add_moment(r, number, "exp_avg", whole) && add_moment(r, number, "exp_avg_sq", whole);
    if (find_state(r, number, "exp_avg") >= 0)
        return refuse(r->err, "its Adafactor has momentum, which neither nanoT5's nor pawl's has");
    if (param->rank == 1)
        return add_moment(r, number, "exp_avg_sq", whole);
    TensorInfo rows = {.name = param->name, .rank = 1, .shape = {param->rows}};
    TensorInfo cols = {.name = param->name, .rank = 1, .shape = {param->cols}};
    return add_moment(r, number, "exp_avg_sq_row", rows) && add_moment(r, number, "exp_avg_sq_col", cols);
}

static bool read_step(const Reader *r, int64_t number, const Param *param)
{
    AUTO_FREE char *key = string_format("state.%" PRId64 ".step", number);
    int64_t step = json_as_integer(json_get(r->numbers, key), 0);
    if (step < 1)
        return refuse(r->err, "it has no count of the updates of %s, as nanoT5's optimizers keep it", param->name);
    if (r->run->step && step != r->run->step)
        return refuse(r->err, "%s has had %" PRId64 " updates, and other parameters %" PRId64, param->name, step,
                      r->run->step);
    r->run->step = r->run->updates = step;
    return true;
}

static bool read_state(Reader *r, const Model *model)
{
    AUTO_FREE int64_t *numbered = NEW_ARRAY(int64_t, model->params.count);
    if (!number_parameters(r, model, numbered))
        return false;
    r->factored = find_state(r, listed_number(r->numbers, 0, 0), "exp_avg_sq_row") >= 0;
    r->run->optimizer_name = r->factored ? "adafactor" : "adam";
    for (int64_t i = 0; i < model->params.count; i++)
        if (!read_step(r, numbered[i], &model->params.items[i]) ||
            !add_moments(r, numbered[i], &model->params.items[i]))
            return false;
    return true;
}

static bool recognises(const char *folder)
{
    AUTO_FREE char *path = path_join(folder, "optimizer.bin");
    return is_file(path);
}

static bool read_run(ForeignRun *run, const Settings *settings, const Model *model, Reporter *reporter, Error *err)
{
    AUTO_FREE char *path = path_join(settings->resume_from, "optimizer.bin");
    AUTO(Json) *numbers = json_new_object();
    TensorSet *stored = pytorch_open(path, numbers, err);
    if (!stored)
        return false;
    run->optimizer = tensor_view_new();
    tensor_view_own(run->optimizer, stored);
    if (!read_state(&(Reader){.run = run, .stored = stored, .numbers = numbers, .err = err}, model))
        return error_in(err, "%s", path);
    report_note(reporter,
                "%s gives the optimizer's moments after step %" PRId64
                "; nanoT5 does not save its position in the data, so that is unknown",
                path, run->step);
    return true;
}

/* Its time budgets are step counts. */
static Json *task_settings(const char *task)
{
    static const struct {
        const char *task;
        int64_t total_steps, warmup_steps;
    } budgets[] = {
        {"pt_4h", 13333, 1666},  {"pt_8h", 26666, 3332},  {"pt_12h", 39999, 5000},
        {"pt_16h", 53332, 6666}, {"pt_20h", 66665, 8332}, {"pt_24h", 79998, 10000},
    };
    for (size_t i = 0; i < COUNT_OF(budgets); i++) {
        if (!equal(budgets[i].task, task))
            continue;
        Json *settings = json_new_object();
        json_set(settings, "optim.total_steps", json_new_integer(budgets[i].total_steps));
        json_set(settings, "optim.warmup_steps", json_new_integer(budgets[i].warmup_steps));
        json_set(settings, "optim.batch_size", json_new_integer(256));
        json_set(settings, "optim.grad_acc", json_new_integer(2));
        json_set(settings, "task", json_new_string("pt"));
        return settings;
    }
    return NULL;
}

/* For a default.yaml that was copied without the folders beside it. Fine-tuning's data.* are pawl's defaults. */
static Json *config_group(const char *group, const char *option)
{
    static const char fine_tuning[] = "{mode: ft, precision: no, eval.steps: 200, optim: {name: adamw, base_lr: 5e-5, "
                                      "batch_size: 8, epochs: 2, warmup_steps: 0, lr_scheduler: constant, "
                                      "weight_decay: 0, grad_clip: 0, grad_acc: 1}}";
    if (equal(group, "local_env") || (equal(group, "task") && equal(option, "pt")))
        return json_new_object();
    if (!equal(group, "task"))
        return NULL;
    Json *settings = NULL;
    return equal(option, "ft") && yaml_read_text(fine_tuning, &settings, &(Error){0}) ? settings
                                                                                      : task_settings(option);
}

/* Hydra leaves a run's settings in the folder that holds its checkpoints. */
static bool saved_model_settings(const char *folder, Json **model, Reporter *reporter, Error *err)
{
    AUTO_FREE char *path = path_join(folder, "../.hydra/config.yaml");
    if (!path_exists(path))
        return true;
    AUTO(Json) *hydra = yaml_read_mapping(path, err);
    if (!hydra)
        return false;
    report_note(reporter, "taking the model.overwrite keys of the nanoT5 run from %s", path);
    *model = json_clone(json_get(hydra, "model"));
    return true;
}

const Importer nanot5_importer = {
    .name = "nanoT5",
    .task_settings = task_settings,
    .config_group = config_group,
    .saved_model_settings = saved_model_settings,
    .recognises = recognises,
    .read_run = read_run,
};
