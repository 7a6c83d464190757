/* Evaluation outside a run, on the held-out data that a run would use. */
#include "base/words.h"
#include "infer/placement.h"
#include "infer/resident.h"
#include "train/journal.h"

int64_t most_held_out_examples(const Settings *settings)
{
    return min64(settings->eval.steps, INT32_MAX) * settings->optim.batch_size;
}

/* How a run's examples were made, but nothing about how its model was first found. */
static bool inherit_data_settings(Settings *settings, const char *name, Error *err)
{
    Error ignored; /* model/ is enough to evaluate, given data */
    AUTO(Checkpoint) *checkpoint = is_run_or_checkpoint(name) ? checkpoint_find(name, NULL, &ignored) : NULL;
    if (!checkpoint)
        return true;
    bool names_data = settings_given(settings, "data.train") || settings_given(settings, "data.valid");
    AUTO(Json) *wanted = json_new_object();
    for (JsonMember member = json_first(state_settings(checkpoint->state)); member.key; member = json_next(member)) {
        bool is_path = equal(member.key, "data.train") || equal(member.key, "data.valid");
        bool evaluation_off = equal(member.key, "eval.steps") && json_as_integer(member.value, 0) == 0;
        if (!starts_with(member.key, "model.") && !(is_path && names_data) && !evaluation_off)
            json_set(wanted, member.key, json_clone(member.value));
    }
    return settings_inherit(settings, wanted, err);
}

static bool evaluate_stream(const ResidentModel *resident, Stream *stream, const Settings *settings, Reporter *reporter,
                            Evaluation *evaluation, Error *err)
{
    int64_t examples = ceil_div(settings->optim.batch_size, settings->optim.grad_acc);
    AUTO(Evaluator) *evaluator = evaluator_new(resident->backend, resident->stored->model, stream_limits(stream),
                                               examples, placement_room(resident->backend));
    AUTO(DeviceBlock) *arena = resident_arena(resident, program_arena_bytes(evaluator->program), "one example", err);
    return arena && program_place(evaluator->program, arena, resident->weights, NULL, err) &&
           evaluator_run(evaluator, stream, most_held_out_examples(settings), NULL, reporter, evaluation, err);
}

bool evaluate_model(Settings *settings, const char *name, const TrainHooks *hooks, Error *err)
{
    Reporter *reporter = hooks->reporter;
    if (!inherit_data_settings(settings, name, err) || !settings_check_task(settings, err))
        return false;
    if (!settings->data.train && !settings->data.valid)
        return refuse(err, "there is nothing to evaluate %s on; name the data with data.valid=", name);
    if (settings->eval.steps == 0)
        return refuse(err, "eval.steps=0 leaves nothing to evaluate");
    AUTO(Corpus) *corpus = corpus_open(settings, NULL, NULL, reporter, err);
    AUTO(ResidentModel) *resident = corpus ? resident_open(settings, name, reporter, err) : NULL;
    if (!resident)
        return false;
    StreamOptions options = stream_options(settings, resident->stored, SPLIT_VALID);
    AUTO(Stream) *stream = stream_open(corpus, &options, reporter, err);
    Evaluation evaluation;
    if (!stream || !evaluate_stream(resident, stream, settings, reporter, &evaluation, err))
        return false;
    if (evaluation.examples == 0)
        return refuse(err, "the held-out data yields no example; name more with data.valid=");
    json_free(announce_evaluation(hooks, &evaluation, -1, 0));
    return true;
}
