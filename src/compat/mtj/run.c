#include "compat/mtj/run.h"

#include "compat/mtj/merge.h"
#include "compat/mtj/settings.h"
#include "compat/mtj/shards.h"
#include "compat/mtj/steps.h"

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

bool mtj_run_read(ForeignRun *run, const Settings *settings, Error *err)
{
    AUTO_FREE char *folder = mtj_find_step(settings->resume_from, NULL, err); /* opening the model has reported */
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
