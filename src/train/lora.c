/* The lora.* settings: a new run on a whole model gets new adapters, and one on a folder of adapters trains those. */
#include "models/adapt.h"

#include "base/words.h"
#include "store/model/adapter.h"
#include "store/model/loaded.h"
#include "train/run.h"

static const double LORA_RATE = 3e-4;

static bool refuse_idle_keys(const Settings *settings, Error *err)
{
    static const char *const keys[] = {"lora.alpha", "lora.dropout", "lora.targets", "lora.merge"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (settings_origin(settings, keys[i]) == ORIGIN_TYPED)
            return refuse(err, "%s has no effect without adapters; lora.rank=8 asks for some", keys[i]);
    return true;
}

static bool create(Run *run, Error *err)
{
    const Settings *settings = run->settings;
    StoredModel *stored = run->stored;
    if (settings->resume_from)
        return refuse(err,
                      "lora.rank: %s trains all its weights, and so would resume_from; to adapt them, name it "
                      "with model.name= instead",
                      settings->resume_from);
    AUTO(Json) *names = model_target_names(stored->model, settings->lora.targets);
    Lora lora = {(int)settings->lora.rank, settings->lora.alpha, settings->lora.dropout, {0}};
    if (!model_find_targets(stored->model, names, &lora.targets, err))
        return error_in(err, "lora.targets");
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

/* Only their dropout is no part of what stored adapters have learnt. */
static bool take_over(Run *run, Error *err)
{
    const Settings *settings = run->settings;
    Model *model = run->stored->model;
    Json *config = run->stored->adapter->config;
    if (settings_given(settings, "lora.dropout") && settings->lora.dropout != model->lora.dropout) {
        model->lora.dropout = settings->lora.dropout;
        json_set(config, "lora_dropout", json_new_real(model->lora.dropout));
    }
    const Json *targets = json_get(config, "target_modules");
    const struct {
        const char *key;
        const Json *stored;
        bool same;
    } facts[] = {
        {"lora.rank", json_get(config, "r"), settings->lora.rank == model->lora.rank},
        {"lora.alpha", json_get(config, "lora_alpha"), settings->lora.alpha == model->lora.alpha},
        {"lora.targets", targets,
         json_same(settings->lora.targets, targets) || same_targets(model, settings->lora.targets)},
    };
    for (size_t i = 0; i < COUNT_OF(facts); i++) {
        if (!settings_given(settings, facts[i].key) || facts[i].same)
            continue;
        AUTO_FREE char *stored = json_line(facts[i].stored);
        refuse(err, "%s: the adapters in %s have %.200s; leave the key out to train them on", facts[i].key,
               run->stored->folder, stored);
        error_hint(err, ", or first make a whole model of them: ",
                   HINT(HINT_SUBCOMMAND, "convert", run->stored->folder, "NEW", "lora.merge=true"));
        return false;
    }
    return true;
}

static void choose_optimizer(Settings *settings)
{
    /* Steps in proportion to a tensor's size would hardly move B from zero. */
    if (settings_origin(settings, "optim.name") == ORIGIN_DEFAULT)
        settings_choose(settings, "optim.name", json_new_string("adamw"));
    if (settings_origin(settings, "optim.base_lr") == ORIGIN_DEFAULT)
        settings_choose(settings, "optim.base_lr", json_new_real(LORA_RATE));
}

static void choose_settings(Run *run)
{
    Settings *settings = run->settings;
    const Lora *lora = &run->stored->model->lora;
    settings_choose(settings, "lora.rank", json_new_integer(lora->rank));
    settings_choose(settings, "lora.alpha", json_new_real(lora->alpha));
    settings_choose(settings, "lora.dropout", json_new_real(lora->dropout));
    if (!settings->lora.targets)
        settings_choose(settings, "lora.targets", json_clone(json_get(run->stored->adapter->config, "target_modules")));
    choose_optimizer(settings);
}

bool adapt_model(Run *run, Error *err)
{
    if (!run->stored->adapter && run->settings->lora.rank == 0)
        return refuse_idle_keys(run->settings, err);
    if (!(run->stored->adapter ? take_over : create)(run, err))
        return false;
    choose_settings(run);
    return true;
}

bool adapt_for_dry_run(Run *run, Error *err)
{
    Settings *settings = run->settings;
    Model *model = run->stored->model;
    if (model->lora.rank > 0 || settings->lora.rank == 0) /* one that is cut down has lost its stored adapters */
        return adapt_model(run, err);
    AUTO(Json) *names = model_target_names(model, settings->lora.targets);
    Lora lora = {(int)settings->lora.rank, settings->lora.alpha, settings->lora.dropout, {0}};
    if (!model_find_targets(model, names, &lora.targets, err))
        return error_in(err, "lora.targets");
    model_freeze(model, run->stored->weights);
    model_adapt(model, lora);
    choose_optimizer(settings);
    return true;
}
