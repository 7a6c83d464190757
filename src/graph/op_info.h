/* All that the compiler knows about each kind of node. Passes read it here instead of listing kinds themselves.
 *
 * No property has a default: zero means "not stated", and tests/unit/test_graph.c fails on it. */
#pragma once

#include "graph/graph.h"

/* The types that an operand may have, which autocast follows. graph_add() rejects an operand that has none. */
typedef enum {
    AS_F32 = 1,
    AS_BF16 = 2, /* on its own, autocast casts the operand if need be */
    AS_EITHER = AS_F32 | AS_BF16,
    AS_BF16_IF_POSSIBLE = AS_EITHER | 4, /* autocast picks BF16 unless another node needs F32 */
    AS_STORED = 8,                       /* a flag: a frozen weight may stay in the 16-bit type of its file */
    AS_INDEX = 16,                       /* ids, offsets, dropout keys or frequencies: never cast, and never split */
    AS_BF16_COPY = AS_BF16 | 32, /* an optional copy of the first output, which autocast asks for in place of a cast */
    AS_SAVED = 64,               /* a flag: a tensor that is saved for the backward pass may be rounded to BF16 */
} OperandTypes;

/* The inputs that the memory plan may overwrite with an output: ALIASES(a) | ALIASES(b), or NO_ALIAS. */
#define ALIASES(input) (1U << (input))
#define NO_ALIAS ALIASES(OP_MAX_INPUTS)

/* What passes/tensor_parallel.c does with the node. */
typedef enum {
    TP_RULE_REPLICATED = 1, /* it needs whole operands, and every rank computes the same result */
    TP_RULE_COLUMNWISE,     /* columns are independent: all operands but indices are split alike */
    TP_RULE_ROTARY,         /* the same by heads, whose count is an attribute */
    TP_RULE_ATTENTION,      /* the same */
    TP_RULE_NORM,           /* replicated; or if it is per head, split by heads, which all share its weight */
    TP_RULE_MATMUL,         /* column-parallel, or row-parallel with an all-reduce */
    TP_RULE_EMBEDDING,      /* column-wise, or split over the vocabulary with an all-reduce */
    TP_RULE_HEAD_LOSS,      /* split over the vocabulary */
} TpRule;

/* Whether the backward pass computes the node's results again, instead of having them kept. */
typedef enum {
    ALWAYS_KEPT = 1,
    RECOMPUTED_IF_CHECKPOINTING,
    RECOMPUTED_IF_SHORT_OF_MEMORY, /* under FSDP too */
    ALWAYS_RECOMPUTED
} RecomputeRule;

/* The backward pass in progress. Both arrays are indexed by the id of a forward value. */
typedef struct {
    Graph *g;
    bool *requires_grad;
    Value *gradients;     /* the sum of the contributions so far */
    Value *whole_softmax; /* for attention results that became a prior, the results over all keys */
} Backward;

/* For plans and profiles, never for a choice that affects results. */
typedef struct {
    double flops; /* of matmuls and attention only */
    double bytes; /* read and written, or for a collective, sent by this rank */
} OpCost;

/* A node with the sizes of one batch. */
typedef struct {
    const Node *node;
    const Tensor *in, *out;
    Grid grid;
} BoundNode;

typedef struct {
    const char *name; /* in traces and profiles */
    OperandTypes in[OP_MAX_INPUTS];
    struct {
        OperandTypes types;
        unsigned aliases;
    } out[OP_MAX_OUTPUTS];
    /* Creates the outputs of a node that was added without any. */
    void (*shape)(Graph *g, Node *node);
    /* Adds the nodes that pass dy, the gradient of the first output, on to the inputs. */
    void (*gradient)(Backward *b, const Node *node, Value dy);
    TpRule tensor_parallel;
    RecomputeRule recompute;
    OpCost (*cost)(BoundNode bound);
} OpInfo;

const OpInfo *op_info(int kind);

/* True for comparisons, argmax and detach(), whose results are constants to the backward pass. */
bool op_stops_gradient(const Node *node);

/* The shape of an element-wise result. An operand with one row or one column is repeated. */
Shape broadcast_shape(Shape a, Shape b);
