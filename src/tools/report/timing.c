/* trace.json has one event a line: each of a layer's passes, and after it the ops in it. */
#include <math.h>

#include "base/files.h"
#include "base/json.h"
#include "base/words.h"
#include "graph/trace.h"
#include "store/checkpoint/layout.h"
#include "tools/report/html.h"
#include "tools/report/sections.h"

enum { FIRST_RANK_PID = 1, MOST_COLUMNS = 9 };

/* Times are milliseconds in all traced steps. Layers that differ only in their block's number are one. */
typedef struct {
    Json *layers; /* {layer: {op: time}} */
    Json *ops;    /* {op: time} */
    int64_t steps;
    double total;
} Timing;

static void timing_free(Timing *timing)
{
    json_free(timing->layers);
    json_free(timing->ops);
}

static double time_of(const Json *times, const char *op)
{
    return json_as_real(json_get(times, op), 0);
}

static void add_time(Json *times, const char *op, double milliseconds)
{
    json_set(times, op, json_new_real(time_of(times, op) + milliseconds));
}

static Timing read_trace(const char *path)
{
    Timing timing = {json_new_object(), .ops = json_new_object()};
    AUTO_JSON_LINES lines = json_lines_open(path);
    Json *layer = NULL;
    while (json_lines_next(&lines)) {
        const Json *slice = json_lines_parse(&lines);
        if (json_as_integer(json_get(slice, "pid"), FIRST_RANK_PID) != FIRST_RANK_PID)
            break;
        const char *kind = json_as_string(json_get(slice, "cat"), "");
        const char *name = json_as_string(json_get(slice, "name"), "");
        double milliseconds = time_of(slice, "dur") / 1e3;
        if (equal(kind, "step")) {
            timing.steps++;
        } else if (equal(kind, "layer")) {
            AUTO_FREE char *pattern = layer_in_any_block(name);
            layer = json_get(timing.layers, pattern);
            layer = layer ? layer : json_set(timing.layers, pattern, json_new_object());
        } else if (layer && (equal(kind, "op") || equal(kind, "communication"))) {
            add_time(layer, name, milliseconds);
            add_time(timing.ops, name, milliseconds);
            timing.total += milliseconds;
        }
    }
    return timing;
}

static int slower_first(const void *left, const void *right)
{
    double a = json_as_real(((const JsonMember *)left)->value, 0);
    double b = json_as_real(((const JsonMember *)right)->value, 0);
    return (a < b) - (a > b);
}

typedef ARRAY(JsonMember) Columns;

static Columns slowest_ops(const Timing *timing)
{
    Columns columns = {0};
    for (JsonMember op = json_first(timing->ops); op.key; op = json_next(op))
        ARRAY_PUSH(&columns, op);
    if (columns.count > 1)
        qsort(columns.items, columns.count, sizeof *columns.items, slower_first);
    columns.count = min64(columns.count, MOST_COLUMNS);
    return columns;
}

static void append_time(Buffer *page, const Timing *timing, double milliseconds, bool shaded)
{
    double each = milliseconds / (double)timing->steps;
    buffer_printf(page, "<td class=\"number\"");
    if (shaded && milliseconds > 0) /* the square root makes small shares visible */
        buffer_printf(page, " style=\"--heat:%.2f\"", sqrt(milliseconds / timing->total));
    if (milliseconds > 0)
        buffer_printf(page, ">%.*f</td>", timing->total / (double)timing->steps < 100 ? 2 : 1, each);
    else
        buffer_printf(page, "></td>");
}

static void append_row(Buffer *page, const Timing *timing, const Columns *columns, const Json *times)
{
    AUTO(Json) *rest = json_clone(times);
    double all = 0, others = 0;
    for (int64_t i = 0; i < columns->count; i++) {
        append_time(page, timing, time_of(times, columns->items[i].key), times != timing->ops);
        all += time_of(times, columns->items[i].key);
        json_remove(rest, columns->items[i].key);
    }
    for (JsonMember op = json_first(rest); op.key; op = json_next(op))
        others += json_as_real(op.value, 0);
    append_time(page, timing, others, times != timing->ops);
    append_time(page, timing, all + others, false);
    buffer_printf(page, "<td class=\"number\">%.1f%%</td></tr>\n", 100 * (all + others) / timing->total);
}

static void append_table(Buffer *page, const Timing *timing)
{
    AUTO_FREE Columns columns = slowest_ops(timing);
    buffer_printf(page, "<div class=\"card scrolls\"><table class=\"timing\">\n<tr><th>Layer</th>");
    for (int64_t i = 0; i < columns.count; i++)
        html_wrap(page, "<th class=\"number\">", columns.items[i].key, "</th>");
    buffer_printf(page, "<th class=\"number\">others</th><th class=\"number\">All</th>"
                        "<th class=\"number\">Share</th></tr>\n");
    for (JsonMember layer = json_first(timing->layers); layer.key; layer = json_next(layer)) {
        html_wrap(page, "<tr><td class=\"key\">", layer.key, "</td>");
        append_row(page, timing, &columns, layer.value);
    }
    buffer_printf(page, "<tr class=\"total\"><td>All</td>");
    append_row(page, timing, &columns, timing->ops);
    buffer_printf(page, "</table></div>\n");
}

void section_timing(Buffer *page, const Runs *runs, Reporter *reporter)
{
    AUTO_FREE Buffer tables = {0};
    for (int64_t i = 0; i < runs->count; i++) {
        AUTO_FREE char *path = path_join(runs->items[i].folder, RUN_TRACE);
        __attribute__((cleanup(timing_free))) Timing timing = read_trace(path);
        if (timing.steps > 0 && timing.total > 0) {
            buffer_printf(&tables, "<p class=\"note\">");
            html_run_name(&tables, i, runs->items[i].folder);
            buffer_printf(&tables,
                          " Milliseconds a step on rank 0, over %" PRId64 " traced step%s; * adds up the blocks.</p>\n",
                          timing.steps, timing.steps == 1 ? "" : "s");
            append_table(&tables, &timing);
        } else if (path_exists(path)) {
            report_warning(reporter, "%s is left out: it holds no step as pawl traces them", path);
        }
    }
    if (tables.count > 0)
        buffer_printf(page, "<section id=\"timing\"><h2>Where the time goes</h2>\n%s</section>\n", tables.items);
}
