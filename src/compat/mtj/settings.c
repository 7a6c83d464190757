#include "base/files.h"
#include "base/words.h"
#include "compat/mtj/mtj.h"

/* What its trainers have in their code. */
static const char FIXED[] = "{\"task\": \"lm\", \"optim.name\": \"adamw_torch\", \"optim.grad_clip\": 1, "
                            "\"optim.lr_scheduler\": \"cosine\", \"optim.warmup_start\": 0, \"optim.z_loss\": 1e-4, "
                            "\"optim.z_loss_from_max\": true}";

/* compat/mtj/config.c reads these, through model.config. */
static const char *const model_keys[] = {"layers", "d_model", "n_heads", "n_vocab", "norm", "pe", "pe_rotary_dims"};

typedef struct {
    Json *config, *settings;
    const char *path;
    Error *err;
    bool failed; /* the first problem is kept */
} Translation;

bool is_mtj_config(const Json *file)
{
    return !json_has(file, "model_type") && (json_has(file, "n_vocab") || json_has(file, "tpu_size"));
}

/* Removes a member from the config, and returns it if it is `fit`. */
static Json *take(Translation *t, const char *key, bool fit, const char *wanted)
{
    AUTO(Json) *value = json_clone(json_get(t->config, key));
    json_remove(t->config, key);
    if (fit)
        return TAKE(value);
    AUTO_FREE char *found = value ? json_line(value) : string_copy("missing");
    if (!t->failed)
        refuse(t->err, "%s should be %s, but is %s", key, wanted, found);
    t->failed = true;
    return NULL;
}

static int64_t take_count(Translation *t, const char *key, int64_t least)
{
    double number = json_as_real(json_get(t->config, key), -1);
    bool fit = number >= (double)least && number <= INT32_MAX && number == (int32_t)number;
    json_free(take(t, key, fit, least > 0 ? "a whole number above 0" : "a whole number"));
    return fit ? (int64_t)number : least;
}

static int64_t move_count(Translation *t, const char *theirs, int64_t least, const char *ours)
{
    int64_t count = take_count(t, theirs, least);
    json_set(t->settings, ours, json_new_integer(count));
    return count;
}

static void move_real(Translation *t, const char *theirs, const char *ours)
{
    json_set(t->settings, ours,
             take(t, theirs, json_as_real(json_get(t->config, theirs), -1) >= 0, "a number from 0 up"));
}

/* Returns the number of micro-batches. */
static int64_t translate_batch(Translation *t)
{
    const char *accumulation = "gradient_accumulation_steps";
    int64_t micro_batches = json_has(t->config, accumulation) ? move_count(t, accumulation, 1, "optim.grad_acc") : 1;
    int64_t shards = move_count(t, "cores_per_replica", 1, "optim.bias_copies");
    int64_t replicas = max64(take_count(t, "tpu_size", 1) / shards, 1);
    int64_t micro_batch = min64(take_count(t, "per_replica_batch", 1) * replicas, INT32_MAX);
    json_set(t->settings, "optim.batch_size", json_new_integer(micro_batch * micro_batches));
    return micro_batches;
}

/* Its trainers run in the folder that holds data/, which usually holds the config too, or configs/. */
static Json *find_under_data(const Translation *t, const char *name)
{
    if (*name == '/' || strstr(name, "://"))
        return json_new_string(name);
    AUTO_FREE char *here = path_join("data", name), *folder = path_parent(t->path), *above = path_join(folder, "..");
    AUTO_FREE char *by_config = path_join(folder, here), *by_configs = path_join(above, here);
    return json_new_string(path_exists(here)         ? here
                           : path_exists(by_config)  ? by_config
                           : path_exists(by_configs) ? by_configs
                                                     : here);
}

static void translate_data(Translation *t, int64_t micro_batches)
{
    AUTO(Json) *train =
        take(t, "train_set", json_kind(json_get(t->config, "train_set")) == JSON_STRING, "a file's name");
    json_set(t->settings, "data.train", find_under_data(t, json_as_string(train, "")));

    AUTO(Json) *valid = json_new_array();
    for (JsonMember set = json_first(json_get(t->config, "val_set")); set.key; set = json_next(set))
        json_push(valid, find_under_data(t, json_as_string(set.value, "")));
    json_remove(t->config, "val_set");
    int64_t batches = json_length(valid) > 0 ? take_count(t, "val_batches", 0) * json_length(valid) : 0;
    json_set(t->settings, "data.valid", batches > 0 ? TAKE(valid) : json_new_string("none"));
    if (batches > 0) {
        json_set(t->settings, "eval.steps", json_new_integer(ceil_div(batches, micro_batches)));
        move_count(t, "val_every", 0, "eval.every_steps");
    }
}

Json *mtj_settings(Json *config, const char *path, Error *err)
{
    AUTO(Json) *settings = json_literal(FIXED);
    Translation t = {config, settings, path, .err = err};
    json_set(settings, "model.config", json_new_string(path));
    for (size_t i = 0; i < COUNT_OF(model_keys); i++)
        json_remove(config, model_keys[i]);
    move_count(&t, "seq", 1, "data.input_length");
    move_count(&t, "total_steps", 1, "optim.total_steps");
    move_count(&t, "warmup_steps", 0, "optim.warmup_steps");
    move_count(&t, "anneal_steps", 1, "optim.anneal_steps");
    move_real(&t, "lr", "optim.base_lr");
    move_real(&t, "end_lr", "optim.final_cosine");
    move_real(&t, "weight_decay", "optim.weight_decay");
    if (json_has(config, "ckpt_every"))
        move_count(&t, "ckpt_every", 0, "checkpoint.every_steps");
    if (json_has(config, "keep_every"))
        move_count(&t, "keep_every", 0, "checkpoint.keep_every");
    translate_data(&t, translate_batch(&t));
    return t.failed ? NULL : TAKE(settings);
}
