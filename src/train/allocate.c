#include "train/allocate.h"

#include <math.h>

#include "base/machine.h"
#include "base/words.h"
#include "store/model/loaded.h"
#include "tasks/task.h"
#include "train/memory_fit.h"

static int64_t stored_count(const Checkpoint *checkpoint, const char *key)
{
    return json_as_integer(json_get(state_settings(checkpoint->state), key), 1);
}

void report_new_rounding(const TrainJob *job, const Backend *backend, int64_t micro_batches)
{
    AUTO_FREE char *arithmetic = describe_arithmetic(backend);
    const char *before = state_arithmetic(job->resume->latest->state);
    if (!equal(arithmetic, before))
        report_note(job->reporter, "the run moves from %s to %s, so it continues equal to rounding, not to the bit",
                    before, arithmetic);
    const char *precision = settings_text(job->settings, "precision");
    const char *old_precision =
        json_as_string(json_get(state_settings(job->resume->latest->state), "precision"), precision);
    if (!equal(precision, old_precision))
        report_note(job->reporter,
                    "precision changes from %s to %s, so the run continues equal to rounding, not to the bit",
                    old_precision, precision);
    const struct {
        const char *key;
        int64_t now;
    } counts[] = {{"optim.grad_acc", micro_batches}, {"mesh.tensor", job->settings->mesh.tensor}};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (counts[i].now != stored_count(job->resume->latest, counts[i].key))
            report_note(job->reporter,
                        "%s changes from %" PRId64 " to %" PRId64
                        ", so the run continues equal to rounding, not to the bit",
                        counts[i].key, stored_count(job->resume->latest, counts[i].key), counts[i].now);
}

static void report_plan(const TrainJob *job, StepShape asked, StepShape planned)
{
    const Settings *settings = job->settings;
    int ranks = planned.sharding.grid.size[AXIS_DATA];
    if (planned.sharding.of_weights && settings->mesh.shard_weights == SHARD_AUTO)
        report_note(job->reporter,
                    "to save memory, the weights too are sharded over mesh.data (FSDP, mesh.shard_weights); "
                    "that adds communication, and changes no result");
    if (planned.recomputes && settings->optim.recompute == RECOMPUTE_AUTO)
        report_note(job->reporter,
                    "to save memory, each layer is computed again in the backward pass "
                    "(activation checkpointing, optim.recompute); that takes time, and changes no result");
    if (planned.micro_batches > asked.micro_batches)
        report_note(job->reporter,
                    "optim.grad_acc is raised from %" PRId64 " to %" PRId64 " to fit %s; the update is the same",
                    asked.micro_batches, planned.micro_batches,
                    planned.micro_batches > round_up(asked.micro_batches, ranks) ? "memory" : "mesh.data");
    if (planned.micro_batches % ranks != 0)
        report_warning(job->reporter,
                       "%" PRId64 " micro-batches do not go evenly into mesh.data=%d, so some ranks wait for part of "
                       "each step; %s",
                       planned.micro_batches, ranks,
                       planned.micro_batches < planned.batch_size ? "a multiple of it as optim.grad_acc avoids that"
                                                                  : "the batch is too small to avoid that");
}

/* The number of micro-batches affects the rounding, so a run that resumes with the same optim.grad_acc keeps the
 * number that it had, however much memory is free today, on any mesh that shares them evenly. Under mesh.exact a given
 * one is used as it is. */
static bool recall_split(const TrainJob *job, StepShape *shape)
{
    const Settings *settings = job->settings;
    const Checkpoint *before = resume_checkpoint(job->resume);
    bool asks_anew = settings->mesh.exact || shape->micro_batches != job->progress->grad_acc_asked;
    if (!before || (settings_given(settings, "optim.grad_acc") && asks_anew)) {
        job->progress->grad_acc_asked = shape->micro_batches;
        return false;
    }
    bool keeps = settings->mesh.exact || stored_count(before, "mesh.data") == settings->mesh.data ||
                 stored_count(before, "optim.grad_acc") % settings->mesh.data == 0;
    shape->micro_batches = keeps ? stored_count(before, "optim.grad_acc") : max64(job->progress->grad_acc_asked, 1);
    return keeps;
}

bool ask_step(const TrainJob *job, ExampleLimits limits, StepShape *shape, bool *keeps_split, Error *err)
{
    const Settings *settings = job->settings;
    *shape = (StepShape){settings->optim.batch_size, settings->optim.grad_acc, limits,
                         .sharding.grid.size = {(int)settings->mesh.data, (int)settings->mesh.tensor}};
    if (shape->batch_size * max64(limits.source, limits.target) > INT32_MAX)
        return refuse(err, "optim.batch_size=%" PRId64 " would put more than 2^31 tokens in one batch",
                      shape->batch_size);
    *keeps_split = recall_split(job, shape);
    return optimizer_check(settings, &job->stored->model->params, err);
}

/* Ends the refusal of a model that is too large with what frozen weights would do for it. */
static void offer_adapters(const TrainJob *job, int64_t room, Error *err)
{
    const StoredModel *stored = job->stored;
    if (!stored->weights || resume_checkpoint(job->resume))
        return;
    int64_t frozen = 0;
    for (int i = 0; i < stored->weights->count; i++)
        frozen += tensor_elements(&stored->weights->infos[i]) * dtype_size(stored->weights->infos[i].stored_type);
    if (!stored->adapter)
        error_append(err, "; lora.rank=8 trains only adapters, beside %s of frozen weights", human_bytes(frozen).text);
    if (frozen > room)
        suggest_q8_0(&stored->model->params, room, err);
}

/* Of a step's batch, at most. One of pairs ends with its epoch. */
static int64_t batch_examples(const TrainJob *job)
{
    double epoch =
        job->data.train && task_of(job->settings)->fine_tunes ? stream_estimate_examples(job->data.train) : INFINITY;
    return (int64_t)fmin((double)job->settings->optim.batch_size, epoch);
}

/* A batch is read whole, into the host's memory. A usual one is too small to count, and gives 0. */
static int64_t huge_batch_bytes(const TrainJob *job, ExampleLimits limits)
{
    enum { USUAL_TOKENS = 1 << 22 };
    int64_t tokens = batch_examples(job) * (limits.source + limits.target + 2);
    return tokens > USUAL_TOKENS ? tokens * (int64_t)sizeof(int32_t) * 3 / 2 : 0;
}

bool plan_step(Coordinator *c, const TrainJob *job, ExampleLimits limits, Error *err)
{
    Engine *engine = c->engine;
    StepShape asked;
    bool keeps_split;
    if (!ask_step(job, limits, &asked, &keeps_split, err))
        return false;
    Budget budget = {engine->backend, job->stored->model, job->settings, coordinator_room(c)};
    int64_t batch_bytes = huge_batch_bytes(job, limits), free_bytes = machine_available_memory(1);
    if (batch_bytes > free_bytes / 2)
        return refuse(err, "optim.batch_size=%" PRId64 " needs %s to hold one batch, which is over half of the %s free",
                      asked.batch_size, human_bytes(batch_bytes).text, human_bytes(free_bytes).text);
    budget.room -= engine->backend->gpu_count == 0 ? batch_bytes : 0;
    int ranks = grid_ranks(asked.sharding.grid);
    if (!budget_check_model(&budget, ranks, true, err)) {
        offer_adapters(job, budget.room * ranks, err);
        return false;
    }
    engine->train_step = budget_plan_step(&budget, asked, keeps_split, err);
    if (!engine->train_step)
        return false;
    report_plan(job, asked, engine->train_step->shape);
    if (batch_bytes > 0) { /* the start-up summary has an estimate too, but only once the batch has been read */
        double share = (double)batch_examples(job) / (double)asked.batch_size;
        AUTO_FREE char *what = string_format("one step of %" PRId64 " examples at full length", batch_examples(job));
        program_note_if_slow(engine->train_step->program, share * train_step_full_cost(engine->train_step).flops, what,
                             job->reporter);
    }
    if (job->resume->latest)
        report_new_rounding(job, engine->backend, engine->train_step->shape.micro_batches);
    return true;
}

static bool plan_scorer(const Coordinator *c, TrainJob *job, int64_t *arena_bytes, Error *err)
{
    const Engine *engine = c->engine;
    job->scorer.split = coordinator_split_weights(c);
    Footprint bytes = train_step_footprint(engine->train_step);
    return scorer_fit_arena(&job->scorer, engine->backend, bytes.weights + bytes.optimizer, arena_bytes, err);
}

/* Evaluation borrows the step's arena, and makes it larger only if one example needs that. */
static bool plan_evaluation(const Coordinator *c, TrainJob *job, int64_t *arena_bytes, Error *err)
{
    Engine *engine = c->engine;
    StepShape shape = engine->train_step->shape;
    *arena_bytes = program_arena_bytes(engine->train_step->program);
    if (job->data.held_out) {
        engine->evaluator = evaluator_new(engine->backend, job->stored->model, shape.sharding,
                                          stream_limits(job->data.held_out), micro_batch_size(shape), *arena_bytes);
        engine->evaluator->tokenizer = job->stored->tokenizer;
        *arena_bytes = max64(*arena_bytes, program_arena_bytes(engine->evaluator->program));
    }
    return plan_scorer(c, job, arena_bytes, err);
}

static bool holds_exactly(const TensorSet *stored, const Params *wanted)
{
    for (int64_t i = 0; i < wanted->count; i++)
        if (tensors_find(stored, wanted->items[i].name) < 0)
            return false;
    int64_t left_behind = 0;
    for (int i = 0; i < stored->count; i++)
        left_behind += starts_with(stored->infos[i].name, CALLER_PREFIX);
    return stored->count - left_behind == wanted->count;
}

static bool allocate_and_load(Coordinator *c, const TrainJob *job, StartUp *start, Error *err)
{
    const Checkpoint *checkpoint = resume_checkpoint(job->resume);
    AUTO(TensorSet) *saved = checkpoint ? checkpoint_open_optimizer(checkpoint, err) : NULL;
    if (checkpoint && !saved)
        return false;
    start->settings = job->settings;
    start->weights = job->stored->weights;
    start->fills_arena = !task_of(job->settings)->fine_tunes && job->progress->step < job->settings->optim.total_steps;
    start->seed = job->settings->seed;
    start->optimizer = job->resume->foreign ? job->resume->foreign->optimizer : saved;
    const Params *state = &program_graph(c->engine->train_step->program)->state;
    if (start->optimizer && !job->resume->latest && !holds_exactly(start->optimizer, state)) {
        report_note(job->reporter, "%s was trained with another kind of optimizer, so optim.name=%s starts fresh",
                    job->settings->resume_from, settings_text(job->settings, "optim.name"));
        start->optimizer = NULL;
        job->progress->updates = 0;
    }
    return spmd_start(c, start, err);
}

static bool read_first_batch(TrainJob *job, Error *err)
{
    RunProgress *progress = job->progress;
    json_free(progress->cursor);
    progress->cursor = stream_cursor(job->data.train);
    /* Not before an evaluation: if that fails, the cursor is taken anew, and must not have moved. */
    if (progress->step >= job->settings->optim.total_steps || progress->evaluation_due)
        return true;
    /* A run that exists meets the failure again in the loop, which saves what a repair needs. */
    return stream_next(job->data.train, job->settings->optim.batch_size, &job->batch, err) || job->resume->latest;
}

bool allocate_run(Coordinator *c, TrainJob *job, double timed_seconds, double *seconds_per_step, Error *err)
{
    StartUp start = {.timed_seconds = timed_seconds};
    if (!task_open_scorer(&job->scorer, job->settings, job->stored, job->data.held_out, err) ||
        !read_first_batch(job, err) || !plan_evaluation(c, job, &start.arena_bytes, err))
        return false;
    AUTO(Stream) *timed = NULL; /* a second one, so that the run's position in the data does not move */
    if (timed_seconds > 0) {
        report_note(job->reporter, "timing some steps for optim.total_hours");
        StreamOptions options = stream_options(job->settings, job->stored, SPLIT_TRAIN);
        if (!(start.timed_examples = timed = stream_open(job->data.corpus, &options, NULL, err)))
            return false;
    }
    bool started = allocate_and_load(c, job, &start, err);
    *seconds_per_step = start.seconds_per_step;
    return started;
}

bool allocate_profile(Coordinator *c, const TrainJob *job, Error *err)
{
    return allocate_and_load(c, job, &(StartUp){.for_profile = true}, err);
}
