#include "train/progress.h"

#include <math.h>

#include "base/random.h"
#include "pawl.h"
#include "train/optim/schedule.h"

char *describe_arithmetic(const Backend *backend)
{
    return string_format("pawl %s on %s (%s)", pawl_version(), backend->device, backend->instruction_set);
}

Json *progress_to_state(const RunProgress *progress, const Settings *settings, const Corpus *corpus,
                        const Backend *backend)
{
    AUTO_FREE char *arithmetic = describe_arithmetic(backend);
    Json *state = json_new_object();
    json_set(state, "settings", settings_stored(settings));
    json_set(state, "arithmetic", json_new_string(arithmetic));
    json_set(state, "updates", json_new_integer(progress->updates));
    json_set(state, "skipped_in_a_row", json_new_integer(progress->skipped_in_a_row));
    json_set(state, "grad_acc_asked", json_new_integer(progress->grad_acc_asked));
    json_set(state, "fitted_source", json_new_bool(progress->fitted.source));
    json_set(state, "fitted_target", json_new_bool(progress->fitted.target));
    json_set(state, "evaluation_due", json_new_bool(progress->evaluation_due));
    json_set(state, "best_loss", json_new_real(progress->best_loss));
    json_set(state, "selection", selection_to_json(&progress->selection));
    json_set(state, "data_start_step", json_new_integer(progress->data_start_step));
    json_set(state, "data_identity", corpus ? corpus_identity(corpus) : NULL);
    json_set(state, "data_cursor", json_clone(progress->cursor));
    json_set(state, "scores", json_clone(progress->scores));
    json_set(state, "provenance", json_clone(progress->provenance));
    return state;
}

RunProgress progress_from_state(const Json *state, int64_t step)
{
    return (RunProgress){
        .step = step,
        .updates = json_as_integer(json_get(state, "updates"), 0),
        .skipped_in_a_row = json_as_integer(json_get(state, "skipped_in_a_row"), 0),
        .data_start_step = json_as_integer(json_get(state, "data_start_step"), 0),
        .grad_acc_asked = json_as_integer(json_get(state, "grad_acc_asked"), 0),
        .evaluation_due = json_as_bool(json_get(state, "evaluation_due"), false),
        .best_loss = json_as_real(json_get(state, "best_loss"), INFINITY),
        .fitted = state_fitted_lengths(state),
        .selection = selection_from_json(json_get(state, "selection")),
        .cursor = json_clone(json_get(state, "data_cursor")),
        .scores = json_clone(json_get(state, "scores")),
        .provenance = json_clone(json_get(state, "provenance")),
    };
}

void progress_free(RunProgress *progress)
{
    json_free(progress->selection.baseline);
    json_free(progress->cursor);
    json_free(progress->scores);
    json_free(progress->provenance);
}

bool progress_is_complete(const RunProgress *progress, const Settings *settings)
{
    return !progress->evaluation_due && (progress->step == settings->optim.total_steps ||
                                         selection_is_out_of_patience(&progress->selection, settings->stop.patience));
}

StepSpec progress_next_step(const RunProgress *progress, const Settings *settings)
{
    return (StepSpec){
        .dropout_key = random_fold(random_fold_name(settings->seed, "dropout"), progress->step),
        .lr = scheduled_lr(settings, progress->step),
        .update = progress->updates + 1,
    };
}

void progress_count_step(RunProgress *progress, const StepResult *result, Reporter *reporter)
{
    progress->step++;
    RELEASE(json_free, progress->scores);
    progress->updates += !result->skipped;
    progress->skipped_in_a_row = result->skipped ? progress->skipped_in_a_row + 1 : 0;
    if (result->skipped)
        report_warning(reporter, "step %" PRId64 " has a non-finite %s, so its update is skipped", progress->step,
                       isfinite(result->loss) ? "gradient" : "loss");
}

const Json *state_settings(const Json *state)
{
    return json_get(state, "settings");
}

const Json *state_data_identity(const Json *state)
{
    return json_get(state, "data_identity");
}

bool state_is_step_api(const Json *state)
{
    return !state_data_identity(state);
}

FittedLengths state_fitted_lengths(const Json *state)
{
    return (FittedLengths){json_as_bool(json_get(state, "fitted_source"), false),
                           json_as_bool(json_get(state, "fitted_target"), false)};
}

const char *state_arithmetic(const Json *state)
{
    return json_as_string(json_get(state, "arithmetic"), "");
}
