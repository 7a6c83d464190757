/* pawl report */
#include "cli/cli.h"
#include "tools/report/page.h"

static int run_report(const Invocation *call, Error *err)
{
    AUTO_FREE const char **runs = NEW_ARRAY(const char *, call->count + 1);
    AUTO(Settings) *settings = cli_parse(&report_subcommand, call, runs, 1, call->count + 1, err);
    if (!settings)
        return err->kind;
    int count = 0;
    while (runs[count])
        count++;
    AUTO_FREE char *path = report_write(runs, count, settings->out, call->reporter, err);
    if (!path)
        return err->kind;
    AUTO(Json) *result = json_new_object();
    json_set(result, "page", json_new_string(path));
    cli_result(call, result, path);
    return 0;
}

const Subcommand report_subcommand = {
    .name = "report",
    .usage = "report RUN... [out=" REPORT_NAME "]",
    .summary = "write one HTML page that compares runs' curves, settings, predictions and timing",
    .examples = "pawl report runs/tiny\n"
                "pawl report runs/tiny runs/tuned out=compared.html",
    .keys = COMMAND_REPORT,
    .run = run_report,
};
