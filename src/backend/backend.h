/* The contract between the graph and a device: memory, and a short list of coarse ops.
 *
 * Every operand is a row-major matrix. Examples lie end to end along the rows, so there is no padding. An op's comment
 * gives its formula and its operands in order; [brackets] mark those that may be absent (data == NULL). Outputs are
 * overwritten, never added to, and may share memory with an input only where the comment says "in place of".
 *
 * Operands are F32 unless a type is given. A "stored" one may also be BF16 or F16, and counts as the F32 of that value.
 * One that is marked * may be BF16, whatever the others are: an input counts as its F32 value, and an output is the F32
 * result rounded to nearest even. "In place of" holds only between operands of one type.
 *
 * An op's result is a function of its operands and attributes alone: never of the thread count, of timing, of
 * addresses or strides, or of what its outputs and scratch held before. Any dimension may be 0. */
#pragma once

#include "base/dtype.h"
#include "base/error.h"

/* Device memory: nothing above this header may dereference `data`. */
typedef struct {
    void *data;
    int64_t rows, cols;
    int64_t stride; /* elements from one row to the next; at least cols */
    DType type;
} Tensor;

/* Masks are remade wherever they are needed. An op with dropout takes `row_keys`, U64 [rows, 1], which stand for the
 * seed, the step and each token's place in the global batch. Element (r, c) is dropped when
 *
 *     random_element(random_fold(row_keys[r], site), first + c) < dropout_threshold(rate)
 *
 * and is otherwise multiplied by 1 / (1 - rate). With a rate of 0, `row_keys` is absent. */
typedef struct {
    float rate;
    uint64_t site;
    int64_t first; /* if the operand is a rank's part of a wider one: the number of its first column, or head */
} Dropout;

static inline uint32_t dropout_threshold(float rate)
{
    return (uint32_t)((double)rate * 0x1p32);
}

typedef enum {
    /* out = value.                                                                               () -> out */
    OP_FILL,

    /* out = [addend +] scale * dropout(x), which is also the cast. In place of x or addend.
     *                                                                      (x*, [addend], [row_keys]) -> out* */
    OP_ADD,

    /* out[r] = x[r] + bias. In place of x.                                       (x, bias [1, cols]) -> out */
    OP_ADD_BIAS,

    /* x is one or more terms of total's size, one below the other. The first count[0] of them, or else 1, are added in
     * order to total; or, if first[0] is not 0, to nothing. This is how micro-batches are summed.
     *                                                                   (x, first I32, [count I32]) -> total */
    OP_ACCUMULATE,

    /* out[0, c] = [addend[0, c] +] sum over r of x[r, c], added in double. In place of addend.
     *                                                                                    (x*, [addend]) -> out */
    OP_COLUMN_SUMS,

    /* out[r] = table[ids[r] - first_id], or 0 if it has no such row.    (table stored, ids I32 [rows, 1]) -> out */
    OP_EMBEDDING,

    /* out[i] = [addend[i] +] the sum, in row order, of the dy[r] with ids[r] - first_id == i. In place of addend, and
     * then the rows that no id names are not touched.                               (dy, ids, [addend]) -> out */
    OP_EMBEDDING_GRAD,

    /* table[ids[r]] = x[r], for distinct ids. The table's other rows stay.                (x, ids) -> table */
    OP_SCATTER,

    /* c = [addend +] op(a) op(b) [+ bias in every row], where op transposes as the attributes say. In place of addend.
     * Or a and b are both BF16, with sums in F32; then c may be BF16 too, if there is no addend. A GPU may
     * then round the product and the bias apart. Its rounding may also depend on how the operands' rows are aligned, up
     * to 16 bytes.                                   (a, b stored, [addend], [bias [1, cols]]) -> c */
    OP_MATMUL,

    /* r = 1 / sqrt(mean(x^2) + epsilon) for each row;  y = x * r * w.      (x, w [1, cols]) -> y*, r [rows, 1] */
    OP_RMS_NORM,

    /* With n = x * r:  dx = [addend +] r * (dy * w - n * mean(dy * w * n));  dw = sum over rows of dy * n.
     * dx is in place of dy or addend.                                  (dy*, x, w, r, [addend]) -> dx, [dw] */
    OP_RMS_NORM_GRAD,

    /* OP_RMS_NORM of x - mean(x), [+ bias]. Each row of `moments` is r and that mean.
     *                                                (x, w [1, cols], [bias [1, cols]]) -> y*, moments [rows, 2] */
    OP_LAYER_NORM,

    /* With n = (x - mean) * r:  dx = [addend +] r * (dy * w - mean(dy * w) - n * mean(dy * w * n));
     * dw = sum over rows of dy * n. dx is in place of dy or addend.    (dy*, x, w, moments, [addend]) -> dx, [dw] */
    OP_LAYER_NORM_GRAD,

    /* In each of `heads` equal runs of columns, the pair (2i, 2i + 1) with 2i < turned, as a complex number, is turned
     * by the angle positions[r] * 10000^(-2i / turned); or back by it, which is also the gradient. In place of x.
     *                                                                   (x*, positions I32 [rows, 1]) -> y* */
    OP_ROTARY,

    /* y = dropout(f(x) [* up]).                                            (x*, [up*], [row_keys]) -> y* */
    OP_ACTIVATION,

    /* dx is in place of x, and dup in place of up.             (dy*, x*, [up*], [row_keys]) -> dx*, [dup*] */
    OP_ACTIVATION_GRAD,

    /* Softmax attention, in tiles; the scores are never stored.          (AttentionInput) -> out, lse [queries, heads]
     *
     * Example e owns the rows [q_offsets[e], q_offsets[e + 1]) of q and likewise of k and v; head h owns the h-th
     * of `heads` equal runs of columns. The example's key j is at position j, and its query i at position
     * p = i [+ q_starts[e]]. With d = j - p:
     *
     *     visible   unless (causal and d > 0) or (window > 0 and |d| > window)
     *     match     scale * q.k, or with a cap, cap * tanh(scale * q.k / cap)
     *     score     match [+ bias[buckets[clamp(d, -R, R) + R], h]],  where buckets has 2R + 1 rows
     *     lse       log of the sum of exp(score) over the visible keys
     *     out       sum of dropout(exp(score - lse)) * v
     *
     * With a block size, the keys stand for blocks of queries, and all are visible: p = min(i / block size, keys - 1).
     *
     * The results of attention to other keys may come in as a prior. It counts as one more visible key, never dropped,
     * whose score is the prior's lse and whose v is the prior's out, so that one softmax spans both sets. `out` is in
     * place of the prior's. An extra logit is a prior of zeros.
     *
     * Dropout's row key is random_fold(random_fold(row_keys[query's row], site), first + h), and its column is j. A
     * query that sees no key gives out = 0 and lse = -inf. Rows of k and v beyond the last that any query of the
     * example sees are never read: in a decoding cache they hold anything.
     *
     * q, k, v, out and the prior's out, and in the gradient d_out, dq, dk and dv, are all F32 or all BF16. With BF16
     * the probabilities and the scores' gradients may be rounded to it before they are multiplied. */
    OP_ATTENTION,

    /* The gradients of both results, given d_out [and d_lse]. It takes no prior: for each set of keys under one
     * softmax, `out` and `lse` are those of the whole.                  (AttentionInput) -> dq, dk, dv, [dbias] */
    OP_ATTENTION_GRAD,

    /* What the loss needs of each row; a row whose label is negative gives zeros.
     *                                                  (logits, labels I32 [rows, 1]) -> stats [rows, STAT_COUNT] */
    OP_CROSS_ENTROPY,

    /* dlogits = scale[0] * (exp(logits - lse) * (1 + 2 z_weight z) - target), or 0 where the label is negative. In
     * place of logits.
     *                                                           (logits, labels, stats, scale) -> dlogits* */
    OP_CROSS_ENTROPY_GRAD,

    /* out = function(a [, b]), element by element. An operand with one row or one column is repeated to the size of
     * out.                                                                                    (a, [b]) -> out */
    OP_MAP,

    /* out[r] = the reduction of row r of x, formed in double.                            (x) -> out [rows, 1] */
    OP_REDUCE_ROWS,

    /* Sums of (x [* verdict's scale])^2: of each band of `band_rows` rows, of each row, and of each band's columns.
     * None depends on another band, so ranks that hold whole bands get the sums that one process would. (x, [verdict])
     * -> [of_bands [bands, 1]], [of_rows [1, rows], of_columns [bands, cols]] */
    OP_SUM_SQUARES,

    /* Judges a step. norm = sqrt(sum of squares[0, :]); scale = min(1, limit / (norm + 1e-6)), or 1 if limit is 0;
     * skip = 1 if norm or loss[0, 0] is not finite, else 0.        (squares, loss) -> verdict [1, VERDICT_COUNT] */
    OP_CLIP,

    /* The optimizers change their outputs where they lie, and do nothing at all if the verdict says skip. They take
     * (UpdateInput), and below g = gradient * verdict's scale, and
     * size = max(1e-3, sqrt(weight_squares[0] / terms)), or 1 if weight_squares is absent. */

    /* w = w * (1 - rate * weight_decay) - rate * g.                                             -> w */
    OP_SGD,

    /* m = beta1 m + (1 - beta1) g;  v = beta2 v + (1 - beta2) g^2;
     * with a = rate * correction * size * max(copies, 1) and kept = 1 - rate * weight_decay,
     * w = (w - a * m / (sqrt(v) + epsilon)) * kept;  or, as_torch,
     * w = (w [- bias_before]) * kept - a * m / (sqrt(v) + epsilon * spread) [+ bias_after].      -> w, m, v */
    OP_ADAM,

    /* Nesterov's: m = beta1 m + (1 - beta1) g;  ahead = beta1 m + (1 - beta1) g, with the new m.  -> m, ahead */
    OP_MOMENTUM,

    /* mean = decay * mean + (1 - decay) * (u + epsilon). u is g^2; or, if `terms` is not 0, the first operand holds
     * sums of so many squares, and u is their mean.                                                  -> mean */
    OP_TRACK_SQUARES,

    /* With V = means, or if they are factored, means[r] * column_means[c] / mean_of_rows[0]; U = g / sqrt(V); and
     * a = rate * size:  w = w * (1 - a * weight_decay) - a * U / max(1, sqrt(squares[0] / terms)).  -> w */
    OP_ADAFACTOR,

    /* The sum of U^2 over each band, as OP_SUM_SQUARES forms it, whatever the verdict says.     -> of_bands */
    OP_ADAFACTOR_SQUARES,

    OP_KIND_COUNT
} OpKind;

typedef enum {
    ATTENTION_Q,
    ATTENTION_K,
    ATTENTION_V,
    ATTENTION_Q_OFFSETS, /* I32 [examples + 1, 1], from 0 to the rows of q */
    ATTENTION_K_OFFSETS, /* the same for k and v */
    ATTENTION_Q_STARTS,  /* [I32 [examples, 1]] */
    ATTENTION_BIAS,      /* [[bucket count, heads]] */
    ATTENTION_BUCKETS,   /* [I32 [2R + 1, 1]] */
    ATTENTION_ROW_KEYS,  /* [U64 [queries, 1]] */
    ATTENTION_OUT,       /* the prior's, if there is one; for the gradient, the result */
    ATTENTION_LSE,       /* the same */
    /* The gradient also takes: */
    ATTENTION_D_OUT,
    ATTENTION_D_LSE, /* may be absent */
    OP_MAX_INPUTS
} AttentionInput;

enum { OP_MAX_OUTPUTS = 4 };

typedef enum {
    UPDATE_GRADIENT,
    UPDATE_VERDICT,
    UPDATE_RATES,
    UPDATE_WEIGHT_SQUARES,
    UPDATE_BIAS_BEFORE, /* [[1, cols]]: a bias that every row of w includes, and that has had its own update */
    UPDATE_BIAS_AFTER,
    /* Adafactor's: */
    UPDATE_MEANS,        /* of g^2, like g; or if factored, of its rows, [1, rows] */
    UPDATE_COLUMN_MEANS, /* [[1, cols]], if factored */
    UPDATE_MEAN_OF_ROWS, /* [[1, 1]], the same */
    UPDATE_SQUARES,      /* [1, 1]: the sum of U^2 over the whole tensor */
} UpdateInput;

/* Columns of the small F32 operands. */
enum {
    STAT_LOSS,    /* lse - target.logits + z_weight z^2; target = (1 - smoothing) onehot(label) + smoothing / cols */
    STAT_LSE,     /* log of the sum of exp(logits) */
    STAT_Z,       /* lse, less the largest logit if z_from_max */
    STAT_CORRECT, /* 1 if the first largest logit is the label's */
    STAT_COUNTED, /* 1 */
    STAT_COUNT
};
enum { VERDICT_NORM, VERDICT_SCALE, VERDICT_SKIP, VERDICT_COUNT };
enum { RATES_RATE, RATES_CORRECTION, RATES_DECAY, RATES_SPREAD, RATES_COUNT }; /* what changes from step to step */

typedef enum { ACTIVATION_RELU, ACTIVATION_GELU_TANH, ACTIVATION_GELU_ERF, ACTIVATION_SILU } Activation;

/* NaN passes through all but the comparisons, which give 1 or 0. */
typedef enum {
    FUNCTION_COPY,
    FUNCTION_ABS,
    FUNCTION_EXP,
    FUNCTION_TANH,
    FUNCTION_SIGMOID,
    FUNCTION_SOFTPLUS, /* log(1 + e^a) */
    /* Of two operands: */
    FUNCTION_PLUS,
    FUNCTION_MINUS,
    FUNCTION_TIMES,
    FUNCTION_OVER,
    FUNCTION_MIN,
    FUNCTION_MAX,
    FUNCTION_GREATER,
    FUNCTION_EQUAL,
} Function;

typedef enum {
    REDUCTION_SUM,
    REDUCTION_LOG_SUM_EXP,
    REDUCTION_ARGMAX, /* the column of the first largest, as a number */
} Reduction;

/* What training adds to the cross-entropy; {0} is nothing. */
typedef struct {
    float z_weight;  /* of lse^2 */
    bool z_from_max; /* of (lse - the largest logit)^2 instead, with that logit held constant */
    float smoothing; /* the share of the target that is spread evenly over all columns */
} LossTerms;

typedef struct {
    Dropout dropout; /* add, activation, attention */
    union {
        float value;       /* fill */
        float scale;       /* add */
        float epsilon;     /* norm */
        float limit;       /* clip */
        int64_t first_id;  /* gather */
        int64_t band_rows; /* sums of squares */
        Activation activation;
        Function function;
        Reduction reduction;
        LossTerms loss;
        struct {
            bool transpose_a, transpose_b;
        } matmul;
        struct {
            int heads, rotary_dim;
            bool back;
        } rotary;
        struct {
            int heads;
            float scale;
            bool causal, extra_logit;
            int window, block_size;    /* 0 for none */
            float cap;                 /* the same */
            int max_queries, max_keys; /* of any one example: bounds for scratch, which no result depends on */
        } attention;
        struct {
            double beta1, beta2; /* 1 - beta would lose digits in float */
            double terms;        /* in a sum of squares that it is given, of which a rank's operands may be a part */
            float epsilon, weight_decay;
            bool as_torch;
            int copies;
        } update;
    };
} Attributes;

typedef struct {
    OpKind kind;
    Tensor in[OP_MAX_INPUTS];
    Tensor out[OP_MAX_OUTPUTS];
    Attributes attributes;
} Op;

/* backend/link.h */
typedef struct Link Link;
typedef struct Ticket Ticket;

/* Hears of a device's fault the moment it is found. */
typedef struct FaultWatcher FaultWatcher;
struct FaultWatcher {
    void (*notice)(FaultWatcher *self, const Error *fault);
};

/* Calls take effect in the order they are made, and only `download` waits for them. One thread makes them. */
typedef struct Backend Backend;
struct Backend {
    const char *device;          /* "cpu" or "gpu" */
    const char *instruction_set; /* with the build, what decides the rounding: "avx512" */
    bool fast_in_bf16;           /* its products of BF16 operands have hardware of their own */
    int threads;
    int sharers; /* processes that draw on the same memory, of which available_memory() gives this one's share */

    /* Of a GPU. */
    const char *model;
    int cards;       /* that this process could have chosen from */
    uint64_t serial; /* the same in every process that uses this one */
    bool has_tf32;
    bool tf32; /* set by the caller: products and attention may round F32 operands to 10 bits of fraction */

    /* A device that breaks does no more work, and gives NaN for all that is downloaded. So whoever acts on what it has
     * downloaded asks backend_check() first. */
    Error fault;
    FaultWatcher *watcher; /* may be NULL */

    /* Zeroed and aligned to 64 bytes, or NULL if the device has no room. */
    void *(*allocate)(Backend *self, int64_t bytes);
    void (*release)(Backend *self, void *memory, int64_t bytes);
    int64_t (*available_memory)(Backend *self);

    void (*upload)(Backend *self, void *to, const void *host, int64_t bytes);
    void (*download)(Backend *self, void *host, const void *from, int64_t bytes);
    /* Within the device, between tensors of one size and of any one type. An absent `from` is zeros. */
    void (*copy)(Backend *self, Tensor from, Tensor to);

    /* Working memory that is enough for `op` and for the same op with fewer rows. It looks at no operand's contents. */
    int64_t (*scratch_bytes)(Backend *self, const Op *op);
    /* Allocates nothing. `scratch` is aligned to 64 bytes. */
    void (*run)(Backend *self, const Op *op, void *scratch);

    /* Floating-point operations a second that large products of F32 or BF16 are measured to reach, found in a few
     * milliseconds. For estimates shown to the user, never for a choice. */
    double (*measure_speed)(Backend *self, DType type);

    /* Has the device note the time when it gets this far. Returns the number of the mark, from 0. */
    int64_t (*mark)(Backend *self);
    /* Waits, gives the seconds from the first mark to each, and forgets them. */
    void (*read_marks)(Backend *self, double *seconds);

    /* NULL if its memory is the host's, which the mesh moves by itself. All of the ranks join at once. */
    void (*new_ticket)(Backend *self, Ticket *ticket);
    Link *(*join)(Backend *self, const Ticket *ticket, int ranks, int rank);

    void (*close)(Backend *self);
};

static inline bool backend_check(const Backend *backend, Error *err)
{
    return backend->fault.kind == ERROR_NONE || failure(err, "%s", backend->fault.message);
}

/* `instruction_set` is "amx", "avx512bf16", "avx512", "avx2", "portable", or NULL for the best that this processor
 * runs. The first three differ only in products of BF16 operands. */
Backend *cpu_backend_open(int threads, const char *instruction_set, Error *err);

static inline void backend_close(Backend *backend)
{
    backend->close(backend);
}
DEFINE_AUTO(Backend, backend_close)
