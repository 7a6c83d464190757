#include "train/spmd.h"

#include "base/machine.h"
#include "base/random.h"
#include "train/checkpointer.h"
#include "train/optim/schedule.h"
#include "train/prefault.h"
#include "train/tracing.h"

/* A step that belongs to no run, so a signal is simply a failure. */
static bool trial_step(Coordinator *c, const Batch *batch, StepSpec spec, StepResult *result, Error *err)
{
    if (!coordinator_step(c, batch, spec, result))
        return failure(err, "another rank has received signal %d", coordinator_signal(c));
    return backend_check(c->engine->backend, err);
}

/* At a learning rate of 0, a step does all its work and moves no weight. The first also pays for the memory's first
 * use, and is not counted. */
static bool time_steps(Coordinator *c, StartUp *start, Error *err)
{
    AUTO(DataLoader) *loader = coordinator_loader(c, start->timed_examples);
    double began = 0, spent = 0;
    int64_t steps = -1;
    do {
        StepResult result;
        AUTO_BATCH batch = {0};
        if (!loader_next(loader, &batch, err) || !trial_step(c, &batch, (StepSpec){.update = 1}, &result, err))
            return false;
        began = ++steps == 0 ? machine_seconds() : began;
        spent = machine_seconds() - began;
    } while (RANK0_DECIDES(c->mesh, steps == 0 || spent < start->timed_seconds));
    start->seconds_per_step = spent / (double)steps;
    engine_reset_optimizer(c->engine);
    return true;
}

bool spmd_start(Coordinator *c, StartUp *start, Error *err)
{
    Mesh *mesh = c->mesh;
    Engine *engine = c->engine;
    if (!mesh_proceed(mesh) || !coordinator_allocate(c, start->settings, start->arena_bytes, err))
        return false;
    BROADCAST(mesh, start->for_profile);
    BROADCAST(mesh, start->seed);
    AUTO(Prefault) *prefault = prefault_start(engine, RANK0_DECIDES(mesh, start->fills_arena));
    if (RANK0_DECIDES(mesh, !start->weights))
        engine_initialise_weights(engine, engine->train_step->model, start->seed);
    else if (!coordinator_load(c, &engine->weights, start->weights, err))
        return false;
    if ((RANK0_DECIDES(mesh, start->timed_examples) && !time_steps(c, start, err)) ||
        (RANK0_DECIDES(mesh, start->optimizer) && !coordinator_load(c, &engine->optimizer, start->optimizer, err)) ||
        !mesh_proceed(mesh))
        return false;
    RELEASE(prefault_finish, prefault);
    train_step_measure(engine->train_step);
    return true;
}

static bool profile_step(Coordinator *c, const TrainJob *job, DataLoader *loader, Batch *synthetic, Error *err)
{
    AUTO_BATCH read = {0};
    Batch *batch = job && !job->data.train ? synthetic : &read;
    double start = trace_now(&c->engine->trace);
    if (!loader_next(loader, batch, err))
        return false;
    if (job)
        trace_add(&c->engine->trace, (Event){EVENT_DATA, .start = start});
    StepSpec spec = {0};
    if (job) {
        int64_t step = job->progress->step++;
        spec = (StepSpec){random_fold(job->settings->seed, step), scheduled_lr(job->settings, step), step + 1};
    }
    StepResult result;
    if (!trial_step(c, batch, spec, &result, err))
        return false;
    if (job && result.skipped)
        report_warning(job->reporter, "the loss is not finite, so the update is skipped and takes no time");
    return true;
}

/* At least one untraced step comes first: it pays for the memory's first use. */
bool spmd_profile(Coordinator *c, const Profiling *p, Error *err)
{
    const TrainJob *job = p ? p->job : NULL;
    AUTO(DataLoader) *loader = coordinator_loader(c, job ? job->data.train : NULL);
    do {
        if (!profile_step(c, job, loader, p ? p->warm_up_batch : NULL, err))
            return false;
    } while (mesh_decide(c->mesh, job && job->progress->step + 1 < job->settings->profile.first_step));
    if (!mesh_proceed(c->mesh))
        return false;
    tracing_start(c);
    for (int64_t step = 0; mesh_decide(c->mesh, p && step < p->traced_steps); step++) {
        if (p)
            report_progress(job->reporter, (Progress){"profiling", step, p->traced_steps, NULL});
        if (!profile_step(c, job, loader, p ? p->batch : NULL, err))
            return false;
    }
    if (p && p->times_save)
        checkpointer_time_save(c, job);
    coordinator_serve(c);
    return mesh_proceed(c->mesh) && tracing_finish(c, job, err);
}

void spmd_main(const TrainHooks *hooks)
{
    Engine engine;
    Coordinator c = coordinator_new(&engine, hooks->mesh, hooks_disk(hooks), hooks->signal);
    Error err; /* rank 0 reports it */
    StartUp start = {0};
    mesh_set_timeout(c.mesh, 0);
    if (coordinator_open(&c, NULL, 0, NULL, &err) && spmd_start(&c, &start, &err)) {
        if (hooks->started)
            hooks->started(hooks);
        if (start.for_profile)
            spmd_profile(&c, NULL, &err);
        else
            loop_run(&c, NULL, NULL, &err);
    }
    coordinator_release(&c);
}
