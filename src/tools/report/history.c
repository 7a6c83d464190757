#include "tools/report/history.h"

#include <errno.h>
#include <math.h>

#include "base/files.h"
#include "base/json.h"
#include "base/words.h"
#include "base/yaml.h"
#include "eval/loss.h"
#include "store/checkpoint/layout.h"
#include "tools/report/step_line.h"

static void metrics_free(Metrics *metrics)
{
    for (int64_t i = 0; i < metrics->count; i++) {
        free(metrics->items[i].name);
        free(metrics->items[i].curve.bins.items);
    }
    free(metrics->items);
}

void run_history_free(RunHistory *history)
{
    json_free(history->settings);
    json_free(history->best);
    json_free(history->newest);
    metrics_free(&history->train);
    metrics_free(&history->eval);
    free(history->skipped.bins.items);
    free(history->restarts.items);
}

static void add_point(Metrics *metrics, const char *name, Point point)
{
    if (!isfinite(point.value))
        return;
    int64_t i = 0;
    while (i < metrics->count && !equal(metrics->items[i].name, name))
        i++;
    if (i == metrics->count)
        ARRAY_PUSH(metrics, (Metric){.name = string_copy(name)});
    curve_add(&metrics->items[i].curve, point);
}

static bool add_step(RunHistory *history, const StepLine *line)
{
    int64_t step = line->step;
    if (step <= history->last_step)
        return false;
    for (const StepField *field = line->fields; field < line->fields + line->count; field++) {
        if (equal(field->name, "skipped"))
            curve_add(&history->skipped, (Point){step, 1});
        else if (!equal(field->name, "batch_tokens"))
            add_point(&history->train, field->name, (Point){step, field->value});
    }
    double seconds = step_line_value(line, "seconds_per_step", 0), tokens = step_line_value(line, "batch_tokens", 0);
    if (tokens > 0 && seconds > 0) {
        add_point(&history->train, "tokens_per_second", (Point){step, tokens / seconds});
        history->tokens += tokens;
        history->seconds_of_tokens += seconds;
    }
    history->recent_losses[history->steps++ % RECENT_STEPS] = step_line_value(line, "loss", NAN);
    history->seconds += fmax(seconds, 0);
    history->last_step = step;
    return true;
}

static bool add_evaluation(RunHistory *history, const Json *record)
{
    int64_t step = json_as_integer(json_get(record, "step"), -1);
    if (!equal(json_as_string(json_get(record, "split"), ""), "eval") || step <= history->last_evaluation)
        return false;
    for (JsonMember metric = json_first(record); metric.key; metric = json_next(metric))
        if (evaluation_is_score(metric))
            add_point(&history->eval, metric.key, (Point){step, json_as_real(metric.value, NAN)});
    history->last_evaluation = step;
    json_free(history->newest);
    history->newest = json_clone(record);
    if (json_as_real(json_get(record, "loss"), INFINITY) < json_as_real(json_get(history->best, "loss"), INFINITY)) {
        json_free(history->best);
        history->best = json_clone(record);
    }
    return true;
}

static bool add_line(RunHistory *history, JsonLines *lines)
{
    StepLine line;
    return step_line_read(lines->text, &line) ? add_step(history, &line)
                                              : add_evaluation(history, json_lines_parse(lines));
}

static bool read_log(RunHistory *history, Reporter *reporter, Error *err)
{
    AUTO_FREE char *path = path_join(history->folder, RUN_LOG);
    AUTO_JSON_LINES lines = json_lines_open(path);
    if (!lines.file && errno != ENOENT)
        return refuse_errno(err, "cannot read %s", path);
    int64_t strays = 0, first_stray = 0;
    while (json_lines_next(&lines))
        if (!add_line(history, &lines) && strays++ == 0)
            first_stray = lines.number;
    if (strays > 0)
        report_warning(reporter,
                       "%s, line %" PRId64 ": this is not the record of a next step; %" PRId64 " such %s left out",
                       path, first_stray, strays, strays == 1 ? "line is" : "lines are");
    return true;
}

static void flatten(Json *flat, const char *prefix, const Json *tree)
{
    for (JsonMember member = json_first(tree); member.key; member = json_next(member)) {
        AUTO_FREE char *key = string_format("%s%s%s", prefix, *prefix ? "." : "", member.key);
        if (json_kind(member.value) == JSON_OBJECT)
            flatten(flat, key, member.value);
        else if (member.value)
            json_set(flat, key, json_clone(member.value));
    }
}

static void read_settings(RunHistory *history, Reporter *reporter)
{
    Error problem;
    AUTO_FREE char *path = path_join(history->folder, RUN_CONFIG);
    AUTO(Json) *tree = yaml_read_mapping(path, &problem);
    if (!tree)
        report_warning(reporter, "the settings of %s are left out: %s", history->folder, problem.message);
    flatten(history->settings, "", tree);
}

/* A folder with only metrics.jsonl counts too. */
static bool is_trained_in(const char *folder)
{
    return is_run_folder(folder) || folder_has(folder, RUN_LOG);
}

bool has_history(const char *folder)
{
    return is_trained_in(folder) || folder_has(folder, RUN_TRACE);
}

bool history_read(const char *folder, RunHistory *history, Reporter *reporter, Error *err)
{
    *history = (RunHistory){folder, .settings = json_new_object(), .last_evaluation = -1};
    if (!is_trained_in(folder))
        return true;
    read_settings(history, reporter);
    history->finished = folder_has(folder, RUN_MODEL);
    history->model = finished_model_of(folder);
    history->restarts = events_restarts(folder);
    if (!read_log(history, reporter, err))
        return false;
    Steps *restarts = &history->restarts;
    while (restarts->count > 0 && restarts->items[restarts->count - 1] >= history->last_step)
        restarts->count--; /* no step followed it */
    return true;
}

double history_recent_loss(const RunHistory *history)
{
    double sum = 0, count = 0;
    for (int64_t back = 1; back <= min64(ceil_div(history->steps, 10), RECENT_STEPS); back++) {
        double loss = history->recent_losses[(history->steps - back) % RECENT_STEPS];
        if (isfinite(loss)) {
            sum += loss;
            count++;
        }
    }
    return count > 0 ? sum / count : NAN;
}
