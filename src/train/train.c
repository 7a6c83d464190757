/* The order of a run's stages. Whatever can be refused is, before the run folder is touched. */
#include <math.h>

#include "base/machine.h"
#include "base/words.h"
#include "store/model/placement.h"
#include "train/checkpointer.h"
#include "train/run.h"

void run_begin(Run *run, Settings *settings, const TrainHooks *hooks)
{
    *run = (Run){settings, hooks, hooks->reporter, machine_seconds(), .progress.best_loss = INFINITY};
    run->coordinator = coordinator_new(&run->engine, hooks->mesh, hooks->signal);
}

void run_forget(Run *run)
{
    RELEASE(stepper_free, run->engine.stepper);
    RELEASE(stream_close, run->data.held_out);
    RELEASE(stream_close, run->data.train);
    RELEASE(corpus_close, run->data.corpus);
    RELEASE(foreign_run_close, run->resume.foreign);
    RELEASE(stored_model_close, run->stored);
}

void run_release(Run *run)
{
    RELEASE(run_folder_close, run->folder); /* first: a save in the background borrows the model */
    run_forget(run);
    coordinator_release(&run->coordinator);
    RELEASE(checkpoint_free, run->resume.parent);
    RELEASE(checkpoint_free, run->resume.latest);
    progress_free(&run->progress);
}

TrainJob run_job(Run *run)
{
    return (TrainJob){run->settings, run->hooks,  run->reporter, run->started_at,           run->folder,
                      &run->resume,  run->stored, run->data,     .progress = &run->progress};
}

static bool refuse_grid(const Settings *settings, int64_t tensor, int ranks, Error *err)
{
    int64_t needed = settings->mesh.data * tensor;
    if (settings_given(settings, "mesh.data"))
        refuse(err, "mesh.data=%" PRId64 "%s and mesh.tensor=%" PRId64 " need %" PRId64 " rank%s", settings->mesh.data,
               settings_origin(settings, "mesh.data") == ORIGIN_FILE ? ", from the settings file," : "", tensor, needed,
               needed == 1 ? "" : "s");
    else
        refuse(err, "mesh.tensor=%" PRId64 " needs a multiple of %" PRId64 " ranks", tensor, tensor);
    bool imagined = settings->plan.devices > 0;
    const char *count = imagined ? "plan.devices is" : ranks == 1 ? "there is" : "there are";
    error_append(err, ", but %s %d; the meshes that match (data x tensor) are", count, ranks);
    for (int size = 1; size <= ranks; size++)
        if (ranks % size == 0)
            error_append(err, "%s %dx%d", size == 1 ? "" : ",", ranks / size, size);
    if (ranks == 1 && !imagined)
        error_append(err, ", and mpirun -np N pawl ... starts more");
    return false;
}

bool run_settle_grid(Run *run, int ranks, Error *err)
{
    Settings *settings = run->settings;
    /* A stored mesh holds only while it matches. */
    bool keeps_tensor = settings_given(settings, "mesh.tensor") || settings->mesh.data * settings->mesh.tensor == ranks;
    int64_t tensor = keeps_tensor ? settings->mesh.tensor : 1;
    int64_t data = settings_given(settings, "mesh.data") ? settings->mesh.data : ranks / tensor;
    if (data * tensor != ranks)
        return refuse_grid(settings, tensor, ranks, err);
    settings_choose(settings, "mesh.data", json_new_integer(data));
    settings_choose(settings, "mesh.tensor", json_new_integer(tensor));
    run->grid = (Grid){.size = {(int)data, (int)tensor}};
    return true;
}

bool run_open_devices(Run *run, Error *err)
{
    int64_t threads = run->settings->threads;
    AUTO(Backend) *backend = placement_choose(run->settings, run->coordinator.mesh, run->reporter, err);
    return backend && placement_settle_precision(run->settings, backend, run->reporter, err) &&
           coordinator_open(&run->coordinator, TAKE(backend), threads, run->reporter, err);
}

bool run_plan_step(Run *run, ExampleLimits limits, Error *err)
{
    TrainJob job = run_job(run);
    if (!plan_step(&run->coordinator, &job, limits, err))
        return false;
    settings_choose(run->settings, "optim.grad_acc", json_new_integer(run->engine.stepper->shape.micro_batches));
    return true;
}

static bool open_text_model(Run *run, Error *err)
{
    bool opened = load_model(run, err);
    if (run->stored && !run->stored->model->family->forward)
        return refuse(err, "%s reads tables, so it trains only as a whole run, through pawl_train()",
                      run->settings->model.name);
    return opened;
}

bool resolve_step_api(Run *run, Error *err)
{
    Settings *settings = run->settings;
    run->driven = true;
    settings_choose_task(settings, "ft");
    settings_choose(settings, "optim.epochs", json_new_integer(-1));
    return (settings->out ? recipe_settle(run, err) : settings_check_task(settings, err)) &&
           run_settle_grid(run, 1, err) && run_open_devices(run, err) && open_text_model(run, err) &&
           adapt_model(run, err) && length_settle(run, err) &&
           optimizer_check(settings, &run->stored->model->params, err);
}

static bool confirm_finished(Run *run, Error *err)
{
    /* Data that was not named again need not be here any more. */
    bool names_data = settings_given(run->settings, "data.train") || settings_given(run->settings, "data.valid") ||
                      settings_given(run->settings, "data.data_dir");
    if (run->settings->lora.rank == 0 && settings_origin(run->settings, "lora.merge") == ORIGIN_TYPED)
        return refuse(err, "lora.merge has no effect, since %s trained no adapters", run->settings->out);
    TrainJob job = run_job(run);
    if ((names_data && !load_corpus(run, err)) || !job_finish_folder(&job, err))
        return false;
    report_hint(run->reporter, REPORT_NOTE, hint_word("model.name=%s", run->settings->out),
                "%s is already complete, at step %" PRId64 ". To train on, raise optim.total_steps; to start a new run "
                "from its weights, use another out= with ",
                run->settings->out, run->progress.step);
    return true;
}

bool train(Settings *settings, const TrainHooks *hooks, TrainOutcome *outcome, Error *err)
{
    AUTO_RUN run;
    run_begin(&run, settings, hooks);
    if (!recipe_settle(&run, err))
        return false;
    *outcome = (TrainOutcome){.complete = length_is_reached(&run), .step = run.progress.step};
    if (outcome->complete)
        return confirm_finished(&run, err);

    if (!run_settle_grid(&run, run.coordinator.mesh->ranks, err) || !run_open_devices(&run, err) ||
        !load_corpus(&run, err) || !load_model(&run, err) || !adapt_model(&run, err) || !load_streams(&run, err) ||
        !length_settle(&run, err))
        return false;
    int64_t stop = settings->stop.step;
    if (stop > 0 && stop <= run.progress.step && stop < settings->optim.total_steps) {
        report_note(run.reporter,
                    "stop.step=%" PRId64 " is already reached: the run is at step %" PRId64 " of %" PRId64
                    ". Raise or remove it to go on",
                    stop, run.progress.step, settings->optim.total_steps);
        outcome->step = run.progress.step;
        return true;
    }
    AUTO_JOB job = run_job(&run);
    double seconds_per_step;
    if (!run_plan_step(&run, stream_limits(run.data.train), err) ||
        !allocate_run(&run.coordinator, &job, length_timing_wanted(&run), &seconds_per_step, err) ||
        !length_adopt_timing(&run, seconds_per_step, err)) {
        /* A stop ends the timing of steps too, and leaves nothing to save. */
        outcome->signal = run.awaits_timing && hooks->signal ? *hooks->signal : 0;
        return outcome->signal != 0;
    }
    if (!job_start_folder(&job, stepper_checkpoint_bytes(run.engine.stepper), err))
        return false;
    if (hooks->started)
        hooks->started(hooks);
    report_start_up_summary(&run, &job.batch);
    return loop_run(&run.coordinator, &job, outcome, err);
}
