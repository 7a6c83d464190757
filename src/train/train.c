/* The order of a run's stages. Whatever can be refused is, before the run folder is touched. */
#include <math.h>

#include "base/machine.h"
#include "base/words.h"
#include "base/yaml.h"
#include "train/data_paths.h"
#include "train/run.h"

void run_begin(Run *run, Settings *settings, const TrainHooks *hooks)
{
    *run = (Run){settings, hooks, hooks->reporter, machine_seconds(), .progress.best_loss = INFINITY};
    run->own_mesh = hooks->mesh ? NULL : mesh_alone();
    run->crew = crew_new(hooks->mesh ? hooks->mesh : run->own_mesh, hooks->signal);
}

void run_forget(Run *run)
{
    RELEASE(stepper_free, run->crew.stepper);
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
    crew_release(&run->crew);
    RELEASE(mesh_close, run->own_mesh);
    RELEASE(checkpoint_free, run->resume.parent);
    RELEASE(checkpoint_free, run->resume.latest);
    progress_free(&run->progress);
    batch_free(&run->first_batch);
}

static bool confirm_finished(Run *run, Error *err)
{
    /* Data that was not named again need not be here any more. */
    bool names_data = settings_given(run->settings, "data.train") || settings_given(run->settings, "data.valid") ||
                      settings_given(run->settings, "data.data_dir");
    if (run->settings->lora.rank == 0 && settings_origin(run->settings, "lora.merge") == ORIGIN_TYPED)
        return refuse(err, "lora.merge has no effect, since %s trained no adapters", run->settings->out);
    if ((names_data && !load_corpus(run, err)) ||
        !run_folder_finish(run->folder, run_retention(run), run_final_form(run), err))
        return false;
    report_hint(run->reporter, REPORT_NOTE, hint_word("model.name=%s", run->settings->out),
                "%s is already complete, at step %" PRId64 ". To train on, raise optim.total_steps; to start a new run "
                "from its weights, use another out= with ",
                run->settings->out, run->progress.step);
    return true;
}

static void note_provenance(Run *run)
{
    Json **provenance = &run->progress.provenance;
    if (json_kind(*provenance) != JSON_OBJECT) {
        json_free(*provenance);
        *provenance = json_new_object();
    }
    if (!resume_checkpoint(&run->resume))
        provenance_note_start(*provenance, run->settings);
    if (run->resume.parent && recipe_departs_from_parent(run))
        provenance_note_new_recipe(*provenance, run->resume.parent->step);
    provenance_note_model(*provenance, run->stored->model);
}

bool run_start_folder(Run *run, int64_t checkpoint_bytes, Error *err)
{
    note_provenance(run);
    AUTO(Json) *tree = settings_tree(run->settings);
    AUTO_FREE char *config = yaml_format(tree);
    const Params *params = &run->stored->model->params;
    int64_t trained = device_trained_bytes(params);
    AUTO(Json) *data_folders = data_paths_folders(run->settings);
    RunStart start = {
        .step = run->resume.latest ? run->resume.latest->step : 0,
        .config_yaml = config,
        .retention = run_retention(run),
        .checkpoint_bytes = checkpoint_bytes,
        .model_bytes = run_final_form(run).merged ? params_elements(params) * dtype_size(TYPE_F32) : trained,
        .data_folders = data_folders,
    };
    return run_folder_start(run->folder, &start, err);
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

    if (!equip_settle_grid(&run, run.crew.mesh->ranks, err) || !crew_open(&run.crew, settings, run.reporter, err) ||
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
    if (!equip_run(&run, err)) {
        /* A stop ends the timing of steps too, and leaves nothing to save. */
        outcome->signal = run.awaits_timing && hooks->signal ? *hooks->signal : 0;
        return outcome->signal != 0;
    }
    if (!run_start_folder(&run, stepper_checkpoint_bytes(run.crew.stepper), err))
        return false;
    if (hooks->started)
        hooks->started(hooks);
    report_start_up_summary(&run);
    return loop_run(&run, outcome, err);
}
