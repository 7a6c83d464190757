#include "eval/metrics/metrics.h"

#include <math.h>
#include <strings.h>

#include "base/words.h"
#include "eval/loss.h"
#include "eval/metrics/labels.h"
#include "eval/metrics/rouge.h"
#include "eval/metrics/translation.h"
#include "tokenizer/string_map.h"
#include "tokenizer/tokenizer.h"

void predictions_free(Predictions *predictions)
{
    for (int64_t i = 0; i < predictions->count; i++) {
        answer_free(&predictions->items[i].answer);
        free(predictions->items[i].text);
        free(predictions->items[i].target);
        json_free(predictions->items[i].probabilities);
    }
    free(predictions->items);
}

/* The metrics */

/* nanoT5 knows one reference, and only as the tokenizer gives it back. */
static double nanot5_rouge_l(const Predictions *task)
{
    double sum = 0;
    for (int64_t i = 0; i < task->count; i++) {
        AUTO_FREE char *text = string_copy(task->items[i].text), *target = string_copy(task->items[i].target);
        clean_up_tokenization_spaces(text);
        clean_up_tokenization_spaces(target);
        sum += rouge_l(text, target);
    }
    return sum / (double)task->count;
}

typedef double Comparison(const char *text, const char *reference);

static double best_of_references(Comparison *compare, const Prediction *prediction)
{
    double best = 0;
    for (int64_t i = 0; i < prediction->answer.references.count; i++)
        best = fmax(best, compare(prediction->text, prediction->answer.references.items[i]));
    return best;
}

static bool is_from(const Prediction *prediction, const char *benchmark)
{
    return prediction->answer.benchmark && equal(prediction->answer.benchmark, benchmark);
}

/* Two benchmarks define their own, and their scores must compare with published ones. */
static double task_exact_match(const Predictions *task)
{
    double sum = 0;
    for (const Prediction *p = task->items; p < task->items + task->count; p++) {
        Comparison *compare = is_from(p, "natural-instructions") ? normalized_exact_match
                              : is_from(p, "squad")              ? squad_exact_match
                                                                 : exact_match;
        sum += best_of_references(compare, p);
    }
    return sum / (double)task->count;
}

/* It has either `against` or `over`. */
typedef struct {
    const char *name;
    Comparison *against;
    double (*over)(const Predictions *task);
    const char *needs; /* to be defined */
} Metric;

static const char NUMBERS[] = "references that are numbers, and variety in them and in the predictions";

static const Metric METRICS[] = {
    {"rouge1", .against = rouge_1},
    {"rouge2", .against = rouge_2},
    {"rougeL", .against = rouge_l},
    {"unicode_rouge1", .against = unicode_rouge_1},
    {"unicode_rouge2", .against = unicode_rouge_2},
    {"unicode_rougeL", .against = unicode_rouge_l},
    {"nanot5_rougeL", .over = nanot5_rouge_l},
    {"bleu", .over = corpus_bleu},
    {"chrf", .over = corpus_chrf},
    {"exact_match", .over = task_exact_match},
    {"normalized_exact_match", .against = normalized_exact_match},
    {"label_accuracy", .over = label_accuracy},
    {"macro_f1", .over = label_macro_f1},
    {"f1", .over = label_f1, .needs = "a positive label among the references or the predictions"},
    {"matthews", .over = label_matthews},
    {"pearson", .over = number_pearson, .needs = NUMBERS},
    {"spearman", .over = number_spearman, .needs = NUMBERS},
};
enum { METRIC_COUNT = COUNT_OF(METRICS) };

static double measure(const Metric *metric, const Predictions *task)
{
    if (metric->over)
        return metric->over(task);
    double sum = 0;
    for (const Prediction *p = task->items; p < task->items + task->count; p++)
        sum += best_of_references(metric->against, p);
    return sum / (double)task->count;
}

/* Choosing them */

/* 0 if there is none of that name. */
static unsigned metric_bit(const char *name)
{
    /* In a record, plain "accuracy" is that of the target tokens. */
    if (strcasecmp(name, "accuracy") == 0)
        name = "label_accuracy";
    for (int m = 0; m < METRIC_COUNT; m++)
        if (strcasecmp(name, METRICS[m].name) == 0)
            return 1U << m;
    return 0;
}

static bool refuse_name(const char *name, Error *err)
{
    refuse(err, "eval.metrics has no metric '%.40s'; give auto or none alone, or any of ", name);
    for (int m = 0; m < METRIC_COUNT; m++)
        error_append(err, m > 0 ? ", %s" : "%s", METRICS[m].name);
    return false;
}

static bool add_names(const char *list, MetricChoice *choice, Error *err)
{
    AUTO_FREE char *names = string_copy(list);
    for (char *rest = names, *name; (name = strtok_r(rest, ", ", &rest));) {
        if (!metric_bit(name))
            return refuse_name(name, err);
        if (!choice->first)
            choice->first = METRICS[__builtin_ctz(metric_bit(name))].name;
        choice->named |= metric_bit(name);
    }
    return true;
}

bool metrics_choose(const Json *names, MetricChoice *choice, Error *err)
{
    int64_t count = json_item_count(names);
    *choice = (MetricChoice){0};
    for (int64_t i = 0; i < count; i++) {
        AUTO_FREE char *text = json_text(json_item(names, i));
        if (count == 1 && (equal(text, "auto") || equal(text, "none")))
            choice->automatic = equal(text, "auto");
        else if (!add_names(text, choice, err))
            return false;
    }
    return true;
}

/* What the references are made of. */
typedef struct {
    int64_t letters, letters_beyond_ascii, symbols, spaces;
} Script;

static Script script_of(const Predictions *task)
{
    Script script = {0};
    for (int64_t i = 0; i < task->count; i++) {
        StringView text = view_of(task->items[i].answer.references.items[0]);
        for (int64_t at = 0; at < text.length;) {
            int32_t character = character_next(text, &at);
            bool is_letter = character_is_word(character);
            script.letters += is_letter;
            script.letters_beyond_ascii += is_letter && character >= 0x80;
            script.symbols += !is_letter && !character_is_space(character);
            script.spaces += character_is_space(character);
        }
    }
    return script;
}

/* Whether most references keep most of their source's words, as when a text is corrected or punctuated. */
static bool is_editing(const Predictions *task)
{
    int64_t edits = 0;
    for (const Prediction *p = task->items; p < task->items + task->count; p++) {
        const char *source = p->answer.prompt, *reference = p->answer.references.items[0];
        edits += source && strlen(source) < 4 * strlen(reference) && unicode_rouge_1(source, reference) > 0.5;
    }
    return 2 * edits > task->count;
}

/* ROUGE sees neither symbols nor case. They matter little in new prose, where symbols are about one character in 20,
 * but are much of the task in code, in a value such as a date or a name, and in an edit. */
static bool is_beyond_rouge(const Predictions *task, Script script)
{
    enum { VALUE_LETTERS = 24, VALUE_SPACES = 2 };
    bool are_values = script.letters <= VALUE_LETTERS * task->count && script.spaces <= VALUE_SPACES * task->count;
    return 6 * script.symbols > script.letters || are_values || is_editing(task);
}

static bool is_mostly_labels(const Predictions *task)
{
    int64_t labels = 0;
    for (int64_t i = 0; i < task->count; i++)
        labels += task->items[i].probabilities != NULL;
    return 2 * labels >= task->count;
}

static unsigned bits_of(const char *names)
{
    MetricChoice choice = {0};
    add_names(names, &choice, &(Error){0});
    return choice.named;
}

static unsigned usual_metrics(const Predictions *task)
{
    static const struct {
        const char *benchmark, *metrics;
    } benchmarks[] = {
        {"cola", "accuracy matthews"}, {"mrpc", "accuracy f1"},
        {"qqp", "accuracy f1"},        {"stsb", "pearson spearman"},
        {"sst2", "accuracy"},          {"mnli", "accuracy"},
        {"qnli", "accuracy"},          {"rte", "accuracy"},
        {"wnli", "accuracy"},          {"natural-instructions", "rougeL nanot5_rougeL exact_match"},
    };
    const char *benchmark = task->items[0].answer.benchmark;
    bool are_labels = is_mostly_labels(task);
    for (size_t i = 0; benchmark && i < COUNT_OF(benchmarks); i++)
        if (equal(benchmark, benchmarks[i].benchmark)) {
            unsigned own = bits_of(benchmarks[i].metrics);
            return are_labels && own & bits_of("accuracy") ? own | bits_of("macro_f1") : own;
        }
    Script script = script_of(task);
    unsigned metrics = bits_of("rouge1 rouge2 rougeL exact_match");
    if (100 * script.letters_beyond_ascii > script.letters)
        metrics |= bits_of("unicode_rouge1 unicode_rouge2 unicode_rougeL");
    if (are_labels)
        return metrics | bits_of("accuracy macro_f1");
    return !is_from(task->items, "squad") && is_beyond_rouge(task, script) ? metrics | bits_of("chrf") : metrics;
}

const char *metrics_main(const Json *scores, MetricChoice choice)
{
    static const char *const preferred[] = {"matthews", "spearman",       "label_accuracy",
                                            "chrf",     "unicode_rougeL", "rougeL"};
    if (choice.first && json_has(scores, choice.first))
        return choice.first;
    /* In a mixture of tasks, the metric that covers the most examples. Only one that lacks some has a count. */
    const char *key = NULL;
    int64_t most = 0;
    for (size_t i = 0; i < COUNT_OF(preferred); i++) {
        AUTO_FREE char *count = string_format("%s_examples", preferred[i]);
        int64_t examples = json_as_integer(json_get(scores, count), INT64_MAX);
        if (json_has(scores, preferred[i]) && examples > most) {
            key = preferred[i];
            most = examples;
        }
    }
    return key;
}

/* Scoring */

typedef struct {
    double weighted, examples;
} Total;

/* Rounded, so that a lone task's score is the overall one to the digit. */
static Json *score_to_json(double score)
{
    return json_new_real(round(score * 1e10) / 1e10);
}

static Json *score_task(const Predictions *task, MetricChoice choice, Total *totals, Reporter *reporter)
{
    if (choice.automatic)
        choice.named |= usual_metrics(task);
    const char *name = task->items[0].answer.task;
    Json *scores = json_new_object();
    json_set(scores, "examples", json_new_integer(task->count));
    for (int m = 0; m < METRIC_COUNT; m++) {
        if (!(choice.named >> m & 1))
            continue;
        double score = 100 * measure(&METRICS[m], task);
        json_set(scores, METRICS[m].name, score_to_json(score));
        totals[m].weighted += score * (double)task->count;
        totals[m].examples += (double)task->count;
        if (isnan(score))
            report_warning(reporter, "%s is undefined for %s: it needs %s", METRICS[m].name,
                           name ? name : "the validation data", METRICS[m].needs);
    }
    return scores;
}

static StringView task_name(const Prediction *prediction)
{
    return view_of(prediction->answer.task ? prediction->answer.task : "");
}

/* One borrowed list for each of `names`, which it fills in the order of the data. */
static Predictions *group_by_task(const Predictions *predictions, StringMap *names)
{
    for (int64_t i = 0; i < predictions->count; i++)
        string_map_add(names, task_name(&predictions->items[i]));
    Predictions *tasks = NEW_ARRAY(Predictions, names->ends.count);
    for (int64_t i = 0; i < predictions->count; i++) {
        Predictions *task = &tasks[string_map_find(names, task_name(&predictions->items[i]))];
        ARRAY_PUSH(task, predictions->items[i]);
    }
    return tasks;
}

Json *metrics_score(const Predictions *predictions, MetricChoice choice, Reporter *reporter)
{
    AUTO_STRING_MAP names = {0};
    AUTO_FREE Predictions *tasks = group_by_task(predictions, &names);
    AUTO(Json) *by_task = json_new_object();
    Total totals[METRIC_COUNT] = {0};
    for (int32_t t = 0; t < names.ends.count; t++) {
        json_set(by_task, string_map_text(&names, t).bytes, score_task(&tasks[t], choice, totals, reporter));
        free(tasks[t].items);
    }
    Json *scores = json_new_object();
    for (int m = 0; m < METRIC_COUNT; m++) {
        if (totals[m].examples == 0)
            continue;
        json_set(scores, METRICS[m].name, score_to_json(totals[m].weighted / totals[m].examples));
        evaluation_set_examples(scores, METRICS[m].name, (int64_t)totals[m].examples, predictions->count);
    }
    if (predictions->count > 0 && predictions->items[0].answer.task)
        json_set(scores, "tasks", TAKE(by_task));
    return scores;
}
