/* A run's shape, without its weights and, where the settings tell the lengths, without its data. */
#include "base/random.h"
#include "tasks/denoise/sentinels.h"
#include "tasks/tables/defaults.h"
#include "train/run.h"
#include "train/task.h"

/* Only their lengths, and for tables their number and kind, shape a run. */
static bool reads_data(const Settings *settings)
{
    return task_fine_tunes(settings->task) && corpus_is_named(settings);
}

static bool continues(const Run *run)
{
    return run->resume.latest || run->settings->resume_from;
}

static bool open_model(Run *run, Error *err)
{
    Settings *settings = run->settings;
    if (continues(run)) {
        bool opened = load_model(run, err);
        RELEASE(foreign_run_close, run->resume.foreign);
        return opened;
    }
    ModelRequest request = model_request(settings, settings->model.name);
    request.without_dropout = true;
    /* Frozen weights keep their stored type, which only their files tell. */
    request.without_weights = settings->lora.rank == 0 || model_source(request.name) == SOURCE_HUB;
    AUTO(Json) *heads = NULL;
    if (settings->task == TASK_TABLES &&
        !tables_choose_head(settings, &request, run->data.corpus, run->reporter, &heads, err))
        return false;
    request.heads = heads;
    run->stored = stored_model_open(&request, run->reporter, err);
    return run->stored &&
           task_fit_model(settings, run->stored->model, request.config ? request.config : request.name, err);
}

/* As a vocabulary that is still to be trained would leave it. */
static void size_embedding(const Settings *settings, Json *config)
{
    int64_t sentinels = settings->task == TASK_PT ? settings->vocab.sentinels : 0;
    if (!json_has(settings->model.overwrite, "vocab_size"))
        json_set(config, "vocab_size",
                 json_new_integer(round_up(settings->vocab.size + sentinels, EMBEDDING_MULTIPLE)));
    static const char *const ids[] = {"bos_token_id", "eos_token_id"};
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        if (json_has(config, ids[i]))
            json_set(config, ids[i], json_new_integer(1));
}

static bool reshape_model(Run *run, bool one_block, Error *err)
{
    Settings *settings = run->settings;
    StoredModel *stored = run->stored;
    bool new_vocabulary = settings->vocab.size > 0 && !continues(run);
    if (!one_block && !new_vocabulary)
        return true;
    if (new_vocabulary && !sentinels_choose(settings, err))
        return false;
    AUTO(Json) *config = json_clone(stored->model->config);
    if (new_vocabulary)
        size_embedding(settings, config);
    for (const char *const *key = stored->model->family->depth_keys; *key && one_block; key++)
        json_set(config, *key, json_new_integer(1));
    RELEASE(tensors_close, stored->weights);
    model_free(stored->model);
    stored->model = model_new(config, settings->model.head_init, settings->model.name, err);
    return stored->model;
}

bool dry_run_open(Run *run, bool one_block, ExampleLimits *limits, Error *err)
{
    Settings *settings = run->settings;
    if (!continues(run))
        task_foresee(settings, settings->model.name);
    if ((reads_data(settings) && !load_corpus(run, err)) || !open_model(run, err) ||
        !reshape_model(run, one_block, err) || !adapt_for_dry_run(run, err))
        return false;
    RELEASE(tensors_close, run->stored->weights);
    *limits = task_of(settings)->limits(settings, run->stored->model);
    if (!run->data.corpus)
        return true;
    if (!load_streams(run, err) || !length_settle(run, err))
        return false;
    *limits = stream_limits(run->data.train);
    RELEASE(stream_close, run->data.held_out);
    RELEASE(stream_close, run->data.train);
    return true;
}

Batch dry_run_batch(const Run *run, ExampleLimits limits, int64_t examples)
{
    return task_synthetic_batch(run->settings, run->stored->model, limits, examples);
}
