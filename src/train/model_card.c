#include "train/model_card.h"

#include <ctype.h>
#include <math.h>

#include "base/checksum.h"
#include "base/words.h"
#include "base/yaml.h"
#include "config/table.h"
#include "eval/loss.h"
#include "store/model/generation_config.h"
#include "store/model/notices.h"
#include "train/progress.h"

/* A hub id has to be told from a path now, because a folder of that name may be gone by the end of the run. */
void provenance_note_start(Json *provenance, const Settings *settings)
{
    ModelSource source = model_source(settings->model.name);
    bool has_own_weights = !settings->model.checkpoint_path && !settings->resume_from;
    if (source != SOURCE_FOLDER)
        json_set(provenance, "model.name", json_new_string(settings->model.name));
    if (settings->model.tokenizer && model_source(settings->model.tokenizer) == SOURCE_HUB)
        json_set(provenance, "model.tokenizer", json_new_string(settings->model.tokenizer));
    json_set(provenance, "weights_from_hub",
             json_new_bool(source == SOURCE_HUB && has_own_weights && !settings->model.random_init));
}

void provenance_note_model(Json *provenance, const StoredModel *stored)
{
    const Model *model = stored->model;
    int64_t in_adapters = 0;
    for (const Param *param = model->params.items; param < model->params.items + model->params.count; param++)
        in_adapters += param->is_adapter ? param->rows * param->cols : 0;
    json_set(provenance, "model_type", json_clone(json_get(model->config, "model_type")));
    json_set(provenance, "labels", json_clone(json_get(stored->generation, LABELS_KEY)));
    json_set(provenance, "has_class", json_new_bool(json_has(model->config, "architectures")));
    json_set(provenance, "parameters", json_new_integer(params_elements(&model->params) - in_adapters));
}

void provenance_note_new_recipe(Json *provenance, int64_t step)
{
    json_set(provenance, "recipe_after_step", json_new_integer(step));
}

Json *card_scores(const Json *record)
{
    Json *scores = json_clone(record);
    json_remove_all(scores, LIST_OF("split", "step", "seconds", "tokens", "tasks" /* which are paths */));
    return scores;
}

typedef struct {
    const Json *settings;
    const Json *data; /* NULL for a run of the step API */
    RunProgress progress;
    Score score;
    int64_t last_step;
    const Json *labels;            /* of a classifier, or NULL */
    const char *task, *model_type; /* the last is NULL in checkpoints older than cards */
    char *base;                    /* the hub id of the weights that it started from, or NULL */
    bool adapts, merged;
} Facts;

static void facts_free(Facts *facts)
{
    progress_free(&facts->progress);
    free(facts->base);
}

/* Takes `scores`. */
static Json *lead_with(Json *scores, const char *metric)
{
    if (!json_has(scores, metric))
        return scores;
    Json *ordered = json_new_object();
    json_set(ordered, metric, NULL);
    json_update(ordered, scores);
    json_free(scores);
    return ordered;
}

static Facts facts_of(const Checkpoint *checkpoint, const Checkpoint *last, bool merged)
{
    Facts facts = {state_settings(last->state),
                   state_data_identity(checkpoint->state),
                   progress_from_state(checkpoint->state, checkpoint->step),
                   checkpoint->score,
                   last->step,
                   .merged = merged};
    const Json *provenance = facts.progress.provenance;
    const char *name = json_as_string(json_get(provenance, "model.name"), "");
    facts.progress.scores = lead_with(facts.progress.scores, facts.score.metric);
    if (json_kind(json_get(provenance, "labels")) == JSON_ARRAY)
        facts.labels = json_get(provenance, "labels");
    facts.task = json_as_string(json_get(facts.settings, "task"), "");
    facts.model_type = json_as_string(json_get(provenance, "model_type"), NULL);
    facts.adapts = json_as_integer(json_get(facts.settings, "lora.rank"), 0) > 0;
    if (json_as_bool(json_get(provenance, "weights_from_hub"), false))
        facts.base = string_format("%.*s", (int)strcspn(name, "@"), name);
    return facts;
}

static char *title_of(const Facts *facts)
{
    double parameters = json_as_real(json_get(facts->progress.provenance, "parameters"), 0);
    if (!facts->model_type)
        return string_copy(facts->adapts && !facts->merged ? "LoRA adapters" : "A transformer");
    return string_format("%s%s, %s parameters", facts->adapts && !facts->merged ? "LoRA adapters for " : "",
                         facts->model_type, human_count(parameters).text);
}

/* Five digits are enough, and hide the differences in rounding between devices and meshes. */
static char *score_text(const Json *score)
{
    return json_is_number(score) ? string_format("%.5g", json_as_real(score, 0)) : string_copy("");
}

/* ROUGE is logged for every text, but says nothing about labels. */
static bool is_shown(const Facts *facts, JsonMember score)
{
    return evaluation_is_score(score) && !(facts->labels && strstr(score.key, "rouge"));
}

static const char *score_name(const Facts *facts, const char *key)
{
    return equal(key, "accuracy") && equal(facts->task, "ft") ? "token_accuracy" : key;
}

/* Front matter */

static const char *hub_task(const Facts *facts)
{
    return equal(facts->task, "tables") ? "table-question-answering"
           : facts->labels              ? "text-classification"
                                        : "text-generation";
}

static Json *model_index(const Facts *facts)
{
    AUTO_FREE char *title = title_of(facts);
    Json *index = json_new_array(), *entry = json_push(index, json_new_object());
    json_set(entry, "name", json_new_string(title));
    Json *result = json_push(json_set(entry, "results", json_new_array()), json_new_object());
    json_set(json_set(result, "task", json_new_object()), "type", json_new_string(hub_task(facts)));
    Json *dataset = json_set(result, "dataset", json_new_object());
    AUTO_FREE char *basis = evaluation_basis(facts->progress.scores, NULL);
    json_set(dataset, "type",
             json_new_string(evaluation_is_held_out(facts->progress.scores) ? "held-out" : "validation"));
    json_set(dataset, "name", json_new_string(basis));
    Json *metrics = json_set(result, "metrics", json_new_array());
    for (JsonMember score = json_first(facts->progress.scores); score.key; score = json_next(score)) {
        if (!is_shown(facts, score))
            continue;
        AUTO_FREE char *text = score_text(score.value);
        Json *metric = json_push(metrics, json_new_object());
        json_set(metric, "type", json_new_string(score_name(facts, score.key)));
        json_set(metric, "value", json_new_real(strtod(text, NULL)));
    }
    return index;
}

static bool has_scores(const Facts *facts)
{
    JsonMember score = json_first(facts->progress.scores);
    while (score.key && !evaluation_is_score(score))
        score = json_next(score);
    return score.key != NULL;
}

static Json *hub_datasets(const Facts *facts)
{
    AUTO(Json) *seen = json_new_object();
    Json *ids = json_new_array();
    for (JsonMember pin = json_first(json_get(facts->data, "hub")); pin.key; pin = json_next(pin)) {
        AUTO_FREE char *id = string_format("%.*s", (int)strcspn(pin.key, "@"), pin.key);
        if (!json_has(seen, id))
            json_push(ids, json_new_string(id));
        json_set(seen, id, NULL);
    }
    return ids;
}

static void append_front_matter(Buffer *card, const Facts *facts, const char *checkpoint)
{
    AUTO(Json) *notices = notices_read(checkpoint, NULL);
    AUTO(Json) *matter = notices_inherited(notices);
    if (json_as_bool(json_get(facts->progress.provenance, "has_class"), true)) /* in transformers */
        json_set(matter, "library_name", json_new_string(facts->adapts && !facts->merged ? "peft" : "transformers"));
    if (facts->base)
        json_set(matter, "base_model", json_new_string(facts->base));
    Json *tags = json_set(matter, "tags", json_new_array());
    json_push(tags, json_new_string("pawl"));
    if (facts->adapts)
        json_push(tags, json_new_string("lora"));
    if (json_has(facts->data, "hub"))
        json_set(matter, "datasets", hub_datasets(facts));
    if (has_scores(facts))
        json_set(matter, "model-index", model_index(facts));
    AUTO_FREE char *yaml = yaml_format(matter);
    buffer_printf(card, "---\n%s---\n", yaml);
}

/* The text */

/* A Markdown code fence that is longer than any run of backticks in `text`. */
static char *fence_for(const char *text, size_t least)
{
    size_t length = least;
    for (; (text = strchr(text, '`')); text += strspn(text, "`"))
        length = max64(length, strspn(text, "`") + 1);
    return memset(allocate(length + 1, 1), '`', length);
}

/* `text` is one line. */
static void append_code(Buffer *card, const char *text)
{
    AUTO_FREE char *fence = fence_for(text, 1);
    buffer_printf(card, strchr(text, '`') ? "%s %s %s" : "%s%s%s", fence, text, fence);
}

static const char *purpose_of(const char *task)
{
    return equal(task, "pt")   ? "to restore corrupted text"
           : equal(task, "lm") ? "to predict the next token"
           : equal(task, "ft") ? "on prompts and their answers"
                               : "on tables";
}

static void append_summary(Buffer *card, const Facts *facts)
{
    AUTO_FREE char *title = title_of(facts);
    buffer_printf(card, "\n# %s\n\nTrained by pawl for %" PRId64 " steps", title, facts->progress.step);
    if (facts->data)
        buffer_printf(card, " at batch size %" PRId64 ", %s",
                      json_as_integer(json_get(facts->settings, "optim.batch_size"), 0), purpose_of(facts->task));
    buffer_printf(card, ", from ");
    if (facts->base)
        append_code(card, facts->base);
    else if (json_as_bool(json_get(facts->settings, "model.random_init"), false))
        buffer_printf(card, "random weights");
    else
        buffer_printf(card, "stored weights");
    buffer_printf(card, ".%s", facts->merged ? " LoRA adapters were trained, and then merged into them." : "");
    if (facts->labels) {
        AUTO_FREE char *labels = json_line(facts->labels);
        buffer_printf(card, " It is a classifier: `pawl predict MODEL FILE` gives the likeliest of ");
        append_code(card, labels);
        buffer_printf(card, ".");
    }
    int64_t inherited = max64(json_as_integer(json_get(facts->progress.provenance, "recipe_after_step"), 0),
                              facts->progress.data_start_step);
    if (inherited > 0)
        buffer_printf(card, " The first %" PRId64 " were another run's; the data and recipe below are for the rest.",
                      inherited);
    if (facts->progress.step < facts->last_step)
        buffer_printf(card, " The run went on to step %" PRId64 ", but step %" PRId64 " had the best validation `%s`.",
                      facts->last_step, facts->progress.step, facts->score.metric);
    if (!score_beats_baseline(&facts->score))
        buffer_printf(card, " **Training did not help:** `%s` is no better than before it.", facts->score.metric);
    buffer_printf(card, "\n");
}

static void append_scores(Buffer *card, const Facts *facts)
{
    const Json *scores = facts->progress.scores;
    if (!has_scores(facts)) {
        buffer_printf(card, "\n## Scores\n\nThe last step was not evaluated.\n");
        return;
    }
    AUTO_FREE char *basis = evaluation_basis(scores, NULL);
    const Json *baseline = isnan(facts->score.baseline) ? NULL : facts->progress.selection.baseline;
    buffer_printf(card, "\n## Scores\n\nAt step %" PRId64 ", on %s.%s\n\n", facts->progress.step, basis,
                  json_has(scores, "accuracy") && !equal(facts->task, "tables") && !equal(facts->task, "ft")
                      ? " `loss` and `accuracy` are those of the target tokens."
                      : "");
    buffer_printf(card, "| Metric | Score | Examples |%s\n|---|---|---|%s\n", baseline ? " Before training |" : "",
                  baseline ? "---|" : "");
    for (JsonMember score = json_first(scores); score.key; score = json_next(score)) {
        if (!is_shown(facts, score))
            continue;
        AUTO_FREE char *text = score_text(score.value), *before = score_text(json_get(baseline, score.key));
        buffer_printf(card, "| `%s` | %s | %" PRId64 " |", score_name(facts, score.key), text,
                      evaluation_examples(scores, score.key));
        buffer_printf(card, baseline ? " %s |\n" : "\n", before);
    }
}

/* "none", "auto", or the share or count that data.valid gave: see data/sources/identity.h. */
static const char *hold_out_rule(const Json *source)
{
    return json_as_string(json_get(source, "held_out"), "none");
}

static void append_source(Buffer *card, const char *use, const Json *source, bool is_mixed)
{
    const Json *files = json_get(source, "files");
    AUTO_FREE char *marks = json_line(files);
    double bytes = 0;
    for (int64_t i = 0; i < json_length(files); i++)
        bytes += strtod(json_as_string(json_at(files, i), ""), NULL);
    buffer_printf(card, "- %s: %s in %" PRId64 " file%s, with the fingerprint `%016" PRIx64 "`", use,
                  human_bytes(bytes).text, json_length(files), json_length(files) == 1 ? "" : "s",
                  checksum_of(marks, (int64_t)strlen(marks)));
    if (json_has(source, "generated"))
        buffer_printf(card, ", and %" PRId64 " examples that pawl generated from it by templates",
                      json_as_integer(json_get(source, "generated"), 0));
    if (is_mixed)
        buffer_printf(card, ", at weight %g", json_as_real(json_get(source, "weight"), 1));
    if (json_length(json_get(source, "options")) > 0) {
        AUTO_FREE char *options = json_line(json_get(source, "options"));
        buffer_printf(card, ", read with ");
        append_code(card, options);
    }
    buffer_printf(card, "%s\n", equal(hold_out_rule(source), "none") ? "" : ", less any records that were held out");
}

static void append_data(Buffer *card, const Facts *facts)
{
    static const char *const splits[][2] = {{"train", "Training"}, {"valid", "Validation"}};
    buffer_printf(card, "\n## Data\n\n%s",
                  facts->data ? "" : "A program supplied the batches, through pawl's library.\n");
    if (facts->data && json_length(json_get(facts->data, "train")) == 0)
        buffer_printf(card, "Synthetic rows, from which there is nothing to learn.\n");
    for (size_t split = 0; split < COUNT_OF(splits); split++) {
        const Json *sources = json_get(facts->data, splits[split][0]);
        for (int64_t i = 0; i < json_length(sources); i++)
            append_source(card, splits[split][1], json_at(sources, i), json_length(sources) > 1);
    }
    for (JsonMember pin = json_first(json_get(facts->data, "hub")); pin.key; pin = json_next(pin)) {
        buffer_printf(card, "- From the hub: ");
        append_code(card, pin.key);
        buffer_printf(card, ", at commit `%s`\n", json_as_string(pin.value, ""));
    }
}

static bool belongs_in_recipe(const Facts *facts, const char *key)
{
    const Setting *setting = setting_find(key);
    bool concerns_data = starts_with(key, "data.") || equal(key, "task") || equal(key, "optim.batch_size");
    if (!setting || (starts_with(key, "lora.") && !facts->adapts) || (concerns_data && !facts->data))
        return false;
    AUTO_FREE char *value = json_text(json_get(facts->settings, key));
    if (setting->is_niche && equal(value, setting->default_value))
        return false;
    if (equal(key, "data.valid"))
        return equal(json_as_string(json_get(facts->settings, key), ""), "none") ||
               isdigit((unsigned char)*hold_out_rule(json_at(json_get(facts->data, "train"), 0)));
    return equal(key, "optim.total_steps") || (setting->role == ROLE_RECIPE && !setting->may_be_path);
}

static void append_recipe(Buffer *card, const Facts *facts)
{
    AUTO(Json) *recipe = json_new_object();
    for (JsonMember setting = json_first(facts->settings); setting.key; setting = json_next(setting)) {
        const Json *value =
            belongs_in_recipe(facts, setting.key) ? setting.value : json_get(facts->progress.provenance, setting.key);
        if (value)
            json_set(recipe, setting.key, json_clone(value));
    }
    AUTO_FREE char *yaml = yaml_format(recipe), *fence = fence_for(yaml, 3);
    buffer_printf(card, "\n## Recipe\n\n%s, less the paths of local data and models.\n\n%syaml\n%s%s\n",
                  facts->data ? "A settings file for `pawl train`" : "The trainer's settings", fence, yaml, fence);
}

char *model_card(const Checkpoint *checkpoint, const Checkpoint *last, bool merged)
{
    __attribute__((cleanup(facts_free))) Facts facts = facts_of(checkpoint, last, merged);
    Buffer card = {0};
    append_front_matter(&card, &facts, checkpoint->folder);
    append_summary(&card, &facts);
    append_scores(&card, &facts);
    append_data(&card, &facts);
    append_recipe(&card, &facts);
    return card.items;
}
