/* The tables are markup, and read without a script. page.js draws the curves, from the JSON at the page's end. */
#include "tools/report/page.h"

#include <fcntl.h>
#include <string.h>

#include "base/checksum.h"
#include "base/disk.h"
#include "base/files.h"
#include "base/shortage.h"
#include "base/words.h"
#include "eval/loss.h"
#include "store/checkpoint/layout.h"
#include "tools/report/html.h"
#include "tools/report/sections.h"

/* The files page.css and page.js, which the build embeds. */
extern const char page_css[], page_js[];

static const char OPENING[] = "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
                              "<meta name=\"generator\" content=\"pawl\">\n";

static bool is_report_page(const char *path)
{
    AUTO_CLOSE int file = open_optional(path, O_RDONLY | O_NONBLOCK, 0);
    char start[sizeof OPENING - 1];
    return read_at(file, path, 0, start, sizeof start, &(Error){0}) && memcmp(start, OPENING, sizeof start) == 0;
}

/* A page ends with the checksum of what precedes it, which tells whether it has been edited since. */
#define SEAL "<!-- %016" PRIx64 " --></html>\n"
enum { SEAL_BYTES = sizeof "<!-- 0123456789abcdef --></html>\n" - 1 };

static bool is_edited(const char *path)
{
    AUTO_FREE Buffer page = {0};
    read_file(path, path_size(path), &page, &(Error){0});
    int64_t length = page.count - SEAL_BYTES;
    AUTO_FREE char *seal = length > 0 ? string_format(SEAL, checksum_of(page.items, length)) : NULL;
    return !seal || memcmp(page.items + length, seal, SEAL_BYTES) != 0;
}

static void append_head(Buffer *page, const Runs *runs)
{
    buffer_printf(page,
                  "%s<meta http-equiv=\"Content-Security-Policy\" "
                  "content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n"
                  "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<title>",
                  OPENING);
    for (int64_t i = 0; i < runs->count; i++)
        html_wrap(page, i > 0 ? ", " : "", runs->items[i].folder, "");
    buffer_printf(page, " · pawl</title>\n<style>\n%s</style>\n<h1>pawl <span>report</span></h1>\n", page_css);
}

static Json *metrics_json(const Metrics *metrics)
{
    Json *curves = json_new_object();
    for (int64_t i = 0; i < metrics->count; i++)
        json_set(curves, metrics->items[i].name, curve_json(&metrics->items[i].curve));
    return curves;
}

/* The number of examples behind each score of the run's last evaluation. */
static Json *bases_json(const RunHistory *run)
{
    Json *bases = json_new_object();
    for (int64_t i = 0; i < run->eval.count; i++) {
        AUTO_FREE char *basis = evaluation_basis(run->newest, run->eval.items[i].name);
        json_set(bases, run->eval.items[i].name, json_new_string(basis));
    }
    return bases;
}

static void append_script(Buffer *page, const Runs *runs)
{
    AUTO(Json) *data = json_new_array();
    for (const RunHistory *run = runs->items; run < runs->items + runs->count; run++) {
        Json *entry = json_push(data, json_new_object());
        json_set(entry, "train", metrics_json(&run->train));
        json_set(entry, "eval", metrics_json(&run->eval));
        json_set(entry, "bases", bases_json(run));
        json_set(entry, "skipped", curve_json(&run->skipped));
        json_set(entry, "model_step", json_new_integer(run->model.step));
        Json *restarts = json_set(entry, "restarts", json_new_array());
        for (int64_t i = 0; i < run->restarts.count; i++)
            json_push(restarts, json_new_integer(run->restarts.items[i]));
    }
    buffer_printf(page, "<script type=\"application/json\" id=\"runs\">");
    html_data(page, data);
    buffer_printf(page, "</script>\n<script type=\"module\">\n%s</script>\n", page_js);
}

static void runs_free(Runs *runs)
{
    for (int64_t i = 0; i < runs->count; i++)
        run_history_free(&runs->items[i]);
    free(runs->items);
}

/* `path` itself, or else the runs in it. */
static bool find_runs(const char *path, Strings *folders, Error *err)
{
    if (!is_folder(path))
        return refuse(err, "there is no folder %s%s", *path ? path : "with an empty name",
                      ends_with(path, ".html") ? "; the page's name goes after out=" : "");
    if (has_history(path)) {
        ARRAY_PUSH(folders, string_copy(path));
        return true;
    }
    AUTO_STRINGS names = {0};
    if (!list_folder(path, &names, err))
        return false;
    int64_t before = folders->count;
    for (int64_t i = 0; i < names.count; i++) {
        AUTO_FREE char *inner = path_join(path, names.items[i]);
        if (has_history(inner))
            ARRAY_PUSH(folders, TAKE(inner));
    }
    return folders->count > before ||
           refuse(err, "%s is not a run, and holds none; name the out= of pawl train or pawl profile", path);
}

char *report_page(const char *const *paths, int count, Reporter *reporter, Error *err)
{
    AUTO_STRINGS folders = {0};
    for (int i = 0; i < count; i++)
        if (!find_runs(paths[i], &folders, err))
            return NULL;
    __attribute__((cleanup(runs_free))) Runs runs = {0};
    for (int64_t i = 0; i < folders.count; i++) {
        ARRAY_PUSH(&runs, (RunHistory){0});
        if (!history_read(folders.items[i], &runs.items[i], reporter, err))
            return NULL;
    }
    Buffer page = {0};
    append_head(&page, &runs);
    section_overview(&page, &runs);
    buffer_printf(&page, "<section id=\"curves\"><noscript>The curves need JavaScript.</noscript></section>\n");
    section_settings(&page, &runs);
    section_samples(&page, &runs);
    section_timing(&page, &runs, reporter);
    append_script(&page, &runs);
    buffer_printf(&page, SEAL, checksum_of(page.items, page.count));
    return page.items;
}

static char *page_path(const char *out)
{
    if (!out)
        return string_copy(REPORT_NAME);
    return is_folder(out) || ends_with(out, "/") ? path_join(out, REPORT_NAME) : string_copy(out);
}

static bool check_destination(const char *path, Error *err)
{
    if (!*path)
        return refuse(err, "out= is empty; it should name the page");
    return check_local_destination(path, err) &&
           (!path_exists(path) || is_report_page(path) || (is_file(path) && path_size(path) == 0) ||
            refuse(err, "%s exists, and is not a page that pawl report wrote; name another with out=", path));
}

char *report_write(const char *const *paths, int count, const char *out, Reporter *reporter, Error *err)
{
    AUTO_FREE char *path = page_path(out), *folder = path_parent(path);
    AUTO_FREE char *page = check_destination(path, err) ? report_page(paths, count, reporter, err) : NULL;
    bool written = page && disk_make_path(disk_system(), folder, err) &&
                   (path_size(path) <= 0 || !is_edited(path) || keep_as_old(disk_system(), path, reporter, err)) &&
                   disk_replace(disk_system(), path, page, (int64_t)strlen(page), err);
    return written ? TAKE(path) : NULL;
}
