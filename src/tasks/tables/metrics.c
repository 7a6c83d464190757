#include "tasks/tables/metrics.h"

#include <math.h>

#include "base/words.h"
#include "eval/loss.h"
#include "tasks/tables/answers.h"

void table_predictions_free(TablePredictions *predictions)
{
    for (int64_t i = 0; i < predictions->count; i++)
        table_answer_free(&predictions->items[i].answer);
    free(predictions->items);
}

typedef struct {
    int64_t right, count;
} Fraction;

static void count_one(Fraction *fraction, bool right)
{
    fraction->right += right;
    fraction->count++;
}

static void set_score(Json *scores, const char *name, Fraction fraction, int64_t questions)
{
    if (fraction.count == 0)
        return;
    json_set(scores, name, json_new_real(100.0 * (double)fraction.right / (double)fraction.count));
    evaluation_set_examples(scores, name, fraction.count, questions);
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Sorted and in one text, with numbers rounded to single precision as the original does. */
static char *denotation_of(const Strings *items)
{
    AUTO_STRINGS forms = {0};
    for (int64_t i = 0; i < items->count; i++) {
        AUTO_FREE char *normal = answer_normalised(items->items[i]);
        double number = answer_number(normal);
        ARRAY_PUSH(&forms, isnan(number) ? TAKE(normal) : string_format("%.9g", (float)number + 0.0));
    }
    if (forms.count > 0)
        qsort(forms.items, forms.count, sizeof *forms.items, by_text);
    Buffer text = {0};
    buffer_append(&text, "", 0);
    for (int64_t i = 0; i < forms.count; i++)
        buffer_printf(&text, "%s\n", forms.items[i]);
    return text.items;
}

/* The question's number; or what its operator makes of its cells; or its answers' text; or its cells'. */
static TableAnswer reference_of(const AskedQuestion *asked)
{
    const Question *question = asked->question;
    TableAnswer reference = {.aggregation = (Operator)max64(question->labels.aggregation, OPERATOR_NONE)};
    for (int64_t i = 0; i < question->cells.count; i++)
        ARRAY_PUSH(&reference.cells, question->cells.items[i]);
    if (!isnan(question->labels.number))
        ARRAY_PUSH(&reference.items, string_copy(exact_number(question->labels.number).text));
    else if (question->answers.count == 0 || (reference.aggregation != OPERATOR_NONE && reference.cells.count > 0))
        table_answer_compute(&reference, asked->table);
    else
        for (int64_t i = 0; i < question->answers.count; i++)
            ARRAY_PUSH(&reference.items, string_copy(question->answers.items[i]));
    return reference;
}

static bool has_right_denotation(const TablePrediction *prediction)
{
    AUTO_TABLE_ANSWER reference = reference_of(prediction->asked);
    AUTO_FREE char *wanted = denotation_of(&reference.items), *given = denotation_of(&prediction->answer.items);
    return prediction->answered && equal(wanted, given);
}

static bool all_among(const Coordinates *some, const Coordinates *others)
{
    for (int64_t i = 0, found = 0; i < some->count; i++, found = 0) {
        for (int64_t j = 0; j < others->count && !found; j++)
            found = some->items[i].row == others->items[j].row && some->items[i].column == others->items[j].column;
        if (!found)
            return false;
    }
    return true;
}

static bool has_right_cells(const TablePrediction *prediction)
{
    const Coordinates *wanted = &prediction->asked->question->cells, *given = &prediction->answer.cells;
    return prediction->answered && all_among(given, wanted) && all_among(wanted, given);
}

/* Questions whose answers are not cells of their tables are left out. */
static void add_sqa_scores(Json *scores, const TablePredictions *predictions)
{
    Fraction all = {0}, conversations = {0}, current = {0};
    AUTO_FREE Fraction *turns = NEW_ARRAY(Fraction, predictions->count + 1);
    for (int64_t i = 0; i < predictions->count; i++) {
        const TablePrediction *prediction = &predictions->items[i];
        const Question *question = prediction->asked->question;
        if (question->cells.count > 0) {
            bool right = has_right_cells(prediction);
            count_one(&all, right);
            count_one(&current, right);
            count_one(&turns[prediction->turn], right);
        }
        if (current.count > 0 && (i + 1 == predictions->count || predictions->items[i + 1].turn == 0)) {
            count_one(&conversations, current.right == current.count);
            current = (Fraction){0};
        }
    }
    set_score(scores, "sqa_all", all, predictions->count);
    set_score(scores, "sqa_seq", conversations, predictions->count);
    for (int64_t turn = 0; turn < predictions->count; turn++) {
        AUTO_FREE char *name = string_format("sqa_q%" PRId64, turn + 1);
        set_score(scores, name, turns[turn], predictions->count);
    }
}

/* A question without one is answered but not scored: choosing no cell would count as right. */
static bool has_reference(const Question *question, bool classifies)
{
    return classifies ? question->labels.class_index >= 0
                      : question->cells.count > 0 || question->answers.count > 0 || !isnan(question->labels.number);
}

static void append_line(Buffer *lines, const TablePrediction *prediction, bool classifies, bool right)
{
    const Question *question = prediction->asked->question;
    AUTO(Json) *record = table_answer_json(&prediction->answer);
    if (!prediction->answered)
        json_set(record, "answer", NULL);
    json_set(record, "correct", has_reference(question, classifies) ? json_new_bool(right) : NULL);
    json_set(record, "id", question->id ? json_new_string(question->id) : NULL);
    json_set(record, "position", json_new_integer(question->position));
    json_set(record, "question", json_new_string(question->text));
    if (classifies) {
        json_set(record, "reference_class", json_new_integer(question->labels.class_index));
    } else {
        AUTO_TABLE_ANSWER reference = reference_of(prediction->asked);
        AUTO_FREE char *text = table_answer_text(&reference);
        json_set(record, "reference", json_new_string(text));
        json_set(record, "reference_coordinates", coordinates_json(&question->cells));
    }
    AUTO_FREE char *line = json_line(record);
    buffer_printf(lines, "%s\n", line);
}

Json *table_metrics_score(const TablePredictions *predictions, const TableTraits *traits, Buffer *lines)
{
    Json *scores = json_new_object();
    bool classifies = traits->classes > 0;
    Fraction overall = {0};
    for (int64_t i = 0; i < predictions->count; i++) {
        const TablePrediction *prediction = &predictions->items[i];
        const Question *question = prediction->asked->question;
        bool right = classifies ? prediction->answered && prediction->answer.class_index == question->labels.class_index
                                : has_right_denotation(prediction);
        if (has_reference(question, classifies))
            count_one(&overall, right);
        append_line(lines, prediction, classifies, right);
    }
    if (!classifies && traits->operators == 0)
        add_sqa_scores(scores, predictions);
    set_score(scores, classifies ? "class_accuracy" : "denotation_accuracy", overall, predictions->count);
    return scores;
}
