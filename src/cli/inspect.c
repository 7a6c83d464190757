/* pawl inspect */
#include "cli/cli.h"
#include "tools/tools.h"

static int run_inspect(const Invocation *call, Error *err)
{
    const char *path;
    AUTO(Settings) *settings = cli_parse(&inspect_subcommand, call, &path, 1, 1, err);
    AUTO(Json) *json = json_new_object();
    AUTO_FREE Buffer text = {0};
    bool sound = settings && inspect_path(settings, path, call->reporter, json, &text, err);
    if (text.count > 0)
        cli_result(call, json, text.items);
    return sound ? 0 : err->kind;
}

const Subcommand inspect_subcommand = {
    .name = "inspect",
    .usage = "inspect PATH [key=value...]",
    .summary = "describe a run, checkpoint, model or data set, and check it for damage",
    .examples = "pawl inspect runs/books\n"
                "pawl inspect runs/books/checkpoints/step-2000 --json\n"
                "pawl inspect corpus.jsonl.gz",
    .keys = COMMAND_INSPECT,
    .run = run_inspect,
};
