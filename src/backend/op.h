/* The ops that every back end implements, and the contract of each. graph/op_info.c says how the compiler treats them.
 *
 * Every operand is a row-major matrix. Examples lie end to end along the rows, so there is no padding. An op's comment
 * gives its formula, and the enum after it names its inputs, then its outputs if it has several. Operands in [brackets]
 * are optional (data == NULL). Outputs are overwritten, and may alias an input of the same type only where stated.
 *
 * Operands are F32 unless a type is given. A "stored" one may also be BF16, F16 or Q8_0. One marked * may be BF16,
 * whatever the others are: an input is widened exactly, and an output is the F32 result rounded to nearest even.
 *
 * A result depends on the operands and attributes alone: never on the thread count, timing, addresses or strides, or on
 * what the outputs and the scratch held before. Any dimension may be 0. */
#pragma once

#include "base/dtype.h"

/* For each X(KIND, name), every back end must define run_name(), and graph/op_info.c name_info, or the build fails. */
#define FOR_EACH_OP(X)                           \
    X(OP_FILL, fill)                             \
    X(OP_ADD, add)                               \
    X(OP_ADD_BIAS, add_bias)                     \
    X(OP_ACCUMULATE, accumulate)                 \
    X(OP_COLUMN_SUMS, column_sums)               \
    X(OP_EMBEDDING, embedding)                   \
    X(OP_EMBEDDING_GRAD, embedding_grad)         \
    X(OP_SCATTER, scatter)                       \
    X(OP_MATMUL, matmul)                         \
    X(OP_RMS_NORM, rms_norm)                     \
    X(OP_RMS_NORM_GRAD, rms_norm_grad)           \
    X(OP_LAYER_NORM, layer_norm)                 \
    X(OP_LAYER_NORM_GRAD, layer_norm_grad)       \
    X(OP_ROTARY, rotary)                         \
    X(OP_ACTIVATION, activation)                 \
    X(OP_ACTIVATION_GRAD, activation_grad)       \
    X(OP_ATTENTION, attention)                   \
    X(OP_ATTENTION_GRAD, attention_grad)         \
    X(OP_CROSS_ENTROPY, cross_entropy)           \
    X(OP_CROSS_ENTROPY_GRAD, cross_entropy_grad) \
    X(OP_SUMMARIZE_LOGITS, summarize_logits)     \
    X(OP_MERGE_SUMMARIES, merge_summaries)       \
    X(OP_MAP, map)                               \
    X(OP_REDUCE_ROWS, reduce_rows)               \
    X(OP_SUM_SQUARES, sum_squares)               \
    X(OP_CLIP, clip)                             \
    X(OP_SGD, sgd)                               \
    X(OP_ADAM, adam)                             \
    X(OP_MOMENTUM, momentum)                     \
    X(OP_TRACK_SQUARES, track_squares)           \
    X(OP_ADAFACTOR, adafactor)                   \
    X(OP_ADAFACTOR_SQUARES, adafactor_squares)

#define OP_ENUMERATOR(kind, name) kind,
typedef enum { FOR_EACH_OP(OP_ENUMERATOR) OP_KIND_COUNT } OpKind;

/* Device memory: only a back end may dereference `data`. */
typedef struct {
    void *data;
    int64_t rows, cols;
    int64_t stride; /* elements from one row to the next; at least cols */
    DType type;
} Tensor;

/* A Q8_0 tensor is never a view. It is aligned to 16 bytes, and its cols and stride are whole blocks. */
static inline Tensor q8_scales(const Tensor *q8)
{
    Tensor scales = {(char *)q8->data + q8->rows * q8->stride, q8->rows, q8->cols / Q8_BLOCK, q8->stride / Q8_BLOCK,
                     TYPE_F16};
    return scales;
}

/* Dropout masks are never stored. An op with dropout takes `row_keys`, U64 [rows, 1], which encode the seed, the step
 * and each token's position in the global batch. Element (r, c) is dropped when
 *
 *     random_element(random_fold(row_keys[r], site), first + c) < dropout_threshold(rate)
 *
 * and is otherwise multiplied by 1 / (1 - rate). With a rate of 0, `row_keys` is absent. */
typedef struct {
    float rate;
    uint64_t site;
    int64_t first; /* under tensor parallelism, the global index of this rank's first column, or head */
} Dropout;

static inline uint32_t dropout_threshold(float rate)
{
    return (uint32_t)((double)rate * 0x1p32);
}

/* OP_FILL: out = value. It has no inputs. */

/* OP_ADD: out* = [addend +] scale * dropout(x*). This is also the cast. out may alias x or addend. */
enum { ADD_X, ADD_ADDEND, ADD_ROW_KEYS };

/* OP_ADD_BIAS: out[r] = x[r] + row, which is [1, cols]. out may alias x. */
enum { BIAS_X, BIAS_ROW };

/* OP_ACCUMULATE sums micro-batches. `terms` stacks one or more matrices of out's shape. The first [count] of them, or
 * else one, are added to out in order; if `first` is not 0, out starts from zero. Both are I32 [1, 1]. */
enum { ACCUMULATE_TERMS, ACCUMULATE_FIRST, ACCUMULATE_COUNT };

/* OP_COLUMN_SUMS: out[0, c] = [addend[0, c] +] sum over r of x*[r, c], added in double. out may alias addend. */
enum { COLUMN_SUMS_X, COLUMN_SUMS_ADDEND };

/* OP_EMBEDDING: out[r] = table[ids[r] - first_id], or 0 if the stored table has no such row. ids is I32 [rows, 1]. */
enum { EMBEDDING_TABLE, EMBEDDING_IDS };

/* OP_EMBEDDING_GRAD: out[i] = [addend[i] +] the sum, in row order, of the dy[r] with ids[r] - first_id == i. out may
 * alias addend, and then the rows that no id names are not touched. */
enum { EMBEDDING_GRAD_DY, EMBEDDING_GRAD_IDS, EMBEDDING_GRAD_ADDEND };

/* OP_SCATTER: out[ids[r]] = x[r], for distinct ids. The other rows of out keep their values. */
enum { SCATTER_X, SCATTER_IDS };

/* OP_MATMUL: c = [addend +] op(a) op(b) [+ bias in every row], where op transposes as the attributes say, and b is
 * stored. c may alias addend. Or a and b are both BF16, accumulated in F32; then c may be BF16 too if there is no
 * addend, and a GPU may round before and after the bias. A GPU's rounding may also depend on the rows' alignment, up to
 * 16 bytes. */
enum { MATMUL_A, MATMUL_B, MATMUL_ADDEND, MATMUL_BIAS };

/* OP_RMS_NORM: y* = x * r * weight, where r = 1 / sqrt(mean(x^2) + epsilon) for each row. stats is r, [rows, 1].
 * OP_LAYER_NORM: the same of x - mean(x), [+ bias]. stats is r and that mean, [rows, 2].
 *
 * An RMS norm takes a weight that is smaller in size than LEAST_NORM_WEIGHT as that much. No sum can tell it from 0,
 * and y can then always be divided by it. So its gradient needs only y, which the next matmul's needs anyway, and not
 * x. */
enum { NORM_X, NORM_WEIGHT, NORM_BIAS };
enum { NORM_Y, NORM_STATS };
#define LEAST_NORM_WEIGHT 0x1p-60F

/* OP_RMS_NORM_GRAD: `saved` is y*. With w = weight and n = y / w, dx = [addend +] r * (dy * w - n * mean(dy * w * n)).
 * OP_LAYER_NORM_GRAD: `saved` is x. With n = (x - mean) * r, dx = [addend +] r * (dy * w - mean(dy * w) - n * mean(dy *
 * w * n)).
 * In both, [dweight] = sum over rows of dy* * n; [dx_copy] is dx in BF16; and dx may alias dy or addend. */
enum { NORM_GRAD_DY, NORM_GRAD_SAVED, NORM_GRAD_WEIGHT, NORM_GRAD_STATS, NORM_GRAD_ADDEND };
enum { NORM_GRAD_DX, NORM_GRAD_DWEIGHT, NORM_GRAD_DX_COPY };

/* OP_ROTARY is RoPE. In each head of x*, pair i < rotary_dim / 2 is rotated. positions is I32 [rows, 1].
 *
 *     as in GPT-J           (2i, 2i + 1), by positions[r] * 10000^(-2i / rotary_dim), taken in double
 *     with [frequencies]    (i, i + rotary_dim / 2), by the F32 product positions[r] * frequencies[0, i], as in
 *                           transformers' Llama, and multiplied by `scale`. rotary_dim is then the whole head
 *
 * `inverse` rotates back, which is the gradient. out* may alias x. */
enum { ROTARY_X, ROTARY_POSITIONS, ROTARY_FREQUENCIES };

/* OP_ACTIVATION: out* = dropout(f(x*) [* up*]). */
enum { ACTIVATION_X, ACTIVATION_UP, ACTIVATION_ROW_KEYS };

/* OP_ACTIVATION_GRAD: dx* and, with `up`, dup*, given dy*. [y*] is OP_ACTIVATION's result again, to the bit. dx may
 * alias x, dup may alias up, and y may alias dy. */
enum { ACTIVATION_GRAD_DY, ACTIVATION_GRAD_X, ACTIVATION_GRAD_UP, ACTIVATION_GRAD_ROW_KEYS };
enum { ACTIVATION_GRAD_DX, ACTIVATION_GRAD_DUP, ACTIVATION_GRAD_Y };

/* OP_ATTENTION: softmax attention over packed examples. As in FlashAttention, the scores are never stored.
 *
 * Example e has the rows [q_offsets[e], q_offsets[e + 1]) of q, and likewise of k and v; head h has the h-th of `heads`
 * equal ranges of columns. The example's key j is at position j, and its query i at position p = i [+ q_starts[e]].
 * With d = j - p:
 *
 *     visible   unless (causal and d > 0) or (window > 0 and |d| > window)
 *     logit     scale * q.k, or with a soft cap, cap * tanh(scale * q.k / cap),  where both are positive
 *     score     logit [+ bias[buckets[clamp(d, -R, R) + R], h]],  where buckets has 2R + 1 rows
 *     lse       log of the sum of exp(score) over the visible keys, [queries, heads]
 *     out       sum of dropout(exp(score - lse)) * v
 *
 * In grouped-query attention, k, v, dk and dv have heads / group ranges of columns, and query head h uses range
 * h / group. The bias, lse and dropout stay per query head. dk and dv sum over a group in the order of its heads.
 *
 * With a block size, each key stands for a block of queries and all are visible: p = min(i / block size, keys - 1).
 *
 * One softmax can span two sets of keys: the out and lse of the first set are given as the "prior" of the second. It
 * counts as one more visible key, never dropped, whose score is its lse and whose v is its out, which the result may
 * alias. An extra logit is a prior of zeros.
 *
 * Dropout's row key is random_fold(random_fold(row_keys[query's row], site), first + h), and its column is j. A query
 * that sees no key gives out = 0 and lse = -inf. Rows of k and v beyond the last that any query of the example sees are
 * never read, so a KV cache need not be initialised.
 *
 * q, k, v, out and the prior's out, and in the gradient d_out, dq, dk and dv, are all F32 or all BF16. With BF16 the
 * probabilities and the scores' gradients may be rounded to it before they are multiplied.
 *
 * OP_ATTENTION_GRAD takes no prior: for each set of keys under one softmax, `out` and `lse` are those of the whole. */
typedef enum {
    ATTENTION_Q,
    ATTENTION_K,
    ATTENTION_V,
    ATTENTION_Q_OFFSETS, /* I32 [examples + 1, 1], from 0 to the rows of q */
    ATTENTION_K_OFFSETS, /* the same for k and v */
    ATTENTION_Q_STARTS,  /* optional, I32 [examples, 1] */
    ATTENTION_BIAS,      /* optional, [bucket count, heads] */
    ATTENTION_BUCKETS,   /* optional, I32 [2R + 1, 1] */
    ATTENTION_ROW_KEYS,  /* optional, U64 [queries, 1] */
    ATTENTION_OUT,       /* the prior's, if there is one; for the gradient, the forward result */
    ATTENTION_LSE,       /* the same */
    /* The gradient also takes: */
    ATTENTION_D_OUT,
    ATTENTION_D_LSE, /* optional */
    OP_MAX_INPUTS
} AttentionInput;
enum { ATTENTION_RESULT, ATTENTION_RESULT_LSE };
enum { ATTENTION_DQ, ATTENTION_DK, ATTENTION_DV, ATTENTION_DBIAS /* optional */, OP_MAX_OUTPUTS };

/* OP_CROSS_ENTROPY: the statistics of each row of logits, [rows, STAT_COUNT], against labels, I32 [rows, 1].
 * OP_CROSS_ENTROPY_GRAD also takes those and a scale: out* = scale[0] * (exp(logits - lse) * (1 + 2 z_weight z) -
 * target), which may alias logits. In both, a row whose label is negative gives zeros.
 *
 * With a split vocabulary, a rank has the logits of only some ids (see LossTerms), which is all that the gradient
 * needs. OP_SUMMARIZE_LOGITS reduces them to [rows, SUMMARY_COUNT]. In place of logits, OP_MERGE_SUMMARIES takes the
 * summaries of all ranks side by side, in the order of their ids, and gives the statistics. Both take the labels too.
 */
enum { LOSS_LOGITS, LOSS_LABELS, LOSS_STATS, LOSS_SCALE };

/* OP_MAP: out = function(a [, b]), element by element. An operand with one row or one column is broadcast. */
enum { MAP_A, MAP_B };

/* OP_REDUCE_ROWS: out[r, 0] = the reduction of row r of x, computed in double. */
enum { REDUCE_X };

/* OP_SUM_SQUARES: sums of (x [* clip[CLIP_SCALE]])^2, over each band of `band_rows` rows ([of_bands], [bands, 1]), and
 * optionally over each row ([1, rows]) and each band's columns ([bands, cols]). No sum spans two bands, so ranks that
 * hold whole bands get the sums that one process would. */
enum { SQUARES_X, SQUARES_CLIP };
enum { SQUARES_OF_BANDS, SQUARES_OF_ROWS, SQUARES_OF_COLUMNS };

/* OP_CLIP: gradient clipping. out is [1, CLIP_COUNT]: norm = sqrt(sum of squares[0, :]); scale = min(1, limit /
 * (norm + 1e-6)), or 1 if limit is 0; and skip = 1 if norm or loss[0, 0] is not finite, else 0. */
enum { CLIP_IN_SQUARES, CLIP_IN_LOSS };

/* The optimizer ops take these, update their outputs in place, and do nothing at all if the step is skipped. Below,
 * g = gradient * clip[CLIP_SCALE], and rms = max(1e-3, sqrt(weight_squares[0] / terms)), or 1 without weight_squares.
 */
enum {
    UPDATE_GRADIENT,
    UPDATE_CLIP,           /* OP_CLIP's result */
    UPDATE_HYPER,          /* [1, HYPER_COUNT] */
    UPDATE_WEIGHT_SQUARES, /* optional, [1, 1]: the sum of w^2 over the whole tensor */
    UPDATE_SHIFT,          /* optional, [1, cols]: Adam adds it to every row of the updated weight */
    /* Adafactor's: */
    UPDATE_MEANS,        /* of g^2, in g's shape; or if factored, of its rows, [1, rows] */
    UPDATE_COLUMN_MEANS, /* [1, cols], if factored */
    UPDATE_MEAN_OF_ROWS, /* [1, 1], if factored */
    UPDATE_SQUARES,      /* [1, 1]: the sum of U^2 over the whole tensor */
};

/* OP_SGD: w = w * (1 - lr * weight_decay) - lr * g. */

/* OP_ADAM: m = beta1 m + (1 - beta1) g, and v = beta2 v + (1 - beta2) g^2. Then, with decay = 1 - lr * weight_decay and
 * a = lr * bias_correction * rms * step_scale:
 *
 *     w = (w - a * m / (sqrt(v) + epsilon)) * decay;   or, as_torch,
 *     w = w * decay - a * m / (sqrt(v) + epsilon * epsilon_scale) [+ shift] */
enum { ADAM_WEIGHT, ADAM_M, ADAM_V };

/* OP_MOMENTUM: buffer = beta1 buffer + (1 - beta1) g, and then nesterov = beta1 buffer + (1 - beta1) g. */
enum { MOMENTUM_BUFFER, MOMENTUM_NESTEROV };

/* OP_TRACK_SQUARES: Adafactor's second moment, out = beta2 * out + (1 - beta2) * (u + epsilon), with this step's beta2.
 * u is g^2; or, if `terms` is not 0, the first operand holds sums of so many squares, and u is their mean. */

/* OP_ADAFACTOR: with V = means, or if factored means[r] * column_means[c] / mean_of_rows[0]; U = g / sqrt(V); and
 * a = lr * rms:  w = w * (1 - a * weight_decay) - a * U / max(1, sqrt(squares[0] / terms)).
 * OP_ADAFACTOR_SQUARES: the sum of U^2 over each band, in OP_SUM_SQUARES' order, even in a skipped step. */

/* Columns of the small F32 operands. */
enum {
    STAT_LOSS,    /* lse - target.logits + z_weight z^2; target = (1 - smoothing) onehot(label) + smoothing / cols */
    STAT_LSE,     /* log of the sum of exp(logits) */
    STAT_Z,       /* lse, less the largest logit if z_from_max */
    STAT_CORRECT, /* 1 if the first largest logit is the label's */
    STAT_COUNTED, /* 1 */
    STAT_COUNT
};
enum {
    SUMMARY_PEAK,    /* the largest logit */
    SUMMARY_MASS,    /* the sum of exp(logits - peak) */
    SUMMARY_SUM,     /* of the logits; 0 without smoothing */
    SUMMARY_TARGET,  /* the label's logit; 0 if another rank has it */
    SUMMARY_CORRECT, /* as STAT_CORRECT, among these logits */
    SUMMARY_COUNT
};
enum { CLIP_NORM, CLIP_SCALE, CLIP_SKIP, CLIP_COUNT };
enum {
    HYPER_LR,
    HYPER_BIAS_CORRECTION,
    HYPER_BETA2,
    HYPER_EPSILON_SCALE,
    HYPER_COUNT
}; /* the hyperparameters that change from step to step */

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
    /* With a split vocabulary: the id of the first column, and the number of ids on all ranks. */
    int32_t first_id, vocabulary;
} LossTerms;

typedef struct {
    Dropout dropout; /* add, activation, attention */
    /* Matmul and attention with F32 operands, on a CPU. Before it is multiplied, each row or column may be rounded to
     * multiples of 1/32,700 of its L2 norm along K, or along a slice of K. */
    bool int16;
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
            bool inverse;
            float scale;
        } rotary;
        struct {
            int heads;
            float scale;
            bool causal, extra_logit;
            int window, block_size;    /* 0 for none */
            float cap;                 /* the same */
            int max_queries, max_keys; /* of any one example: bounds for scratch, which no result depends on */
            int group;                 /* query heads that share a key/value head; 0 means 1 */
        } attention;
        struct {
            double beta1, beta2; /* 1 - beta would lose digits in float */
            double terms;        /* in a sum of squares that it is given, of which a rank's operands may be a part */
            float epsilon, weight_decay;
            float step_scale; /* multiplies this parameter's step, but not its weight decay */
            bool as_torch;
        } update;
    };
} Attributes;

typedef struct {
    OpKind kind;
    Tensor in[OP_MAX_INPUTS];
    Tensor out[OP_MAX_OUTPUTS];
    Attributes attributes;
} Op;
