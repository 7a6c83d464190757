/* What a model is written in. Each call checks its operands' shapes, adds a node and returns its result; activations
 * are [tokens, width]. Gradients, memory and the device are other layers' business. */
#pragma once

#include "graph/graph.h"

/* Names the layer that the following parameters and dropout sites belong to. */
PRINTF_LIKE(2) void enter_scope(Graph *g, const char *format, ...);
void leave_scope(Graph *g);

/* Declares the parameter "<scope>.<name>". */
Value parameter(Graph *g, const char *name, Param param);

Value embedding(Graph *g, Value table, Value ids);

/* x weight^T, for a weight stored [out, in]. */
Value linear(Graph *g, Value x, Value weight);

Value rms_norm(Graph *g, Value x, Value weight, float epsilon);
Value add(Graph *g, Value residual, Value x);
Value scaled(Graph *g, Value x, float factor);

/* f(x), times `up` if that is present. */
Value activation(Graph *g, Activation f, Value x, Value up);

/* `role` tells this site from the others in its scope. Outside training it returns x. */
Value dropout(Graph *g, Value x, float rate, const char *role);

/* A learned score for each head and bucket of distances. */
typedef struct {
    Value table;   /* [buckets, heads] */
    Value buckets; /* I32 [2R + 1, 1]: the bucket of each distance from -R to R, key less query */
} RelativeBias;

typedef struct {
    int heads;
    float scale;
    bool causal;
    RelativeBias bias;
    float dropout;
} Attention;

/* A query sees the keys of its own example. */
Value attention(Graph *g, Value q, Value k, Value v, Attention options);

/* The column sums of the cross-entropy statistics of hidden weight^T: [1, STAT_COUNT]. */
Value head_loss(Graph *g, Value hidden, Value weight, Value labels);

/* The rest is for passes. */

/* [addend +] op(a) op(b), into `out` if that is present. */
typedef struct {
    bool transpose_a, transpose_b;
    Value addend, out;
} Product;
Value matmul(Graph *g, Value a, Value b, Product options);

/* The sum of x over the runs of this phase, from the one in which `first` (I32 [1, 1]) is set. */
Value accumulate(Graph *g, Value x, Value first);

/* A fresh arena value with the shape of `model`. */
Value value_like(Graph *g, Value model);
