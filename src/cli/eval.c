/* pawl eval */
#include "cli/logging_hooks.h"
#include "tools/tools.h"

static int run_eval(const Invocation *call, Error *err)
{
    const char *model;
    AUTO(Settings) *settings = cli_parse(&eval_subcommand, call, &model, 1, 1, err);
    LoggingHooks logging = logging_hooks(call);
    return settings && evaluate_model(settings, model, &logging.hooks, err) ? 0 : err->kind;
}

const Subcommand eval_subcommand = {
    .name = "eval",
    .usage = "eval MODEL [key=value...]",
    .summary = "compute validation loss, perplexity and task metrics; a run supplies its own data",
    .examples = "pawl eval runs/tiny\n"
                "pawl eval distilbert/distilgpt2 data.valid=held-out.txt\n"
                "pawl eval google-t5/t5-small data.template=qnli data.valid=dev.tsv out=scored\n"
                "pawl eval my-model/ task=ft data.valid=pairs.jsonl eval.metrics=rougeL generate.num_beams=4\n"
                "pawl eval tapas_sqa_base/ data.valid=test.tsv out=scored",
    .keys = COMMAND_EVAL,
    .run = run_eval,
};
