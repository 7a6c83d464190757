/* A computation as data: values, and a list of nodes in the order they run. Models build one through graph/ops.h,
 * passes rewrite it, and a Program gives it memory and runs it. Shapes that do not fit are our own mistakes, and
 * assert. */
#pragma once

#include "backend/backend.h"
#include "graph/params.h"

/* A dynamic dimension: a row count that each batch binds anew, such as its examples or its tokens. 0 is none. */
typedef int Extent;

/* The row count is clamp(extent + offset, 0, capacity). Memory is planned for `capacity`. */
typedef struct {
    Extent extent;
    int64_t offset, capacity;
} Rows;

typedef struct {
    Rows rows;
    int64_t cols;
    DType type;
} Shape;

/* {0} is an absent operand. */
typedef struct {
    int id;
} Value;
#define NO_VALUE ((Value){0})

typedef enum {
    HOME_ARENA,   /* lives from the node that makes it to the last that reads it */
    HOME_CARRIED, /* in the arena too, but survives from one run of its phase to the next */
    HOME_HOST,    /* the host writes or reads it, so it has a place of its own */
    HOME_PARAM,
    HOME_STATE, /* the optimizer's */
    HOME_VIEW,  /* a block of another value */
} Home;

typedef struct {
    Shape shape;
    Home home;
    int64_t index;  /* param or state: in the graph's list of them */
    void *constant; /* host: what it holds from the start, or NULL */
    Value base;     /* view */
    int64_t first_row, first_col;
    Value recomputes; /* arena: the forward value that this one recomputes, if any */
} ValueInfo;

/* Kinds of node that no back end sees: graph_lower() replaces the first five, and a Link runs the collectives, along
 * the node's axis. All but the all-reduce are asynchronous: their operands must not be touched until a NODE_WAIT. */
// clang-format off
#define FOR_EACH_GRAPH_NODE(X)                                                                                        \
    X(NODE_HEAD_LOSS, head_loss)   /* the head's matmul and the column sums of its OP_CROSS_ENTROPY */                \
    X(NODE_SPLIT, split)           /* whole -> ranges of its columns, or of its rows, which become views */           \
    X(NODE_CONCAT, concat)         /* the reverse */                                                                  \
    X(NODE_STACK, stack)           /* the same for weights, which are copied */                                       \
    X(NODE_COPY_TO_TP, copy_to_tp) /* Megatron's f: the identity, whose gradient is an all-reduce */                  \
    X(NODE_ALL_REDUCE, all_reduce) /* x -> the sum of every rank's x */                                               \
    X(NODE_ALL_TO_ALL, all_to_all) /* whole -> this rank's part of every rank's whole, stacked */                     \
    X(NODE_ALL_GATHER, all_gather) /* part -> whole, in which the part may already lie */                             \
    X(NODE_GATHER_TO_ROOT, gather_to_root)       /* part -> whole, which has no rows except on the root */            \
    X(NODE_SCATTER_FROM_ROOT, scatter_from_root) /* the reverse */                                                    \
    X(NODE_WAIT, wait)             /* takes the input and the output of the collective that it waits for */
// clang-format on
enum { LAST_OP_KIND = OP_KIND_COUNT - 1, FOR_EACH_GRAPH_NODE(OP_ENUMERATOR) NODE_KIND_COUNT };

/* Given a scale, NODE_HEAD_LOSS also computes the gradients of scale * loss. */
enum { HEAD_HIDDEN, HEAD_WEIGHT, HEAD_BIAS, HEAD_LABELS, HEAD_SCALE };
enum { HEAD_TOTALS, HEAD_DHIDDEN, HEAD_DWEIGHT, HEAD_DBIAS };
enum { WAIT_SOURCE, WAIT_RESULT };

typedef enum { PASS_FORWARD = 1, PASS_BACKWARD, PASS_UPDATE, PASS_END } Pass;

typedef struct {
    Axis axis;
    Division division;
    bool of_columns;
    int root; /* its index along the axis */
} Collective;

typedef struct {
    int kind; /* an OpKind, or one of the above */
    Value in[OP_MAX_INPUTS];
    Value out[OP_MAX_OUTPUTS];
    Attributes attributes;
    /* If not 0, the op sees each head as a row: its operands over tokens, which must be contiguous, are reshaped as the
     * first is from [tokens, heads * head_dim] to [tokens * heads, head_dim]. */
    int head_dim;
    struct {
        bool present;
        int32_t id;
    } padding; /* for an embedding: the id whose lookups pass no gradient to the table */
    int phase; /* phases run in order, each as often as the caller likes */
    int layer; /* the scope that the model added it in, or that of the forward node that it serves */
    Pass pass;
    Collective collective; /* for a collective */
} Node;

typedef ARRAY(Node) Nodes;

typedef struct {
    int64_t capacity;
    /* For tokens, which are packed example after example: */
    int longest;
    Value offsets;   /* I32 [examples + 1, 1] */
    Value positions; /* I32 [tokens, 1]: from 0 in each example; absent until a model asks for them */
    Value row_keys;  /* U64 [tokens, 1]; without them dropout is off */
    /* For blocks of tokens, which are bound whenever the offsets of those tokens are written: */
    Extent tokens;
    int block_size;
    Value block_ids; /* I32 [tokens, 1]: the row of each token's block, or -1 if its example has none */
} ExtentInfo;

typedef struct {
    char name[80];
} Layer;

/* The points of a text model that the step API exposes. States are taken after the final norm. */
typedef enum {
    HOOK_ENCODER_EMBEDDINGS,
    HOOK_ENCODER_STATES,
    HOOK_DECODER_EMBEDDINGS,
    HOOK_DECODER_STATES,
    HOOK_COUNT
} Hook;

/* Parameters and optimizer state are declared with their global shapes. Their values have this rank's local shapes. */
typedef struct {
    ARRAY(ExtentInfo) extents;
    ARRAY(ValueInfo) values;
    Nodes nodes;
    Params params, state;
    ARRAY(Value) param_values; /* in step with `params` */
    ARRAY(Layer) layers;       /* the last is being built: it prefixes parameters' names and dropout sites */
    Grid grid;                 /* of one process, until graph_tensor_parallel() */
    int phase, layer;          /* of the nodes being added */
    Pass pass;
    Value hooks[HOOK_COUNT];
} Graph;

Graph *graph_new(void);
void graph_free(Graph *g);
DEFINE_AUTO(Graph, graph_free)

Extent graph_extent(Graph *g, int64_t capacity);
/* The tokens of `examples`, at most `longest` in each. */
Extent graph_tokens(Graph *g, Extent examples, int longest, bool with_dropout);
/* The whole blocks of `size` in each example of `tokens`. Asked again, it gives the same extent. */
Extent graph_blocks(Graph *g, Extent tokens, int size);

Shape shape_fixed(int64_t rows, int64_t cols, DType type);
Shape shape_over(const Graph *g, Extent extent, int64_t cols, DType type);
bool shapes_equal(Shape a, Shape b);
int64_t shape_bytes(Shape shape);

static inline bool present(Value value)
{
    return value.id != 0;
}

static inline ValueInfo *info_of(const Graph *g, Value value)
{
    assert(present(value));
    return &g->values.items[value.id];
}

static inline Shape shape_of(const Graph *g, Value value)
{
    return info_of(g, value)->shape;
}

/* The value whose memory this one uses: itself, unless it is a view. */
Value graph_root(const Graph *g, Value value);

Value graph_value(Graph *g, Shape shape, Home home);
Value graph_constant(Graph *g, Shape shape, const void *contents);
Value graph_rows_view(Graph *g, Value base, int64_t first, int64_t count);
Value graph_columns_view(Graph *g, Value base, int64_t first, int64_t count);
/* Lets the host read a value that a node has made. */
void graph_keep(Graph *g, Value value);

Value graph_param(Graph *g, const Param *param);
Value graph_state(Graph *g, const Param *state);
/* The rows of parameter `p` that this rank updates. */
Value graph_owned_rows(Graph *g, int64_t p);

/* Adds a node to the current phase and, unless it has them, to the current layer and pass. If it has no outputs, its
 * shape rule creates them. Returns the first. */
Value graph_add(Graph *g, Node node);
/* New nodes now get the phase, layer and pass of `node`. */
void graph_follow(Graph *g, const Node *node);

/* For each value, how many inputs of nodes it is. The caller frees the list. */
int *graph_count_readers(const Graph *g);

/* Takes the nodes out, for a pass that adds them back, changed. The caller frees them. */
Nodes graph_take_nodes(Graph *g);
