#include "base/json.h"
#include "base/words.h"
#include "store/run/predictions.h"
#include "tools/report/html.h"
#include "tools/report/sections.h"

enum { SAMPLES = 6 };

/* Text and tables have their own names for the parts of a prediction. */
static Json *first_of(const Json *record, const char *const *keys)
{
    while (keys[1] && !json_has(record, *keys))
        keys++;
    return json_clone(json_get(record, *keys));
}

/* `examples` maps each to {"source", "references", "answers": [{"run", "step", "text"}...]}. */
static void add_sample(Json *examples, const Json *record, int64_t run, int64_t step)
{
    if (json_kind(record) != JSON_OBJECT)
        return;
    AUTO(Json) *example = json_new_object();
    json_set(example, "source", first_of(record, LIST_OF("source", "question")));
    json_set(example, "references", first_of(record, LIST_OF("references", "reference", "reference_class")));
    AUTO_FREE char *key = json_line(example);
    if (!json_has(examples, key))
        json_set(json_set(examples, key, TAKE(example)), "answers", json_new_array());
    Json *answers = json_get(json_get(examples, key), "answers");
    if (json_as_integer(json_get(json_at(answers, json_length(answers) - 1), "run"), -1) == run)
        return; /* the data has this example twice */
    Json *answer = json_push(answers, json_new_object());
    json_set(answer, "run", json_new_integer(run));
    json_set(answer, "step", json_new_integer(step));
    json_set(answer, "text", first_of(record, LIST_OF("prediction", "answer")));
}

static int64_t count_lines(const char *path)
{
    AUTO_JSON_LINES lines = json_lines_open(path);
    while (json_lines_next(&lines))
        continue;
    return lines.number;
}

/* Evenly spread, so that they come from different tasks, and are the same ones in runs on the same data. */
static void add_samples(Json *examples, const RunHistory *run, int64_t index)
{
    int64_t step;
    AUTO_FREE char *path = predictions_newest(run->folder, run->model.step > 0 ? run->model.step : INT64_MAX, &step);
    if (!path)
        return;
    int64_t stride = max64(ceil_div(count_lines(path), SAMPLES), 1);
    AUTO_JSON_LINES lines = json_lines_open(path);
    while (json_lines_next(&lines))
        if ((lines.number - 1) % stride == 0)
            add_sample(examples, json_lines_parse(&lines), index, step);
}

static void append_text(Buffer *page, const Json *text)
{
    buffer_printf(page, "<td><div class=\"text sample\" dir=\"auto\">");
    html_value(page, text);
    buffer_printf(page, "</div></td></tr>\n");
}

static void append_example(Buffer *page, const Runs *runs, const Json *example)
{
    const Json *references = json_get(example, "references"), *answers = json_get(example, "answers");
    buffer_printf(page, "<table class=\"card example\">\n<tr><th>Source</th>");
    append_text(page, json_get(example, "source"));
    buffer_printf(page, "<tr><th>Reference");
    if (json_item_count(references) > 1)
        buffer_printf(page, " <small>1 of %" PRId64 "</small>", json_length(references));
    buffer_printf(page, "</th>");
    append_text(page, json_item(references, 0));
    for (int64_t i = 0; i < json_length(answers); i++) {
        const Json *answer = json_at(answers, i);
        int64_t run = json_as_integer(json_get(answer, "run"), 0);
        buffer_printf(page, "<tr class=\"answer\"><th>");
        html_run_name(page, run, runs->items[run].folder);
        buffer_printf(page, " <small>step %" PRId64 "</small></th>", json_as_integer(json_get(answer, "step"), 0));
        append_text(page, json_get(answer, "text"));
    }
    buffer_printf(page, "</table>\n");
}

void section_samples(Buffer *page, const Runs *runs)
{
    AUTO(Json) *examples = json_new_object();
    for (int64_t i = 0; i < runs->count; i++)
        add_samples(examples, &runs->items[i], i);
    if (json_length(examples) == 0)
        return;
    buffer_printf(page, "<section id=\"samples\"><h2>Sample predictions</h2>\n");
    for (JsonMember example = json_first(examples); example.key; example = json_next(example))
        append_example(page, runs, example.value);
    buffer_printf(page, "</section>\n");
}
