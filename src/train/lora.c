/* The lora.* settings. A new run on a whole model gets new adapters, and one on a folder of adapters trains those. */
#include "models/adapt.h"
#include "store/model/adapter.h"
#include "train/load.h"

static bool refuse_unused_keys(const Settings *settings, Error *err)
{
    static const char *const keys[] = {"lora.alpha", "lora.dropout", "lora.targets", "lora.embeddings", "lora.merge"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (settings_origin(settings, keys[i]) == ORIGIN_TYPED)
            return refuse(err, "%s has no effect without adapters; lora.rank=8 asks for some", keys[i]);
    return settings->dtype == STORE_AUTO ||
           refuse(err, "dtype: weights train in fp32; dtype=q8_0 is for the frozen base of adapters (lora.rank=8), and "
                       "precision=bf16 multiplies in 16 bits");
}

/* The scales of Q8_0 lie apart from its rows, so it cannot be sharded. */
static bool quantize_base(const Settings *settings, Model *model, Error *err)
{
    if (settings->dtype != STORE_Q8_0)
        return settings->dtype == STORE_AUTO ||
               refuse(err, "dtype: the base of adapters keeps its stored type, or takes dtype=q8_0");
    if (settings->mesh.tensor > 1 || settings->mesh.shard_weights == SHARD_ALWAYS)
        return refuse(err, "dtype=q8_0 keeps the whole base on every rank, so it cannot go with %s",
                      settings->mesh.tensor > 1 ? "mesh.tensor" : "mesh.shard_weights");
    model_quantize(model);
    return true;
}

static bool create_adapters(const Settings *settings, StoredModel *stored, bool shape_only, Error *err)
{
    if (settings->resume_from && !shape_only)
        return refuse(err,
                      "lora.rank: %s trains all its weights, and so would resume_from; to adapt them, name it "
                      "with model.name= instead",
                      settings->resume_from);
    AUTO(Json) *names = model_target_names(stored->model, settings->lora.targets);
    Lora lora = {(int)settings->lora.rank, settings->lora.alpha, .dropout = settings->lora.dropout};
    if (!model_find_targets(stored->model, names, &lora.targets, err))
        return error_in(err, "lora.targets");
    if (shape_only) {
        model_freeze(stored->model, stored->weights);
        model_adapt(stored->model, lora);
        return true;
    }
    const char *base = settings->model.checkpoint_path ? settings->model.checkpoint_path : settings->model.name;
    adapter_create(stored, base, lora, names, settings->seed);
    return true;
}

static bool same_targets(const Model *model, const Json *written)
{
    AUTO(Json) *names = model_target_names(model, written);
    AUTO_FREE Linears asked = {0};
    bool same = model_find_targets(model, names, &asked, &(Error){0}) && asked.count == model->lora.targets.count;
    for (int64_t t = 0; same && t < asked.count; t++)
        same = asked.items[t].weight == model->lora.targets.items[t].weight;
    return same;
}

/* Of the settings that stored adapters were trained with, only the dropout may change. */
static bool continue_adapters(const Settings *settings, StoredModel *stored, Error *err)
{
    Model *model = stored->model;
    Json *config = stored->adapter->config;
    if (settings_given(settings, "lora.dropout") && settings->lora.dropout != model->lora.dropout) {
        model->lora.dropout = settings->lora.dropout;
        json_set(config, "lora_dropout", json_new_real(model->lora.dropout));
    }
    const Json *targets = json_get(config, "target_modules");
    const struct {
        const char *key;
        const Json *stored;
        bool same;
    } fixed[] = {
        {"lora.rank", json_get(config, "r"), settings->lora.rank == model->lora.rank},
        {"lora.alpha", json_get(config, "lora_alpha"), settings->lora.alpha == model->lora.alpha},
        {"lora.targets", targets,
         json_same(settings->lora.targets, targets) || same_targets(model, settings->lora.targets)},
    };
    for (size_t i = 0; i < COUNT_OF(fixed); i++) {
        if (!settings_given(settings, fixed[i].key) || fixed[i].same)
            continue;
        AUTO_FREE char *value = json_line(fixed[i].stored);
        refuse(err, "%s: the adapters in %s have %.200s; leave the key out to train them on", fixed[i].key,
               stored->folder, value);
        error_hint(err, ", or first make a whole model of them: ",
                   HINT(HINT_SUBCOMMAND, "convert", stored->folder, "NEW", "lora.merge=true"));
        return false;
    }
    return true;
}

bool lora_attach(const Settings *settings, StoredModel *stored, bool shape_only, Error *err)
{
    if (settings->lora.rank == 0 && stored->model->lora.rank == 0)
        return refuse_unused_keys(settings, err);
    if (!shape_only && !adapter_check_config(stored, settings->lora.base, err))
        return false;
    /* A model that a dry run has rebuilt keeps `stored->adapter`, but needs its adapters anew. */
    if (!(stored->model->lora.rank > 0 ? continue_adapters(settings, stored, err)
                                       : create_adapters(settings, stored, shape_only, err)))
        return false;
    if (settings->lora.embeddings)
        model_unfreeze_embeddings(stored->model);
    return quantize_base(settings, stored->model, err);
}
