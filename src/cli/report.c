/* pawl report */
#include "base/disk.h"
#include "base/files.h"
#include "base/words.h"
#include "cli/cli.h"
#include "tools/report/page.h"

#define USUAL_NAME "report.html"

static char *page_path(const char *out)
{
    if (!out)
        return string_copy(USUAL_NAME);
    return is_folder(out) || ends_with(out, "/") ? path_join(out, USUAL_NAME) : string_copy(out);
}

static bool check_destination(const char *path, Error *err)
{
    if (!*path)
        return refuse(err, "out= is empty; it should name the page");
    return check_local_destination(path, err) &&
           (!path_exists(path) || is_report_page(path) || (is_file(path) && path_size(path) == 0) ||
            refuse(err, "%s exists, and is not a page that pawl report wrote; name another with out=", path));
}

static int run_report(const Invocation *call, Error *err)
{
    AUTO_FREE const char **runs = NEW_ARRAY(const char *, call->count + 1);
    AUTO(Settings) *settings = cli_parse(&report_subcommand, call, runs, 1, call->count + 1, err);
    if (!settings)
        return err->kind;
    int count = 0;
    while (runs[count])
        count++;
    AUTO_FREE char *path = page_path(settings->out), *folder = path_parent(path);
    AUTO_FREE char *page = check_destination(path, err) ? report_page(runs, count, call->reporter, err) : NULL;
    if (!page || !disk_make_path(disk_system(), folder, err) ||
        !disk_replace(disk_system(), path, page, (int64_t)strlen(page), err))
        return err->kind;
    AUTO(Json) *result = json_new_object();
    json_set(result, "page", json_new_string(path));
    cli_result(call, result, path);
    return 0;
}

const Subcommand report_subcommand = {
    .name = "report",
    .usage = "report RUN... [out=" USUAL_NAME "]",
    .summary = "write one HTML page that compares runs' curves, settings, predictions and timing",
    .examples = "pawl report runs/tiny\n"
                "pawl report runs/tiny runs/tuned out=compared.html",
    .keys = COMMAND_REPORT,
    .run = run_report,
};
