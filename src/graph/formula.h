/* Small differentiable ops, for writing a loss as its formula. An operand with one row or one column is broadcast. */
#pragma once

#include "graph/graph.h"

Value number(Graph *g, float value);
Value row_constant(Graph *g, const float *values, int64_t count);
/* 0, 1, ... count - 1, in a row. */
Value column_numbers(Graph *g, int64_t count);

/* f(a), or f(a, b). */
Value map(Graph *g, Function f, Value a, Value b);

Value plus(Graph *g, Value a, Value b);
Value minus(Graph *g, Value a, Value b);
Value times(Graph *g, Value a, Value b);
Value over(Graph *g, Value a, Value b);
Value plus_number(Graph *g, Value x, float term);
Value sigmoid(Graph *g, Value x);

/* 1 or 0, with no gradient. */
Value exceeds(Graph *g, Value x, float limit);
Value equals(Graph *g, Value a, Value b);
/* 1 - x. */
Value complement(Graph *g, Value x);
/* x, as a constant: no gradient passes through it. */
Value detach(Graph *g, Value x);
/* x broadcast to the shape of `model`. No gradient passes through it either. */
Value repeated(Graph *g, Value x, Value model);

/* One number for each row. */
Value row_sums(Graph *g, Value x);
Value row_log_sum_exp(Graph *g, Value x);
Value row_argmax(Graph *g, Value x);
Value row_softmax(Graph *g, Value x);

/* One number for each column. */
Value column_sums(Graph *g, Value x);

/* A grouping of rows, such as of tokens into cells. */
typedef struct {
    Value ids; /* I32 [rows, 1]: the group of each, or -1 for none */
    Extent groups;
} Segments;

Value segment_sums(Graph *g, Value x, Segments segments);
/* Every group must have a row. */
Value segment_means(Graph *g, Value x, Segments segments);
/* The other way: each row gets the row of x for its group. */
Value segment_spread(Graph *g, Value x, Segments segments);

/* For each row of logits, against the column that `labels` numbers (F32 [rows, 1]). */
Value cross_entropy(Graph *g, Value logits, Value labels);
/* For each logit, against a label of 0 or 1. */
Value binary_cross_entropy(Graph *g, Value logits, Value labels);
/* x^2 / 2 up to delta, and a straight line beyond. */
Value huber(Graph *g, Value x, float delta);

/* The totals that head_loss() gives, from each row's loss and whether its prediction was right. */
Value loss_totals(Graph *g, Value losses, Value correct);
