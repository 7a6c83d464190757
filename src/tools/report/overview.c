/* The runs side by side: how far each has come, and what sets it apart. */
#include <math.h>

#include "base/words.h"
#include "eval/loss.h"
#include "tools/report/html.h"
#include "tools/report/sections.h"

static void append_cell(Buffer *page, bool is_known, const char *text)
{
    html_wrap(page, "<td class=\"number\">", is_known ? text : "–", "</td>");
}

static void append_progress(Buffer *page, const RunHistory *run)
{
    int64_t total = json_as_integer(json_get(run->settings, "optim.total_steps"), 0);
    buffer_printf(page, "<td class=\"number\">%" PRId64, run->last_step);
    if (run->finished)
        buffer_printf(page, " <small>complete</small>");
    else if (total > 0)
        buffer_printf(page, " <small>of %" PRId64 "</small>", total);
    buffer_printf(page, "</td>");
}

static void append_losses(Buffer *page, const RunHistory *run)
{
    double recent = history_recent_loss(run);
    AUTO_FREE char *text = string_format("%#.4g", recent);
    append_cell(page, isfinite(recent), text);
    if (!run->best) {
        append_cell(page, false, "");
        append_cell(page, false, "");
        return;
    }
    AUTO_FREE char *basis = evaluation_basis(run->best, "loss");
    buffer_printf(page, "<td class=\"number\">%#.4g <small>at %" PRId64 "</small></td>",
                  json_as_real(json_get(run->best, "loss"), NAN), json_as_integer(json_get(run->best, "step"), 0));
    html_wrap(page, "<td class=\"text\">", basis, "</td>");
}

static void append_model(Buffer *page, const FinishedModel *model)
{
    if (model->step == 0) {
        append_cell(page, false, "");
        return;
    }
    AUTO_FREE char *score = score_exists(&model->score) ? score_describe(&model->score) : string_copy("");
    buffer_printf(page, "<td class=\"text\">step %" PRId64, model->step);
    html_wrap(page, " <small>", score, "</small></td>");
}

static void append_run(Buffer *page, const RunHistory *run)
{
    buffer_printf(page, "<td class=\"text\">");
    html_value(page, json_get(run->settings, "model.name"));
    html_wrap(page, " <small>", json_as_string(json_get(run->settings, "task"), ""), "</small></td>");
    append_progress(page, run);
    append_losses(page, run);
    append_cell(page, run->tokens > 0, human_count(run->tokens).text);
    append_cell(page, run->steps > 0, human_duration(run->seconds).text);
    append_cell(page, run->tokens > 0, human_count(run->tokens > 0 ? run->tokens / run->seconds_of_tokens : 0).text);
    buffer_printf(page, "<td class=\"number\">%" PRId64 "</td>", run->restarts.count);
    append_model(page, &run->model);
}

void section_overview(Buffer *page, const Runs *runs)
{
    buffer_printf(
        page,
        "<section id=\"overview\"><div class=\"card scrolls\"><table>\n<tr><th>Run</th><th>Model</th>"
        "<th class=\"number\">Step</th>"
        "<th class=\"number\" title=\"The mean of the last tenth of the steps, or of the last %d\">Training loss</th>"
        "<th class=\"number\">Best validation loss</th><th>Measured on</th><th class=\"number\">Tokens</th>"
        "<th class=\"number\" title=\"Without saves and evaluations\">Time in steps</th>"
        "<th class=\"number\">Tokens/s</th><th class=\"number\">Restarts</th><th>Final model</th></tr>\n",
        RECENT_STEPS);
    for (int64_t i = 0; i < runs->count; i++) {
        buffer_printf(page, "<tr><td>");
        html_run_name(page, i, runs->items[i].folder);
        buffer_printf(page, "</td>");
        append_run(page, &runs->items[i]);
        buffer_printf(page, "</tr>\n");
    }
    buffer_printf(page, "</table></div></section>\n");
}

/* A profile has none. */
static bool has_settings(const RunHistory *run)
{
    return json_length(run->settings) > 0;
}

/* Each key that any run sets goes into one of the two, with the first value that it was seen with. */
static void sort_keys(const Runs *runs, Json *shared, Json *differing)
{
    for (int64_t i = 0; i < runs->count; i++) {
        for (JsonMember setting = json_first(runs->items[i].settings); setting.key; setting = json_next(setting)) {
            bool same = true;
            for (const RunHistory *other = runs->items; other < runs->items + runs->count; other++)
                same &= !has_settings(other) || json_same(setting.value, json_get(other->settings, setting.key));
            json_set(same ? shared : differing, setting.key, json_clone(setting.value));
        }
    }
}

static void append_differences(Buffer *page, const Runs *runs, const Json *keys)
{
    buffer_printf(page, "<div class=\"card scrolls\"><table id=\"differences\">\n<tr><th>Setting</th>");
    for (int64_t i = 0; i < runs->count; i++) {
        if (!has_settings(&runs->items[i]))
            continue;
        buffer_printf(page, "<th>");
        html_run_name(page, i, runs->items[i].folder);
        buffer_printf(page, "</th>");
    }
    for (JsonMember setting = json_first(keys); setting.key; setting = json_next(setting)) {
        html_wrap(page, "</tr>\n<tr><td class=\"key\">", setting.key, "</td>");
        for (int64_t i = 0; i < runs->count; i++) {
            if (!has_settings(&runs->items[i]))
                continue;
            buffer_printf(page, "<td class=\"text code\">");
            html_value(page, json_get(runs->items[i].settings, setting.key));
            buffer_printf(page, "</td>");
        }
    }
    buffer_printf(page, "</tr>\n</table></div>\n");
}

void section_settings(Buffer *page, const Runs *runs)
{
    AUTO(Json) *shared = json_new_object();
    AUTO(Json) *differing = json_new_object();
    sort_keys(runs, shared, differing);
    if (json_length(shared) + json_length(differing) == 0)
        return;
    buffer_printf(page, "<section><h2>Settings%s</h2>\n", json_length(differing) > 0 ? " that differ" : "");
    if (json_length(differing) > 0)
        append_differences(page, runs, differing);
    buffer_printf(page, "<details class=\"card\"><summary>%" PRId64 " settings%s</summary><dl>\n", json_length(shared),
                  runs->count > 1 ? " in common" : "");
    for (JsonMember setting = json_first(shared); setting.key; setting = json_next(setting)) {
        html_wrap(page, "<div><dt class=\"key\">", setting.key, "</dt><dd class=\"text code\">");
        html_value(page, setting.value);
        buffer_printf(page, "</dd></div>\n");
    }
    buffer_printf(page, "</dl></details></section>\n");
}
