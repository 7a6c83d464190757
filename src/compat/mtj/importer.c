#include "compat/foreign_run.h"
#include "compat/mtj/mtj.h"
#include "compat/mtj/shards.h"

/* The loader counts in batches of the size that the config gives, whatever is typed over that now. */
static bool read_data_place(ForeignRun *run, const char *folder, const char *config_path, Error *err)
{
    AUTO(Json) *loader = mtj_step_loader(folder);
    int64_t last_batch = json_as_integer(json_get(loader, "file_idx"), -1);
    if (json_kind(json_get(loader, "used")) != JSON_ARRAY || last_batch < 0 || last_batch > INT32_MAX)
        return true;
    AUTO(Json) *config = json_read_object(config_path, MIB, err);
    AUTO(Json) *settings = config ? mtj_settings(config, config_path, err) : NULL;
    if (!settings)
        return error_in(err, "model.config");
    run->used_files = json_clone(json_get(loader, "used"));
    run->used_records = (last_batch + 1) * min64(json_as_integer(json_get(settings, "optim.batch_size"), 0), INT32_MAX);
    return true;
}

static bool read_run(ForeignRun *run, const Settings *settings, const Model *model, Reporter *reporter, Error *err)
{
    (void)model, (void)reporter; /* opening the model has reported the steps that are skipped */
    AUTO_FREE char *folder = mtj_find_step(settings->resume_from, NULL, err);
    AUTO(MtjShards) *shards = folder ? mtj_shards_open(folder, err) : NULL;
    if (!shards)
        return false;
    if (!shards->full)
        return refuse(
            err,
            "%s is a slim checkpoint, without the optimizer's state, so it cannot be continued; model.name= in "
            "the place of resume_from= fine-tunes it",
            folder);
    if (settings_origin(settings, "optim.bias_copies") == ORIGIN_FILE &&
        settings->optim.bias_copies != shards->shape.shards)
        return refuse(err, "%s has %" PRId64 " shards, but cores_per_replica is %" PRId64 " in %s", folder,
                      shards->shape.shards, settings->optim.bias_copies, settings->model.config);
    int64_t named_step = mtj_step_number(folder);
    run->step = named_step >= 0 ? named_step : shards->schedule_step;
    run->updates = shards->updates;
    run->schedule_shift = shards->schedule_step - run->step;
    run->keeps_place = true;
    run->optimizer_name = "adam";
    run->optimizer = mtj_moments_open(folder, err);
    return run->optimizer && read_data_place(run, folder, settings->model.config, err);
}

static bool check_resume(const Settings *settings, Error *err)
{
    if (settings->model.config && settings_given(settings, "optim.bias_copies"))
        return true;
    AUTO_FREE char *resume = string_format("resume_from=%s", settings->resume_from);
    refuse(err, "%s was written by mesh-transformer-jax, which keeps no settings there", settings->resume_from);
    error_hint(err,
               ", so name the run's config first: ", HINT(HINT_SUBCOMMAND, "train", "CONFIG.json", resume, "out=NEW"));
    return false;
}

static void offer_resume(const Settings *settings, Reporter *reporter)
{
    Error ignored;
    AUTO_FREE char *folder = mtj_find_step(settings->model.name, NULL, &ignored);
    AUTO(MtjShards) *shards = folder ? mtj_shards_open(folder, &ignored) : NULL;
    Hint hint =
        HINT(HINT_SUBCOMMAND, "train", settings->model.config ? settings->model.config : "CONFIG.json", "out=NEW");
    hint_add(&hint, "resume_from=%s", settings->model.name);
    if (shards && shards->full)
        report_hint(
            reporter, REPORT_NOTE, hint,
            "this fine-tunes, from step 0 with a fresh optimizer. To continue the run that wrote %s instead: ", folder);
}

static bool find_weights(const char *folder, char **weights, Reporter *reporter, Error *err)
{
    return !mtj_is_run_or_step(folder) || (*weights = mtj_find_step(folder, reporter, err));
}

/* A step has no config of its own, so it is opened as a model only if one is named. */
static bool describe(const char *path, const Settings *settings, Json *json, Buffer *text, ForeignContents *contents,
                     Reporter *reporter, Error *err)
{
    buffer_printf(text, "written by mesh-transformer-jax");
    const char *folder = contents->path = mtj_find_step(path, reporter, err);
    AUTO(MtjShards) *shards = folder ? mtj_shards_open(folder, err) : NULL;
    if (!shards)
        return false;
    json_set(json, "folder", json_new_string(folder));
    json_set(json, "shards", json_new_integer(shards->shape.shards));
    json_set(json, "layers", json_new_integer(shards->shape.layers));
    json_set(json, "updates", shards->full ? json_new_integer(shards->updates) : NULL);
    buffer_printf(text,
                  "\n  %s has %" PRId64 " layers of width %" PRId64 " and %" PRId64 " tokens, in %" PRId64 " shards",
                  folder, shards->shape.layers, shards->shape.width, shards->shape.vocabulary, shards->shape.shards);
    if (shards->full) {
        buffer_printf(text, "\n  Adam's state after %" PRId64 " updates, and the weights:", shards->updates);
        if (!(contents->optimizer = mtj_moments_open(folder, err)))
            return false;
    }
    if (settings->model.config)
        contents->model = string_copy(folder);
    return contents->model || (contents->weights = mtj_weights_open(folder, err));
}

static bool is_export_target(const Settings *settings)
{
    return settings->cores_per_replica > 0;
}

static bool export_model(Staging *staging, const Settings *settings, const Model *model, TensorSet *weights, DType type,
                         Error *err)
{
    if (model->lora.rank > 0)
        return refuse(err, "mesh-transformer-jax has no adapters; add lora.merge=true");
    return mtj_write(staging, model->config, weights, settings->cores_per_replica, type, err);
}

const Importer mtj_importer = {
    .name = "mesh-transformer-jax",
    .settings = mtj_settings,
    .is_config = is_mtj_config,
    .translate_config = mtj_model_config,
    .config_lacks_token_ids = true,
    .default_tokenizer = mtj_default_tokenizer,
    .find_weights = find_weights,
    .is_weights = mtj_is_step,
    .open_weights = mtj_weights_open,
    .infer_config = mtj_infer_config,
    .check_weights = mtj_check_heads,
    .recognises = mtj_is_run_or_step,
    .describe = describe,
    .check_resume = check_resume,
    .offer_resume = offer_resume,
    .read_run = read_run,
    .is_export_target = is_export_target,
    .export_model = export_model,
};
