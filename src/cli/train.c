/* pawl train */
#include "cli/logging_hooks.h"
#include "cli/mpirun.h"
#include "cli/shortage.h"
#include "cli/signals.h"
#include "dist/launch.h"
#include "tools/tools.h"
#include "train/spmd.h"

static void note_start(const TrainHooks *self)
{
    (void)self;
    signals_wait_for_save();
    shortage_wait_for_save();
}

/* Which step the model is, how good it is, and how good it was before training. */
static void describe_model(const TrainOutcome *outcome, Buffer *text)
{
    const Score *score = &outcome->model.score;
    AUTO_FREE char *words = score_describe(score);
    buffer_printf(text, " is step %" PRId64 ", with %s%s", outcome->model.step, words,
                  score_beats_baseline(score) ? "" : ". Training did not help");
}

void cli_follow_rank0(Mesh *mesh)
{
    spmd_main(&(TrainHooks){.mesh = mesh, .signal = signals_catch(false), .started = note_start});
}

static void print_outcome(const Invocation *call, const Settings *settings, const TrainOutcome *outcome)
{
    AUTO(Json) *result = train_outcome_json(settings, outcome);
    AUTO_FREE Buffer text = {0};
    buffer_printf(&text, "%s at step %" PRId64 ": %s", json_as_string(json_get(result, "status"), ""), outcome->step,
                  json_as_string(json_get(result, "model"), settings->out));
    if (outcome->complete && score_exists(&outcome->model.score))
        describe_model(outcome, &text);
    if (outcome->signal)
        json_set(result, "signal", json_new_integer(outcome->signal));
    cli_result(call, result, text.items);
}

static int run_train(const Invocation *call, Error *err)
{
    const volatile sig_atomic_t *signal = signals_catch(true);
    Reporter *reporter = getenv(OWN_MPIRUN_VARIABLE) ? NULL : call->reporter; /* the outer pawl has said all this */
    AUTO(Settings) *settings = settings_parse(COMMAND_TRAIN, call->words, call->count, reporter, err);
    if (!settings)
        return err->kind;
    LoggingHooks logging = logging_hooks(call);
    if (settings->eval_only || settings->predict_only)
        return evaluate_instead(settings, &logging.hooks, err) ? 0 : err->kind;

    int ranks = mpirun_ranks_wanted(settings, call->mesh);
    if (ranks > 0)
        return mpirun_train(call, ranks, err);

    logging.hooks.signal = signal;
    logging.hooks.started = note_start;
    TrainOutcome outcome;
    if (!train(settings, &logging.hooks, &outcome, err))
        return err->kind;
    print_outcome(call, settings, &outcome);
    return outcome.signal ? SIGNAL_STATUS + outcome.signal : 0;
}

const Subcommand train_subcommand = {
    .name = "train",
    .usage = "train [FILE] key=value...",
    .summary = "pre-train or fine-tune a model; the same command resumes the run in out=",
    .examples =
        "pawl train task=ft model.name=google/flan-t5-small data.train=pairs.csv out=runs/answers\n"
        "pawl train model.name=distilbert/distilgpt2 data.train=corpus.txt lora.rank=8 data.input_length=128 "
        "out=runs/lora\n"
        "pawl train model.name=t5-tiny data.train=corpus.txt data.input_length=128 "
        "optim.batch_size=32 optim.total_steps=2000 optim.warmup_steps=200 out=runs/tiny\n"
        "pawl train model.name=google/flan-t5-small model.random_init=false data.train=my-texts/ out=runs/mine\n"
        "pawl train task=ft model.name=runs/tiny data.train=pairs.jsonl out=runs/tuned\n"
        "pawl train out=runs/tiny optim.total_steps=4000",
    .keys = COMMAND_TRAIN,
    .run = run_train,
};
