#include "eval/metrics/labels.h"

#include <math.h>
#include <strings.h>

#include "eval/metrics/rouge.h"
#include "tokenizer/string_map.h"

/* Of one class: how often it was the right answer, was predicted, and was both. */
typedef struct {
    double wanted, predicted, found;
} ClassCounts;

static double f1_score(ClassCounts counts)
{
    double mentions = counts.wanted + counts.predicted;
    return mentions > 0 ? 2 * counts.found / mentions : NAN;
}

static double mean_f1(const ClassCounts *classes, int64_t count)
{
    double sum = 0;
    for (int64_t c = 0; c < count; c++)
        sum += f1_score(classes[c]);
    return sum / (double)count;
}

/* Gorodkin's form, for any number of classes. As in scikit-learn, it is 0 if either column has only one. */
static double matthews_correlation(const ClassCounts *classes, int64_t count)
{
    double examples = 0, found = 0, by_chance = 0, wanted_squares = 0, predicted_squares = 0;
    for (const ClassCounts *c = classes; c < classes + count; c++) {
        examples += c->wanted;
        found += c->found;
        by_chance += c->wanted * c->predicted;
        wanted_squares += c->wanted * c->wanted;
        predicted_squares += c->predicted * c->predicted;
    }
    double variances = (examples * examples - wanted_squares) * (examples * examples - predicted_squares);
    return variances > 0 ? (found * examples - by_chance) / sqrt(variances) : 0;
}

/* From the mean, in units of the largest value, so that no square overflows. A constant column gives exact zeros. */
static double *deviations(const double *values, int64_t count)
{
    double *deviation = NEW_ARRAY(double, count), largest = 0, sum = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(values[i]));
    for (int64_t i = 0; i < count && largest > 0; i++) {
        deviation[i] = values[i] / largest;
        sum += deviation[i];
    }
    for (int64_t i = 0; i < count; i++)
        deviation[i] -= sum / (double)count;
    return deviation;
}

static double pearson_correlation(const double *x, const double *y, int64_t count)
{
    AUTO_FREE double *dx = deviations(x, count), *dy = deviations(y, count);
    double xy = 0, xx = 0, yy = 0;
    for (int64_t i = 0; i < count; i++) {
        xy += dx[i] * dy[i];
        xx += dx[i] * dx[i];
        yy += dy[i] * dy[i];
    }
    return xx > 0 && yy > 0 ? fmin(fmax(xy / sqrt(xx * yy), -1), 1) : NAN;
}

typedef struct {
    double value;
    int64_t index;
} Ranked;

static int by_value(const void *a, const void *b)
{
    double x = ((const Ranked *)a)->value, y = ((const Ranked *)b)->value;
    return (x > y) - (x < y);
}

static double *ranks(const double *values, int64_t count)
{
    AUTO_FREE Ranked *sorted = NEW_ARRAY(Ranked, count);
    for (int64_t i = 0; i < count; i++)
        sorted[i] = (Ranked){values[i], i};
    qsort(sorted, count, sizeof *sorted, by_value);

    double *rank = NEW_ARRAY(double, count);
    for (int64_t first = 0, end = 0; first < count; first = end) {
        while (end < count && sorted[end].value == sorted[first].value)
            end++;
        for (int64_t i = first; i < end; i++)
            rank[sorted[i].index] = (double)(first + 1 + end) / 2;
    }
    return rank;
}

/* Equal values share the mean of their ranks. */
static double spearman_correlation(const double *x, const double *y, int64_t count)
{
    AUTO_FREE double *x_ranks = ranks(x, count), *y_ranks = ranks(y, count);
    return pearson_correlation(x_ranks, y_ranks, count);
}

/* Labels */

const char *label_meant(const Prediction *prediction, const char *reference)
{
    const char *label = NULL;
    for (JsonMember m = json_first(prediction->probabilities); m.key; m = json_next(m)) {
        if (exact_match(m.key, reference) > 0)
            return m.key;
        if (views_equal_ignoring_case(view_trimmed(m.key), view_trimmed(reference)))
            label = m.key;
    }
    return label;
}

/* Of several references, the one that was predicted, or else the first. */
static const char *wanted_label(const Prediction *prediction)
{
    const Strings *references = &prediction->answer.references;
    for (int64_t i = 1; i < references->count; i++)
        if (exact_match(prediction->text, references->items[i]) > 0)
            return references->items[i];
    const char *label = label_meant(prediction, references->items[0]);
    return label ? label : references->items[0];
}

double label_accuracy(const Predictions *task)
{
    double right = 0;
    for (int64_t i = 0; i < task->count; i++)
        right += exact_match(task->items[i].text, wanted_label(&task->items[i]));
    return right / (double)task->count;
}

/* A class for each of `labels`, which it fills, and a last one for all other predictions. */
static ClassCounts *count_classes(const Predictions *task, StringMap *labels)
{
    for (int64_t i = 0; i < task->count; i++)
        string_map_add(labels, view_trimmed(wanted_label(&task->items[i])));
    ClassCounts *classes = NEW_ARRAY(ClassCounts, labels->ends.count + 1);
    for (int64_t i = 0; i < task->count; i++) {
        int32_t wanted = string_map_find(labels, view_trimmed(wanted_label(&task->items[i])));
        int32_t predicted = string_map_find(labels, view_trimmed(task->items[i].text));
        classes[wanted].wanted++;
        classes[wanted].found += predicted == wanted;
        classes[predicted < 0 ? labels->ends.count : predicted].predicted++;
    }
    return classes;
}

typedef struct {
    const char *positive, *negative;
} Polarity;

/* The positive label's counts, if there is no label but these two. */
static bool count_positives(Polarity polarity, const StringMap *labels, const ClassCounts *classes,
                            ClassCounts *positive)
{
    *positive = (ClassCounts){0};
    for (int32_t c = 0; c < labels->ends.count; c++) {
        const char *label = string_map_text(labels, c).bytes;
        if (strcasecmp(label, polarity.negative) == 0) {
            positive->predicted += classes[c].wanted - classes[c].found;
        } else if (strcasecmp(label, polarity.positive) == 0) {
            positive->wanted += classes[c].wanted;
            positive->found += classes[c].found;
            positive->predicted += classes[c].found;
        } else {
            return false;
        }
    }
    return true;
}

double label_f1(const Predictions *task)
{
    static const Polarity known[] = {
        {"1", "0"},
        {"yes", "no"},
        {"true", "false"},
        {"positive", "negative"},
        {"acceptable", "unacceptable"},
        {"equivalent", "not_equivalent"},
        {"duplicate", "not_duplicate"},
    };
    AUTO_STRING_MAP labels = {0};
    AUTO_FREE ClassCounts *classes = count_classes(task, &labels);
    ClassCounts positive;
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (count_positives(known[i], &labels, classes, &positive))
            return f1_score(positive);
    return mean_f1(classes, labels.ends.count);
}

double label_macro_f1(const Predictions *task)
{
    AUTO_STRING_MAP labels = {0};
    for (int64_t i = 0; i < task->count; i++)
        string_map_add(&labels, view_trimmed(task->items[i].text));
    AUTO_FREE ClassCounts *classes = count_classes(task, &labels);
    return mean_f1(classes, labels.ends.count);
}

double label_matthews(const Predictions *task)
{
    AUTO_STRING_MAP labels = {0};
    AUTO_FREE ClassCounts *classes = count_classes(task, &labels);
    return matthews_correlation(classes, labels.ends.count + 1);
}

/* Numbers */

static double number_in(const char *text, double otherwise)
{
    StringView digits = view_trimmed(text);
    char *end;
    double number = strtod(digits.bytes, &end);
    bool is_decimal = digits.length > 0 && (int64_t)strspn(digits.bytes, "0123456789+-.eE") == digits.length;
    return is_decimal && end == digits.bytes + digits.length && isfinite(number) ? number : otherwise;
}

static double correlate(const Predictions *task, double (*correlation)(const double *, const double *, int64_t))
{
    AUTO_FREE double *made = NEW_ARRAY(double, task->count), *wanted = NEW_ARRAY(double, task->count);
    for (int64_t i = 0; i < task->count; i++) {
        made[i] = number_in(task->items[i].text, -1);
        wanted[i] = number_in(task->items[i].answer.references.items[0], NAN);
        if (isnan(wanted[i]))
            return NAN;
    }
    return correlation(made, wanted, task->count);
}

double number_pearson(const Predictions *task)
{
    return correlate(task, pearson_correlation);
}

double number_spearman(const Predictions *task)
{
    return correlate(task, spearman_correlation);
}
