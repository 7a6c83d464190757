/* What the heads are taught. Each loss is a column with a number for each example, which depends on no other example.
 */
#include <math.h>

#include "models/tapas/tapas.h"

typedef struct {
    Graph *g;
    const TapasShape *c;
    const Value *in; /* by TapasInput */
    HeadLogits logits;
    Segments tokens_by_cell, tokens_by_example, cells_by_example;
    Value has_cells; /* the example has answer cells */
} Lesson;

/* The column with the most answer tokens, and which of that column's cells they are in. */
static Value one_column_loss(const Lesson *l)
{
    Graph *g = l->g;
    Value column = l->in[IN_CELL_COLUMN];
    Value answer_tokens = segment_sums(g, l->in[IN_IS_ANSWER], l->tokens_by_cell);
    Value in_column = equals(g, column, column_numbers(g, l->c->selection.max_columns));
    Value target = row_argmax(g, segment_sums(g, times(g, answer_tokens, in_column), l->cells_by_example));

    Value in_target = equals(g, column, segment_spread(g, target, l->cells_by_example));
    Value of_cells = binary_cross_entropy(g, l->logits.cells, exceeds(g, answer_tokens, 0));
    Value sum = segment_sums(g, times(g, of_cells, in_target), l->cells_by_example);
    Value mean = over(g, sum, segment_sums(g, in_target, l->cells_by_example));
    Value column_loss = cross_entropy(g, l->logits.columns, target);
    return plus(g, column_loss, times(g, mean, l->has_cells));
}

static Value any_column_loss(const Lesson *l)
{
    Graph *g = l->g;
    Value labels = l->in[IN_IS_ANSWER];
    Value weights = plus_number(g, scaled(g, labels, l->c->selection.positive_weight - 1), 1);
    return segment_means(g, times(g, binary_cross_entropy(g, l->logits.tokens, labels), weights), l->tokens_by_example);
}

static Value selection_loss(const Lesson *l)
{
    if (!l->c->selection.has_loss)
        return number(l->g, 0);
    return l->c->selection.one_column ? one_column_loss(l) : any_column_loss(l);
}

/* The sum, over the other tokens of its example, for each token. */
static Value sum_of_others(const Lesson *l, Value x)
{
    return minus(l->g, segment_spread(l->g, segment_sums(l->g, x, l->tokens_by_example), l->tokens_by_example), x);
}

/* The expected average, to the first or second order in how many cells are selected along with each. */
static Value expanded_average(const Lesson *l, Value q, AverageForm form)
{
    Graph *g = l->g;
    Value count = plus_number(g, sum_of_others(l, q), 1);
    Value terms = over(g, times(g, q, l->in[IN_VALUE]), count);
    if (form == AVERAGE_SECOND_ORDER) {
        Value variance = sum_of_others(l, times(g, q, complement(g, q)));
        terms = times(g, terms, plus_number(g, over(g, variance, times(g, count, count)), 1));
    }
    return segment_sums(g, terms, l->tokens_by_example);
}

static Value only_for(Graph *g, Operator chosen, float value)
{
    float row[OPERATORS] = {0};
    row[chosen] = value;
    return row_constant(g, row, OPERATORS);
}

/* [examples, OPERATORS]: what each operator gives when tokens are selected with these probabilities. */
static Value operator_results(const Lesson *l, Value probabilities, AverageForm form)
{
    Graph *g = l->g;
    Value q = times(g, probabilities, l->in[IN_SHARE]);
    Value count = segment_sums(g, q, l->tokens_by_example);
    Value sum = segment_sums(g, times(g, q, l->in[IN_VALUE]), l->tokens_by_example);
    Value average =
        form == AVERAGE_RATIO ? over(g, sum, plus_number(g, count, TAPAS_TINY)) : expanded_average(l, q, form);

    Value results = times(g, sum, only_for(g, OPERATOR_SUM, 1));
    results = plus(g, results, times(g, average, only_for(g, OPERATOR_AVERAGE, 1)));
    return plus(g, results, times(g, count, only_for(g, OPERATOR_COUNT, 1)));
}

/* How far the expected result is from the answer. `aggregating` holds the operators' logits, with NONE ruled out. */
static Value answer_error(const Lesson *l, Value aggregating)
{
    Graph *g = l->g;
    const TapasWeakSupervision *w = &l->c->weak;
    Value results = operator_results(l, sigmoid(g, l->logits.tokens), w->average);
    Value expected = row_sums(g, times(g, results, row_softmax(g, scaled(g, aggregating, 1 / w->temperature))));
    Value error = minus(g, expected, l->in[IN_NUMBER]);
    if (!w->normalised)
        return error;
    Value size = map(g, FUNCTION_ABS, expected, NO_VALUE);
    size = map(g, FUNCTION_MAX, size, map(g, FUNCTION_ABS, l->in[IN_NUMBER], NO_VALUE));
    return over(g, error, detach(g, plus_number(g, size, TAPAS_TINY)));
}

/* The example's operator, or NONE if it is given none. */
static Value given_operator(const Lesson *l)
{
    return map(l->g, FUNCTION_MAX, l->in[IN_LABEL], number(l->g, OPERATOR_NONE));
}

/* An answer that is a number teaches an operator, through its result. Any other teaches its cells and its operator.
 * Where it could be either, the model's own leaning decides. */
static Value weak_loss(const Lesson *l)
{
    Graph *g = l->g;
    const TapasWeakSupervision *w = &l->c->weak;
    Value aggregating = plus(g, l->logits.operators, only_for(g, OPERATOR_NONE, -INFINITY));
    Value log_total = row_log_sum_exp(g, l->logits.operators);
    Value log_mass = minus(g, row_log_sum_exp(g, aggregating), log_total);
    Value leans_to_cells = complement(g, exceeds(g, log_mass, logf(w->preference)));
    Value aggregates = times(g, l->in[IN_HAS_NUMBER], complement(g, times(g, leans_to_cells, l->has_cells)));
    Value selects = complement(g, aggregates);

    Value operator_loss = times(g, selects, cross_entropy(g, l->logits.operators, given_operator(l)));
    operator_loss = scaled(g, minus(g, operator_loss, times(g, aggregates, log_mass)), l->c->operator_weight);
    Value answer_loss = huber(g, times(g, aggregates, answer_error(l, aggregating)), w->huber_delta);
    Value within_reach = complement(g, exceeds(g, answer_loss, w->cutoff));
    Value rest = times(g, within_reach, plus(g, operator_loss, scaled(g, answer_loss, w->weight)));
    return plus(g, times(g, selects, selection_loss(l)), rest);
}

static Value answer_loss(const Lesson *l)
{
    if (l->c->weak.on)
        return weak_loss(l);
    Value loss = selection_loss(l);
    if (l->c->operators == 0)
        return loss;
    return plus(l->g, loss,
                scaled(l->g, cross_entropy(l->g, l->logits.operators, l->in[IN_LABEL]), l->c->operator_weight));
}

/* Whether the likeliest operator, on the selected cells, gives the example's number to four digits. */
static Value result_is_right(const Lesson *l, Value selected, Value chosen)
{
    Graph *g = l->g;
    Value results = operator_results(l, selected, AVERAGE_RATIO);
    Value result = row_sums(g, times(g, results, equals(g, chosen, column_numbers(g, OPERATORS))));
    Value error = map(g, FUNCTION_ABS, minus(g, result, l->in[IN_NUMBER]), NO_VALUE);
    Value slack = scaled(g, map(g, FUNCTION_ABS, l->in[IN_NUMBER], NO_VALUE), 1e-4F);
    Value close = complement(g, map(g, FUNCTION_GREATER, error, slack));
    return times(g, close, times(g, l->in[IN_HAS_NUMBER], exceeds(g, chosen, OPERATOR_NONE)));
}

/* Exactly the answer's cells, and its operator; or, if no operator is known, its number. */
static Value answer_is_right(const Lesson *l)
{
    Graph *g = l->g;
    Value of_cells = exceeds(g, segment_means(g, sigmoid(g, l->logits.tokens), l->tokens_by_cell), 0.5F);
    Value selected = segment_spread(g, of_cells, l->tokens_by_cell);
    Value mistakes = times(g, complement(g, equals(g, selected, l->in[IN_IS_ANSWER])), l->in[IN_SHARE]);
    Value cells_right = equals(g, segment_sums(g, mistakes, l->tokens_by_example), number(g, 0));
    if (l->c->operators == 0)
        return cells_right;
    Value chosen = row_argmax(g, l->logits.operators);
    if (!l->c->weak.on)
        return times(g, cells_right, equals(g, chosen, l->in[IN_LABEL]));
    cells_right = times(g, cells_right, times(g, l->has_cells, equals(g, chosen, given_operator(l))));
    return plus(g, cells_right, result_is_right(l, selected, chosen));
}

Value tapas_loss(Graph *g, const Model *model, const ModelInputs *inputs, LossTerms terms)
{
    const TapasShape *c = model->shape;
    assert(c->architecture != TAPAS_BARE);
    if (c->architecture == TAPAS_MASKED_LM)
        return head_loss(g, inputs->head, inputs->labels, terms);
    if (c->architecture == TAPAS_CLASSIFIER) {
        Value right = equals(g, row_argmax(g, inputs->logits.classes), inputs->extra[IN_LABEL]);
        return loss_totals(g, cross_entropy(g, inputs->logits.classes, inputs->extra[IN_LABEL]), right);
    }
    Lesson lesson = {g,
                     c,
                     inputs->extra,
                     inputs->logits,
                     .tokens_by_cell = tapas_segments(g, inputs, IN_CELL),
                     .tokens_by_example = tapas_segments(g, inputs, IN_EXAMPLE),
                     .cells_by_example = tapas_segments(g, inputs, IN_CELL_EXAMPLE)};
    lesson.has_cells = exceeds(g, segment_sums(g, inputs->extra[IN_IS_ANSWER], lesson.tokens_by_example), 0);
    Value right = answer_is_right(&lesson);
    return loss_totals(g, answer_loss(&lesson), right);
}
