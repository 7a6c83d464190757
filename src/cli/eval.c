/* pawl eval */
#include "base/files.h"
#include "cli/logging_hooks.h"
#include "config/table.h"
#include "tools/tools.h"

static bool name_data(Settings *settings, const char *path, Error *err)
{
    if (settings_given(settings, "data.valid"))
        return refuse(err, "%s and data.valid both name the data; give one of them", path);
    AUTO(Json) *named = NULL;
    return setting_read(path_exists(path) ? SETTING_TEXT : SETTING_LIST, path, &named, err) &&
           setting_assign(settings, setting_find("data.valid"), named, ORIGIN_TYPED, err);
}

static int run_eval(const Invocation *call, Error *err)
{
    const char *operands[2];
    AUTO(Settings) *settings = cli_parse(&eval_subcommand, call, operands, 1, 2, err);
    if (!settings || (operands[1] && !name_data(settings, operands[1], err)))
        return err->kind;
    LoggingHooks logging = logging_hooks(call);
    return evaluate_model(settings, operands[0], &logging.hooks, err) ? 0 : err->kind;
}

const Subcommand eval_subcommand = {
    .name = "eval",
    .usage = "eval MODEL [DATA] [key=value...]",
    .summary = "compute validation loss, perplexity and task metrics; a run supplies its own data",
    .examples = "pawl eval runs/tiny\n"
                "pawl eval distilbert/distilgpt2 held-out.txt\n"
                "pawl eval google-t5/t5-small data.template=qnli data.valid=dev.tsv out=scored\n"
                "pawl eval my-model/ task=ft data.valid=pairs.jsonl eval.metrics=rougeL generate.num_beams=4\n"
                "pawl eval tapas_sqa_base/ data.valid=test.tsv out=scored",
    .keys = COMMAND_EVAL,
    .run = run_eval,
};
