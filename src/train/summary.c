/* What the user is told before the first step: where the weights come from, the memory, the time, and anything that
 * looks like a mistake. */
#include <math.h>

#include "base/utf8.h"
#include "base/words.h"
#include "train/allocate.h"
#include "train/optim/schedule.h"

static const double ABSURD_SECONDS = 2 * 86400, ABSURD_PASSES = 100, QUICK_SECONDS = 300;

static void report_weights(const TrainJob *job)
{
    RunConfig *settings = job->settings;
    Phrase size = human_count(params_elements(&job->stored->model->params));
    int64_t step = job->progress->step;
    if (resume_checkpoint(job->resume) || job->resume->foreign)
        report_note(job->reporter, "weights: %s parameters, continuing from step %" PRId64 " in %s", size.text, step,
                    job->resume->foreign ? settings->resume_from : resume_checkpoint(job->resume)->folder);
    else if (job->stored->weights)
        report_note(job->reporter,
                    "weights: %s parameters from %s, at step 0 with a fresh optimizer and a peak learning rate of %g",
                    size.text, settings->model.checkpoint_path ? settings->model.checkpoint_path : settings->model.name,
                    peak_lr(settings));
    else
        report_note(job->reporter, "weights: %s parameters, random (seed=%" PRId64 "), in the shape of %s", size.text,
                    settings->seed, settings->model.name);
}

static void report_adapters(const TrainJob *job)
{
    const Model *model = job->stored->model;
    AUTO_FREE Params trained = params_trained(&model->params);
    if (model->lora.rank > 0)
        report_note(job->reporter,
                    "adapters: %s parameters train, at rank %d in %" PRId64 " modules; the rest are frozen",
                    human_count(params_elements(&trained)).text, model->lora.rank, model->lora.targets.count);
}

static void report_data(const TrainJob *job)
{
    DataCounts counts;
    if (!corpus_count(job->data.corpus, &counts))
        return;
    AUTO_FREE char *text = describe_counts(&counts, reads_pairs(job->settings));
    report_note(job->reporter, "data: %s", text);
}

/* The first `count` ids as text, quoted as JSON so that no control character reaches the terminal. A long text loses
 * its middle, since a template's words are at the ends. */
static char *quote_example(const Tokenizer *tokenizer, const Ids *ids, int64_t count)
{
    enum { START = 200, END = 80 };
    AUTO_FREE Ids shown = {0};
    for (int64_t i = 0; i < count; i++)
        if (ids->items[i] >= 0)
            ARRAY_PUSH(&shown, ids->items[i]);
    AUTO_FREE char *text = tokenizer_decode(tokenizer, shown.items, shown.count, DECODE_ALL);
    int64_t length = (int64_t)strlen(text);
    const char *end = text + max64(length - END, 0);
    while ((*end & 0xc0) == 0x80)
        end++;
    AUTO_FREE char *brief = length <= START + END
                                ? string_copy(text)
                                : string_format("%.*s [...] %s", (int)leading_utf8(text, START), text, end);
    AUTO(Json) *string = json_new_string(brief);
    return json_line(string);
}

static void report_example(const TrainJob *job)
{
    const Batch *batch = &job->batch;
    const Tokenizer *tokenizer = job->stored->tokenizer;
    if (batch->examples == 0 || !tokenizer || job->progress->step > 0 || corpus_is_synthetic(job->data.corpus))
        return;
    AUTO_FREE Ids first = {0};
    ids_append(&first, batch->source.items, batch->source_offsets.items[1]);
    ExampleForm form = task_of(job->settings)->form;
    bool is_one_text = form != EXAMPLE_SOURCE_AND_TARGET;
    if (form == EXAMPLE_ONE_TEXT)
        ids_append(&first, batch->target.items, batch->target_offsets.items[1]);
    AUTO_FREE char *source = quote_example(tokenizer, &first, first.count);
    AUTO_FREE char *target = quote_example(tokenizer, &batch->target, is_one_text ? 0 : batch->target_offsets.items[1]);
    if (is_one_text)
        report_note(job->reporter, "the first example, as the model sees it:\n  %s", source);
    else
        report_note(job->reporter, "the first example, as the model sees it:\n  source  %s\n  target  %s", source,
                    target);
}

static void report_memory(const TrainJob *job, const Engine *engine)
{
    int64_t weights = engine->weights.local->block->bytes, optimizer = engine->optimizer.local->block->bytes,
            arena = engine->arena->bytes;
    int ranks = grid_ranks(engine->grid);
    if (ranks > 1)
        report_note(job->reporter,
                    "mesh: %d ranks, as mesh.data=%d mesh.tensor=%d; the memory and threads below are each one's",
                    ranks, engine->grid.size[AXIS_DATA], engine->grid.size[AXIS_TENSOR]);
    report_note(job->reporter, "memory: %s (weights %s, optimizer %s, gradients and activations %s)",
                human_bytes(weights + optimizer + arena).text, human_bytes(weights).text, human_bytes(optimizer).text,
                human_bytes(arena).text);
}

/* Settings for a run of a few minutes: a smaller model when pre-training from scratch, and otherwise fewer steps. */
static Hint quick_run(const TrainJob *job, double step_seconds, double examples)
{
    RunConfig *settings = job->settings;
    bool shrink = task_of(settings)->usually_from_scratch && !job->stored->weights;
    int64_t batch_size = min64(settings->optim.batch_size, shrink ? 32 : 8);
    int64_t length = min64(settings->data.input_length, 128);
    double share = (double)batch_size / (double)settings->optim.batch_size;
    double steps = shrink ? 1000 : fmin(QUICK_SECONDS / (step_seconds * share), 1000);
    examples *= shrink ? (double)settings->data.input_length / (double)length : 1;
    steps = fmax(fmin(steps, 10 * examples / (double)batch_size), 2);

    Hint hint =
        HINT(HINT_RERUN, "optim.epochs", "optim.total_tokens", "optim.total_hours", "stop.step", "stop.minutes");
    if (shrink) {
        hint_add(&hint, "model.name=t5-tiny");
        hint_add(&hint, "model.overwrite");
        hint_add(&hint, "data.input_length=%" PRId64, length);
        if (!settings->model.tokenizer)
            hint_add(&hint, "vocab.size=%" PRId64, settings->vocab.size ? min64(settings->vocab.size, 8000) : 8000);
    }
    hint_add(&hint, "optim.batch_size=%" PRId64, batch_size);
    hint_add(&hint, "optim.total_steps=%.0f", steps);
    hint_add(&hint, "optim.warmup_steps=%.0f", floor(steps / 10));
    hint_add(&hint, "out=%s-quick", settings->out);
    return hint;
}

static double estimated_passes(const TrainJob *job, double examples)
{
    RunConfig *settings = job->settings;
    if (settings->optim.epochs > 0)
        return (double)settings->optim.epochs;
    /* A batch of pairs ends with its epoch. */
    double batch_size = fmin((double)settings->optim.batch_size, task_of(settings)->fine_tunes ? examples : INFINITY);
    return (double)(settings->optim.total_steps - job->progress->data_start_step) * batch_size / examples;
}

/* The work of the evaluations to come, in steps, if the scorer can tell. A forward pass is a third of a step. */
static double evaluation_steps(const TrainJob *job)
{
    const Scorer *scorer = &job->scorer;
    if (!job->data.held_out || !scorer_is_on(scorer) || !scorer->type->expected_tokens)
        return 0;
    int64_t step = job->progress->step, every = job->settings->eval.every_steps;
    int64_t evaluations =
        every > 0 ? ceil_div(job->settings->optim.total_steps, every) - step / every + (step == 0) : 1;
    double examples = fmin(stream_estimate_examples(job->data.held_out), (double)scorer->most_examples);
    double batches = examples / (double)job->batch.examples +
                     scorer->type->expected_tokens(scorer) / (double)job->batch.source.count;
    return (double)evaluations * batches / 3;
}

static void report_time(const TrainJob *job, const Engine *engine)
{
    RunConfig *settings = job->settings;
    int64_t steps = settings->optim.total_steps - job->progress->step;
    Backend *backend = engine->backend;
    double speed = train_step_expected_speed(engine->train_step, backend);
    double step_seconds = train_step_flops(engine->train_step, &job->batch) / speed,
           seconds = step_seconds * ((double)steps + evaluation_steps(job));
    double examples = fmax(stream_estimate_examples(job->data.train), 1);
    double passes = estimated_passes(job, examples);
    const char *precision = settings_text(settings, "precision");
    AUTO_FREE char *device = backend->gpu_count > 0
                                 ? string_format("the %s (%s)", backend->model, precision)
                                 : string_format("%d thread%s (%s, %s)", backend->threads,
                                                 backend->threads == 1 ? "" : "s", backend->instruction_set, precision);
    report_note(job->reporter,
                "time: about %s for %" PRId64 " steps at batch size %" PRId64 " on %s; about %.*f passes over the data",
                human_duration(ceil(seconds)).text, steps, settings->optim.batch_size, device,
                passes < 0.1 ? 3 : passes < 10, passes);

    bool epochs_are_default = settings->optim.epochs > 0 && !settings_given(settings, "optim.epochs");
    if (job->progress->step > 0 || (seconds < ABSURD_SECONDS && (passes < ABSURD_PASSES || epochs_are_default)))
        return;
    report_hint(job->reporter, REPORT_WARNING, quick_run(job, step_seconds, examples), "%s. This ends in minutes:\n  ",
                seconds < ABSURD_SECONDS ? "so many passes will learn the data by heart" : "that is a very long run");
}

static void report_idle_gpus(const TrainJob *job, const Coordinator *coordinator)
{
    const Mesh *mesh = coordinator->mesh;
    int gpu_count = coordinator->engine->backend->gpu_count;
    if (gpu_count <= mesh->host_ranks)
        return;
    int64_t ranks = gpu_count * ceil_div(mesh->ranks, mesh->host_ranks), tensor = job->settings->mesh.tensor;
    Hint hint = {.kind = HINT_RERUN};
    hint_add(&hint, "mesh.data=%" PRId64, ranks % tensor == 0 ? ranks / tensor : ranks);
    if (ranks % tensor != 0)
        hint_add(&hint, "mesh.tensor=1");
    hint.ranks = mesh->host_ranks < mesh->ranks ? (int)ranks : 0; /* on one host, pawl starts them itself */
    report_hint(job->reporter, REPORT_NOTE, hint, "%d of this host's %d GPUs would sit idle. This uses them all:\n  ",
                gpu_count - mesh->host_ranks, gpu_count);
}

static void check_schedule(const TrainJob *job)
{
    static const char *const keys[] = {"optim.base_lr", "optim.warmup_steps", "optim.warmup_start",
                                       "optim.final_cosine"};
    /* How many of those keys, from the first, each schedule reads. */
    static const size_t used[] = {[SCHEDULE_COSINE] = COUNT_OF(keys), [SCHEDULE_LEGACY] = 0, [SCHEDULE_CONSTANT] = 1,
                                  [SCHEDULE_INVERSE_SQRT] = 2,        [SCHEDULE_LINEAR] = 3, [SCHEDULE_WSD] = 3};
    RunConfig *settings = job->settings;
    for (size_t k = used[settings->optim.lr_scheduler]; k < COUNT_OF(keys); k++)
        if (settings_origin(settings, keys[k]) == ORIGIN_TYPED)
            report_warning(job->reporter, "%s has no effect under optim.lr_scheduler=%s", keys[k],
                           settings_text(settings, "optim.lr_scheduler"));
    Schedule schedule = settings->optim.lr_scheduler;
    bool rises = schedule == SCHEDULE_COSINE || schedule == SCHEDULE_LINEAR || schedule == SCHEDULE_WSD;
    if (rises && settings->optim.warmup_steps > settings->optim.total_steps)
        report_warning(job->reporter,
                       "the warm-up (optim.warmup_steps=%" PRId64 ") is longer than the run (%" PRId64
                       " steps), so the rate never reaches optim.base_lr%s",
                       settings->optim.warmup_steps, settings->optim.total_steps,
                       schedule == SCHEDULE_WSD ? "" : " and never decays");
}

void report_start_up_summary(const TrainJob *job, const Coordinator *coordinator)
{
    RunConfig *settings = job->settings;
    report_data(job);
    report_example(job);
    report_weights(job);
    report_adapters(job);
    report_memory(job, coordinator->engine);
    if (job->batch.examples > 0)
        report_time(job, coordinator->engine);
    report_idle_gpus(job, coordinator);
    check_schedule(job);
    if (!job->data.held_out && settings->eval.steps != 0 && !equal(json_as_string(settings->data.valid, ""), "none"))
        report_note(job->reporter, "there is no held-out data, so nothing is evaluated; data.valid= names some, or "
                                   "holds out a share, as in data.valid=0.2");
    report_note(job->reporter, "run folder: %s", settings->out);
}
