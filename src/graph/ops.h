/* What a model is written in. Each call checks its operands' shapes, adds a node and returns its result; activations
 * are [tokens, width]. Gradients, memory and the device are other layers' business. */
#pragma once

#include "graph/graph.h"

/* Names the layer that the following parameters and dropout sites belong to. A layer is also the unit of activation
 * checkpointing and of FSDP. */
PRINTF_LIKE(2) void enter_scope(Graph *g, const char *format, ...);
void leave_scope(Graph *g);

/* Declares the parameter "<scope>.<name>". */
Value parameter(Graph *g, const char *name, Param param);

/* Marks x as this hook of the model, and returns it. */
Value hook(Graph *g, Hook place, Value x);

Value embedding(Graph *g, Value table, Value ids);
/* As PyTorch's padding_idx: looking up that id gives the table no gradient. A negative one is none. */
Value embedding_with_padding(Graph *g, Value table, Value ids, int32_t padding_idx);

/* x weight^T, for a weight stored [out, in]. */
Value linear(Graph *g, Value x, Value weight);

/* x weight, for a weight stored [in, out]. */
Value linear_in_out(Graph *g, Value x, Value weight);

/* Splits x's columns into `count` equal views, at most OP_MAX_OUTPUTS. Every part must be used. */
void split_columns(Graph *g, Value x, int count, Value *parts);

/* x plus `bias`, [1, width], in every row. Without a bias it returns x. */
Value add_bias(Graph *g, Value x, Value bias);

Value layer_norm(Graph *g, Value x, Value weight, Value bias, float epsilon);
Value rms_norm(Graph *g, Value x, Value weight, float epsilon);
/* QK-norm: normalizes each head of x on its own. All share `weight`, which is as wide as one. x must not be a view. */
Value rms_norm_per_head(Graph *g, Value x, Value weight, float epsilon);
Value add(Graph *g, Value residual, Value x);
Value scaled(Graph *g, Value x, float factor);

/* f(x), times `up` if that is present. */
Value activation(Graph *g, Activation f, Value x, Value up);

/* `role` tells this site from the others in its scope. Outside training it returns x. */
Value dropout(Graph *g, Value x, float rate, const char *role);

/* The position of each of x's tokens in its example: I32 [tokens, 1]. */
Value token_positions(Graph *g, Value x);

/* RoPE, with interleaved pairs, on the first `rotary_dim` values of each head. */
Value rotary(Graph *g, Value x, int heads, int rotary_dim);

/* RoPE that pairs the two halves of each head, given the inverse frequencies, [1, head_dim / 2]. The result is
 * multiplied by `scale`. */
Value rotary_halves(Graph *g, Value x, Value frequencies, float scale);

/* A row for each whole block of `size` tokens in an example: their sum. Leftover tokens join the last block. */
Value block_sums(Graph *g, Value x, int size);

/* A learned score for each head and bucket of distances. */
typedef struct {
    Value table;   /* [buckets, heads] */
    Value buckets; /* I32 [2R + 1, 1]: the bucket of each distance from -R to R, key less query */
} RelativeBias;

typedef struct {
    int heads;
    float scale;
    bool causal;
    int window;       /* if not 0, the farthest key that a query sees */
    float cap;        /* if not 0, s = scale * q.k becomes cap * tanh(s / cap) */
    bool extra_logit; /* the softmax has one more logit, fixed at 0, that has no value */
    RelativeBias bias;
    float dropout;
    /* A second set of keys under the same softmax: one for each block of the queries, from block_sums(). Every query
     * sees them all, and their bias goes by the distance in blocks. */
    struct {
        Value k, v;
        RelativeBias bias;
    } blocks;
} Attention;

/* A query sees the keys of its own example. If k and v are narrower than q, neighbouring query heads share them. */
Value attention(Graph *g, Value q, Value k, Value v, Attention options);

/* The logits are hidden weight^T [+ bias]. A model leaves them to its caller, who may never want them all at once. */
typedef struct {
    Value hidden, weight, bias;
} Head;

Value head_logits(Graph *g, Head head);

/* The column sums of the cross-entropy statistics of the head's logits: [1, STAT_COUNT]. */
Value head_loss(Graph *g, Head head, Value labels, LossTerms terms);

/* The rest is for passes. */

/* [addend +] op(a) op(b) [+ bias], into `out` if that is present. */
typedef struct {
    bool transpose_a, transpose_b;
    Value addend, bias, out;
} MatmulOptions;
Value matmul(Graph *g, Value a, Value b, MatmulOptions options);

/* The sum of x over the runs of this phase, from the one in which `first` (I32 [1, 1]) is set. */
Value accumulate(Graph *g, Value x, Value first);

/* A fresh arena value with the shape of `model`. */
Value value_like(Graph *g, Value model);
