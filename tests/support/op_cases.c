/* The table. Sizes are odd, and fall on both sides of the sizes at which a back end is likely to cut its work. */
#include "support/op_cases.h"

#define PRODUCT(a, b) .attributes.matmul = {.transpose_a = (a), .transpose_b = (b)}
#define PRODUCTS(m, n, k, with)                                                                          \
    {OP_MATMUL, m, n, k, with, PRODUCT(false, true)}, {OP_MATMUL, m, n, k, with, PRODUCT(false, false)}, \
        {OP_MATMUL, m, n, k, with, PRODUCT(true, false)},                                                \
    {                                                                                                    \
        OP_MATMUL, m, n, k, with, PRODUCT(true, true)                                                    \
    }

/* No rows, no columns, one element, ragged, whole vectors, many rows, long rows. */
#define SHAPES(op, ...)                                                                                  \
    {op, 0, 5, __VA_ARGS__}, {op, 3, 0, __VA_ARGS__}, {op, 1, 1, __VA_ARGS__}, {op, 7, 37, __VA_ARGS__}, \
        {op, 5, 64, __VA_ARGS__}, {op, 331, 131, __VA_ARGS__},                                           \
    {                                                                                                    \
        op, 2, 20011, __VA_ARGS__                                                                        \
    }

#define ACTIVATIONS(...)                                                             \
    {OP_ACTIVATION, __VA_ARGS__, .attributes.activation = ACTIVATION_RELU},          \
        {OP_ACTIVATION, __VA_ARGS__, .attributes.activation = ACTIVATION_GELU_TANH}, \
        {OP_ACTIVATION, __VA_ARGS__, .attributes.activation = ACTIVATION_GELU_ERF},  \
    {                                                                                \
        OP_ACTIVATION, __VA_ARGS__, .attributes.activation = ACTIVATION_SILU         \
    }

#define MAPS(f)                                                                                     \
    {OP_MAP, 31, 33, .attributes.function = (f), .spread = 3},                                      \
        {OP_MAP, 7, 37, .options = WITH_COLUMN | WITH_ROW | WITH_TIES, .attributes.function = (f)}, \
    {                                                                                               \
        OP_MAP, 5, 19, .options = WITH_NAN, .attributes.function = (f), .spread = 20                \
    }

#define HEADS(count, key_size, value_size, ...) \
    .cols = (key_size), .depth = (value_size), .attributes.attention = {.heads = (count), __VA_ARGS__}
#define SCALED_UPDATE(scale, small, ...) \
    .attributes.update = {0.9, 0.999, .epsilon = small, .step_scale = scale, .weight_decay = __VA_ARGS__}
#define UPDATE(...) SCALED_UPDATE(1, __VA_ARGS__)

// clang-format off
const OpCase op_cases[] = {
    SHAPES(OP_FILL, .attributes.value = -2.5F),

    SHAPES(OP_ADD, .attributes.scale = 0.3F),
    SHAPES(OP_ADD, .options = WITH_ADDEND | WITH_DROPOUT, .attributes.scale = 1),
    {OP_ADD, 9, 21, .options = WITH_DROPOUT | WITH_NAN, .attributes.scale = -2},
    SHAPES(OP_ADD, .options = BF16_OUT, .attributes.scale = 1),
    {OP_ADD, 31, 37, .options = BF16_OUT | WITH_TIES | WITH_NAN, .attributes.scale = 1},
    {OP_ADD, 31, 37, .options = BF16_OUT | WITH_INFINITY, .attributes.scale = 1, .spread = 1.7e38},
    {OP_ADD, 31, 37, .options = BF16_IN | WITH_NAN, .attributes.scale = 1},
    {OP_ADD, 31, 37, .options = BF16_IN | WITH_ADDEND | WITH_DROPOUT, .attributes.scale = 1},
    {OP_ADD, 331, 131, .options = BF16_ALL | WITH_ADDEND | WITH_DROPOUT, .attributes.scale = 0.3F},

    SHAPES(OP_ADD_BIAS, .options = 0),

    SHAPES(OP_ACCUMULATE, .options = 0),
    SHAPES(OP_ACCUMULATE, .options = WITH_FIRST),
    {OP_ACCUMULATE, 70, 37, 3, .options = 0},
    {OP_ACCUMULATE, 70, 37, 2, .options = WITH_FIRST},

    SHAPES(OP_COLUMN_SUMS, .options = 0),
    SHAPES(OP_COLUMN_SUMS, .options = WITH_ADDEND),
    {OP_COLUMN_SUMS, 5003, 4, .options = WITH_NAN},
    SHAPES(OP_COLUMN_SUMS, .options = BF16_IN | WITH_ADDEND),

    SHAPES(OP_EMBEDDING, .depth = 11),
    SHAPES(OP_EMBEDDING, .depth = 3, .options = WITH_ADDEND),
    {OP_EMBEDDING, 700, 67, 1009, .options = 0},
    {OP_EMBEDDING, 700, 67, 1009, .options = WITH_ADDEND},
    {OP_EMBEDDING, 70, 37, 5, .options = WITH_NO_ID},
    {OP_EMBEDDING, 70, 37, 5, .options = WITH_NO_ID, .attributes.first_id = 4},
    {OP_EMBEDDING, 70, 37, 5, .options = WITH_BF16 | WITH_NAN},
    {OP_EMBEDDING, 70, 37, 5, .options = WITH_F16 | WITH_NAN},
    {OP_EMBEDDING, 70, 96, 5, .options = WITH_Q8_0 | WITH_NO_ID, .attributes.first_id = 4},
    {OP_EMBEDDING, 70, 37, 5, .options = WITH_F16 | WITH_INFINITY, .spread = 3e4},
    {OP_SCATTER, 0, 5, 3, .options = 0},
    {OP_SCATTER, 3, 0, 3, .options = 0},
    {OP_SCATTER, 5, 37, 11, .options = 0},
    {OP_SCATTER, 331, 131, 401, .options = 0},

    PRODUCTS(0, 5, 3, 0),
    PRODUCTS(5, 0, 3, WITH_ADDEND),
    PRODUCTS(5, 3, 0, 0),
    PRODUCTS(5, 3, 0, WITH_ADDEND),
    PRODUCTS(5, 3, 0, WITH_BIAS),
    PRODUCTS(5, 3, 0, WITH_ADDEND | WITH_BIAS),
    PRODUCTS(1, 1, 1, 0),
    PRODUCTS(1, 531, 77, 0),
    PRODUCTS(2, 17, 1031, WITH_ADDEND),
    PRODUCTS(3, 33, 16, WITH_NAN),
    PRODUCTS(4, 49, 15, WITH_INFINITY),
    PRODUCTS(5, 64, 64, WITH_ADDEND),
    PRODUCTS(8, 150, 530, WITH_BIAS),
    PRODUCTS(16, 97, 200, WITH_ADDEND),
    PRODUCTS(24, 1401, 19, 0),
    PRODUCTS(53, 1, 41, 0),
    PRODUCTS(19, 1101, 35, WITH_ADDEND),
    PRODUCTS(7, 9, 5003, 0),
    PRODUCTS(607, 45, 33, 0),
    PRODUCTS(103, 131, 521, WITH_ADDEND | WITH_BIAS),
    PRODUCTS(25, 577, 515, 0),
    PRODUCTS(1, 67, 531, WITH_BF16 | WITH_BIAS),
    PRODUCTS(5, 67, 531, WITH_F16 | WITH_ADDEND),
    PRODUCTS(53, 83, 37, WITH_BF16),
    PRODUCTS(53, 83, 37, WITH_F16),
    /* Aligned rows, as in decoding. */
    {OP_MATMUL, 1, 67, 584, WITH_BF16 | WITH_ADDEND, PRODUCT(false, true)},
    {OP_MATMUL, 6, 13, 584, WITH_BF16 | WITH_BIAS, PRODUCT(false, true)},
    {OP_MATMUL, 1, 13, 8, WITH_F16, PRODUCT(false, true)},
    {OP_MATMUL, 16, 13, 584, WITH_F16 | WITH_ADDEND, PRODUCT(false, true)},
    {OP_MATMUL, 1, 147, 1120, WITH_Q8_0 | WITH_BIAS, PRODUCT(false, true)},
    {OP_MATMUL, 7, 21, 1120, WITH_Q8_0 | WITH_ADDEND | WITH_BIAS, PRODUCT(false, true)},
    {OP_MATMUL, 16, 3, 32, WITH_Q8_0 | WITH_NAN, PRODUCT(false, true)},
    {OP_MATMUL, 29, 83, 544, WITH_Q8_0 | WITH_ADDEND, PRODUCT(false, true)},
    {OP_MATMUL, 1, 160, 531, WITH_Q8_0 | WITH_ADDEND | WITH_BIAS, PRODUCT(false, false)},
    {OP_MATMUL, 11, 96, 37, WITH_Q8_0, PRODUCT(false, false)},
    {OP_MATMUL, 29, 96, 531, WITH_Q8_0 | WITH_BIAS, PRODUCT(false, false)},
    PRODUCTS(53, 32, 96, WITH_Q8_0),
    PRODUCTS(0, 5, 3, BF16_ALL),
    PRODUCTS(5, 0, 3, BF16_IN),
    PRODUCTS(5, 3, 0, BF16_ALL),
    PRODUCTS(5, 3, 0, BF16_ALL | WITH_BIAS),
    PRODUCTS(5, 3, 0, BF16_IN | WITH_ADDEND | WITH_BIAS),
    PRODUCTS(1, 1, 1, BF16_ALL),
    PRODUCTS(3, 33, 16, BF16_ALL | WITH_NAN),
    PRODUCTS(4, 49, 15, BF16_IN | WITH_INFINITY),
    PRODUCTS(64, 96, 64, BF16_ALL),
    PRODUCTS(64, 96, 64, BF16_IN | WITH_ADDEND),
    PRODUCTS(19, 1101, 35, BF16_IN | WITH_BIAS),
    PRODUCTS(607, 45, 33, BF16_ALL | WITH_BIAS),
    PRODUCTS(35, 41, 2101, BF16_ALL | WITH_BIAS),
    PRODUCTS(67, 35, 2101, BF16_IN | WITH_ADDEND | WITH_BIAS),

    SHAPES(OP_RMS_NORM, .attributes.epsilon = 1e-6F),
    SHAPES(OP_RMS_NORM, .options = WITH_ADDEND, .attributes.epsilon = 1e-6F, .spread = 1e-3),
    {OP_RMS_NORM, 2503, 19, .attributes.epsilon = 1e-6F, .spread = 1e4},
    {OP_RMS_NORM, 5, 19, .options = WITH_NAN, .attributes.epsilon = 1e-6F},
    SHAPES(OP_RMS_NORM, .options = BF16_OUT | BF16_DY | WITH_ADDEND, .attributes.epsilon = 1e-6F),
    {OP_RMS_NORM, 37, 19, .options = WITH_ZEROS, .attributes.epsilon = 1e-6F},
    {OP_RMS_NORM, 45, 768, .options = BF16_OUT | WITH_ADDEND | WITH_ZEROS, .attributes.epsilon = 1e-6F},
    {OP_RMS_NORM, 45, 2056, .options = BF16_OUT, .attributes.epsilon = 1e-6F},
    {OP_RMS_NORM, 8203, 8, .options = BF16_OUT, .attributes.epsilon = 1e-6F},
    {OP_RMS_NORM, 531, 128, .options = BF16_OUT, .attributes.epsilon = 1e-6F},

    {OP_LAYER_NORM, 77, 504, .options = BF16_OUT | BF16_DY | WITH_ADDEND | WITH_ZEROS, .attributes.epsilon = 1e-5F},
    SHAPES(OP_LAYER_NORM, .options = WITH_BIAS, .attributes.epsilon = 1e-5F),
    SHAPES(OP_LAYER_NORM, .options = WITH_ADDEND, .attributes.epsilon = 1e-5F, .spread = 1e-3, .centre = 2e-3),
    /* A variance taken as mean(x^2) - mean(x)^2 would be lost here. */
    {OP_LAYER_NORM, 53, 67, .options = WITH_BIAS, .attributes.epsilon = 1e-5F, .centre = 3000},
    {OP_LAYER_NORM, 5, 19, .options = WITH_NAN, .attributes.epsilon = 1e-5F},
    SHAPES(OP_LAYER_NORM, .options = BF16_OUT | BF16_DY | WITH_BIAS, .attributes.epsilon = 1e-5F),

    {OP_ROTARY, 0, 8, .attributes.rotary = {.heads = 2, .rotary_dim = 4}},
    {OP_ROTARY, 3, 10, .attributes.rotary = {.heads = 2, .rotary_dim = 0}},
    {OP_ROTARY, 7, 21, .attributes.rotary = {.heads = 3, .rotary_dim = 2}},
    {OP_ROTARY, 7, 66, .attributes.rotary = {.heads = 3, .rotary_dim = 22, .inverse = true}},
    {OP_ROTARY, 131, 512, .attributes.rotary = {.heads = 2, .rotary_dim = 64}},
    {OP_ROTARY, 7, 66, .options = BF16_IN, .attributes.rotary = {.heads = 3, .rotary_dim = 18}},
    {OP_ROTARY, 7, 63, .options = BF16_OUT, .attributes.rotary = {.heads = 3, .rotary_dim = 6, .inverse = true}},
    {OP_ROTARY, 131, 512, .options = BF16_ALL, .attributes.rotary = {.heads = 2, .rotary_dim = 64}},
    {OP_ROTARY, 7, 72, .attributes.rotary = {.heads = 6, .rotary_dim = 12, .inverse = true}},
    {OP_ROTARY, 0, 8, .options = WITH_FREQUENCIES, .attributes.rotary = {2, 4, .scale = 1}},
    {OP_ROTARY, 7, 6, .options = WITH_FREQUENCIES, .attributes.rotary = {3, 2, .scale = 1}},
    {OP_ROTARY, 7, 114, .options = WITH_FREQUENCIES | BF16_IN, .attributes.rotary = {3, 38, .inverse = true, .scale = 1.2F}},
    {OP_ROTARY, 131, 576, .options = WITH_FREQUENCIES, .attributes.rotary = {9, 64, .scale = 1}},
    {OP_ROTARY, 7, 48, .options = WITH_FREQUENCIES | BF16_OUT, .attributes.rotary = {2, 24, .scale = 1.2F}},
    {OP_ROTARY, 67, 1024, .options = WITH_FREQUENCIES | BF16_ALL, .attributes.rotary = {4, 256, .inverse = true, .scale = 1}},

    SHAPES(OP_ACTIVATION, .options = WITH_UP | WITH_DROPOUT, .attributes.activation = ACTIVATION_GELU_TANH),
    ACTIVATIONS(31, 133, .spread = 3),
    ACTIVATIONS(31, 133, .options = WITH_UP | WITH_DROPOUT, .spread = 1e-3),
    ACTIVATIONS(31, 133, .options = WITH_UP, .spread = 40),
    ACTIVATIONS(5, 19, .spread = 1e9),
    ACTIVATIONS(5, 19, .options = WITH_NAN | WITH_UP),
    SHAPES(OP_ACTIVATION, .options = BF16_ALL | WITH_UP | WITH_DROPOUT, .attributes.activation = ACTIVATION_GELU_TANH),
    ACTIVATIONS(31, 133, .options = BF16_ALL | WITH_NAN, .spread = 3),
    ACTIVATIONS(31, 136, .options = BF16_ALL | WITH_UP, .spread = 3),
    ACTIVATIONS(24, 24, .options = BF16_ALL | WITH_UP, .spread = 40),
    ACTIVATIONS(7, 40, .options = BF16_ALL),
    ACTIVATIONS(7, 37, .options = BF16_IN | BF16_DUP | WITH_UP),
    ACTIVATIONS(7, 37, .options = BF16_UP | BF16_OUT | WITH_UP),
    ACTIVATIONS(7, 37, .options = BF16_DY | BF16_OUT | BF16_DUP | WITH_UP),

    {OP_ATTENTION, HEADS(2, 8, 8, .scale = 1), .reach = 3},
    {OP_ATTENTION, HEADS(1, 1, 1, .scale = 1), .examples = 1, {1}, {1}},
    {OP_ATTENTION, HEADS(3, 5, 7, .scale = 0.4F), .examples = 5, {3, 0, 17, 2, 0}, {9, 4, 17, 0, 0}, 4, .options = WITH_D_LSE},
    {OP_ATTENTION, HEADS(2, 64, 64, .scale = 1), .examples = 2, {130, 64}, {130, 128}, 128, .spread = 0.2},
    {OP_ATTENTION, HEADS(2, 16, 16, .scale = 1, .causal = true), .examples = 3, {114, 1, 150}, {114, 1, 150}, 20, .options = WITH_DROPOUT},
    {OP_ATTENTION, HEADS(1, 24, 10, .scale = 0.2F), .examples = 2, {33, 70}, {300, 129}, .options = WITH_DROPOUT | WITH_D_LSE},
    {OP_ATTENTION, HEADS(1, 9, 9, .scale = 0.3F, .causal = true), .examples = 1, {401}, {401}, 150},
    {OP_ATTENTION, HEADS(2, 6, 6, .scale = 1, .window = 37), .examples = 2, {290, 100}, {290, 20}, 8, .options = WITH_D_LSE},
    {OP_ATTENTION, HEADS(1, 6, 6, .scale = 1, .causal = true, .window = 130), .examples = 1, {330}, {330}, .options = WITH_DROPOUT},
    {OP_ATTENTION, HEADS(2, 150, 83, .scale = 0.1F), .examples = 1, {19}, {23}, .options = 0},
    {OP_ATTENTION, HEADS(2, 8, 8, .scale = 1, .causal = true, .extra_logit = true, .cap = 50), .examples = 2, {140, 3}, {140, 0}, 9, .spread = 0.1},
    {OP_ATTENTION, HEADS(1, 8, 8, .scale = 0.5F, .cap = 3), .examples = 1, {20}, {140}, 9, .options = WITH_DROPOUT, .spread = 20},
    /* Keys that stand for blocks: with tokens left over, with none, and with no block at all. */
    {OP_ATTENTION, HEADS(2, 8, 8, .scale = 1, .block_size = 16), .examples = 3, {150, 64, 15}, {9, 4, 0}, 5, .options = WITH_PRIOR | WITH_DROPOUT},
    {OP_ATTENTION, HEADS(1, 5, 5, .scale = 1, .block_size = 3), .examples = 1, {401}, {133}, 140, .options = WITH_PRIOR},
    /* Decoding. */
    {OP_ATTENTION, HEADS(6, 64, 64, .scale = 0.2F, .causal = true), .examples = 3, {1, 1, 1}, {40, 300, 129}, 16, .options = WITH_STARTS},
    {OP_ATTENTION, HEADS(3, 21, 70, .scale = 1), .examples = 3, {1, 2, 4}, {257, 15, 140}, .options = WITH_DROPOUT},
    {OP_ATTENTION, HEADS(2, 7, 7, .scale = 1, .causal = true, .window = 9), .examples = 2, {3, 70}, {50, 280}, 5, .options = WITH_STARTS},
    /* Scores in the hundreds, and so probabilities below the smallest normal number. */
    {OP_ATTENTION, HEADS(2, 16, 16, .scale = 1), .examples = 1, {40}, {270}, 10, .spread = 20},
    {OP_ATTENTION, HEADS(1, 8, 8, .scale = 1), .examples = 2, {5, 20}, {6, 140}, .options = WITH_NAN},
    /* The same kinds in BF16. */
    {OP_ATTENTION, HEADS(2, 8, 8, .scale = 1), .reach = 3, .options = BF16_IN},
    {OP_ATTENTION, HEADS(3, 5, 7, .scale = 0.4F), .examples = 5, {3, 0, 17, 2, 0}, {9, 4, 17, 0, 0}, 4, .options = BF16_IN | WITH_D_LSE},
    {OP_ATTENTION, HEADS(2, 64, 64, .scale = 1), .examples = 2, {130, 64}, {130, 128}, 128, .options = BF16_IN, .spread = 0.2},
    {OP_ATTENTION, HEADS(2, 16, 16, .scale = 1, .causal = true), .examples = 3, {114, 1, 150}, {114, 1, 150}, 20, .options = BF16_IN | WITH_DROPOUT},
    {OP_ATTENTION, HEADS(1, 24, 10, .scale = 0.2F), .examples = 2, {33, 70}, {300, 129}, .options = BF16_IN | WITH_DROPOUT | WITH_D_LSE},
    {OP_ATTENTION, HEADS(2, 6, 6, .scale = 1, .window = 37), .examples = 2, {290, 100}, {290, 20}, 8, .options = BF16_IN},
    {OP_ATTENTION, HEADS(2, 150, 83, .scale = 0.1F), .examples = 1, {19}, {23}, .options = BF16_IN},
    {OP_ATTENTION, HEADS(1, 128, 128, .scale = 0.1F, .causal = true), .examples = 1, {70}, {70}, .options = BF16_IN},
    {OP_ATTENTION, HEADS(2, 8, 8, .scale = 1, .causal = true, .extra_logit = true, .cap = 3), .examples = 2, {140, 3}, {140, 0}, 9, .options = BF16_IN},
    {OP_ATTENTION, HEADS(2, 8, 8, .scale = 1, .block_size = 16), .examples = 3, {150, 64, 15}, {9, 4, 0}, 5, .options = BF16_IN | WITH_PRIOR | WITH_DROPOUT},
    {OP_ATTENTION, HEADS(2, 7, 7, .scale = 1, .causal = true, .window = 9), .examples = 2, {3, 70}, {50, 280}, 5, .options = BF16_IN | WITH_STARTS},
    {OP_ATTENTION, HEADS(2, 16, 16, .scale = 1), .examples = 1, {40}, {270}, 10, .options = BF16_IN, .spread = 20},
    {OP_ATTENTION, HEADS(1, 8, 8, .scale = 1), .examples = 2, {5, 20}, {6, 140}, .options = BF16_IN | WITH_NAN},
    /* Pairs of tiles that need no mask, and that lie beyond the last bucket on either side. */
    {OP_ATTENTION, HEADS(1, 64, 64, .scale = 0.3F), .examples = 2, {270, 10}, {270, 200}, 30, .options = BF16_IN},
    {OP_ATTENTION, HEADS(1, 8, 8, .scale = 1, .window = 150), .examples = 1, {330}, {330}, 140, .options = BF16_IN},
    {OP_ATTENTION, HEADS(1, 96, 96, .scale = 0.2F), .examples = 1, {80}, {150}, 7, .options = BF16_IN | WITH_DROPOUT},
    /* Grouped queries. */
    {OP_ATTENTION, HEADS(6, 5, 7, .scale = 0.4F, .group = 3), .examples = 4, {3, 0, 17, 2}, {9, 4, 17, 0}, 4, .options = WITH_DROPOUT | WITH_D_LSE | WITH_PRIOR},
    {OP_ATTENTION, HEADS(6, 64, 64, .scale = 0.125F, .causal = true, .group = 3), .examples = 2, {140, 33}, {140, 33}},
    {OP_ATTENTION, HEADS(2, 64, 64, .scale = 0.125F, .causal = true, .window = 40, .group = 2), .examples = 1, {200}, {200}},
    {OP_ATTENTION, HEADS(4, 64, 64, .scale = 0.125F, .causal = true, .window = 99, .group = 2), .examples = 3, {1, 1, 3}, {40, 300, 129}, .options = WITH_STARTS},
    {OP_ATTENTION, HEADS(6, 5, 7, .scale = 0.4F, .group = 3), .examples = 4, {3, 0, 17, 2}, {9, 4, 17, 0}, 4, .options = BF16_IN | WITH_DROPOUT | WITH_D_LSE},
    {OP_ATTENTION, HEADS(6, 64, 64, .scale = 0.125F, .causal = true, .group = 3), .examples = 2, {140, 33}, {140, 33}, .options = BF16_IN},
    {OP_ATTENTION, HEADS(2, 64, 64, .scale = 0.125F, .causal = true, .window = 40, .group = 2), .examples = 1, {200}, {200}, .options = BF16_IN},
    {OP_ATTENTION, HEADS(4, 64, 64, .scale = 0.125F, .causal = true, .window = 99, .group = 2), .examples = 3, {1, 1, 3}, {40, 300, 129}, .options = BF16_IN | WITH_STARTS},
    {OP_ATTENTION, HEADS(4, 128, 128, .scale = 0.1F, .causal = true, .group = 2), .examples = 1, {70}, {70}, .options = BF16_IN},
    {OP_ATTENTION, HEADS(2, 256, 256, .scale = 0.0625F, .causal = true, .window = 20, .group = 2), .examples = 1, {40}, {40}, .options = BF16_IN},

    {OP_SUMMARIZE_LOGITS, 0, 5, .attributes.loss = {.vocabulary = 9}},
    {OP_SUMMARIZE_LOGITS, 33, 1, .attributes.loss = {.first_id = 1, .vocabulary = 3}},
    {OP_SUMMARIZE_LOGITS, 67, 37, .spread = 50, .attributes.loss = {.z_weight = 0.1F, .first_id = 37, .vocabulary = 101}},
    {OP_SUMMARIZE_LOGITS, 67, 37, .centre = -1, .attributes.loss = {0.1F, true, .smoothing = 0.1F, 74, 101}},
    {OP_SUMMARIZE_LOGITS, 6, 2503, .options = BF16_OUT, .spread = 2, .attributes.loss = {.vocabulary = 5003}},
    {OP_CROSS_ENTROPY, 0, 5, .options = 0},
    {OP_CROSS_ENTROPY, 3, 1, .options = 0},
    {OP_CROSS_ENTROPY, 67, 7, .spread = 3},
    {OP_CROSS_ENTROPY, 331, 131, .spread = 50},
    {OP_CROSS_ENTROPY, 6, 32128, .spread = 2},
    {OP_CROSS_ENTROPY, 67, 37, .attributes.loss = {.z_weight = 0.1F}, .spread = 3},
    {OP_CROSS_ENTROPY, 67, 37, .attributes.loss = {.z_weight = 0.1F, .z_from_max = true}, .spread = 3},
    {OP_CROSS_ENTROPY, 67, 37, .attributes.loss = {.smoothing = 0.1F}, .spread = 3, .centre = -1},
    {OP_CROSS_ENTROPY, 6, 5003, .attributes.loss = {.z_weight = 1e-4F, .smoothing = 1}},
    {OP_CROSS_ENTROPY, 5, 37, .spread = 1e30},
    {OP_CROSS_ENTROPY, 5, 37, .options = WITH_NAN},
    {OP_CROSS_ENTROPY, 5, 37, .options = WITH_INFINITY},
    {OP_CROSS_ENTROPY, 6, 5003, .options = BF16_OUT, .spread = 2},
    {OP_CROSS_ENTROPY, 67, 37, .options = BF16_OUT | WITH_NAN, .attributes.loss = {.z_weight = 0.1F, .smoothing = 0.1F}},

    SHAPES(OP_MAP, .attributes.function = FUNCTION_TIMES),
    MAPS(FUNCTION_COPY), MAPS(FUNCTION_ABS), MAPS(FUNCTION_EXP), MAPS(FUNCTION_TANH), MAPS(FUNCTION_SIGMOID),
    MAPS(FUNCTION_SOFTPLUS), MAPS(FUNCTION_PLUS), MAPS(FUNCTION_MINUS), MAPS(FUNCTION_TIMES), MAPS(FUNCTION_OVER),
    MAPS(FUNCTION_MIN), MAPS(FUNCTION_MAX), MAPS(FUNCTION_GREATER), MAPS(FUNCTION_EQUAL),
    {OP_MAP, 7, 37, .attributes.function = FUNCTION_SOFTPLUS, .spread = 1e3, .centre = 2e3},

    SHAPES(OP_REDUCE_ROWS, .attributes.reduction = REDUCTION_SUM),
    SHAPES(OP_REDUCE_ROWS, .attributes.reduction = REDUCTION_LOG_SUM_EXP, .spread = 1e3),
    SHAPES(OP_REDUCE_ROWS, .options = WITH_TIES, .attributes.reduction = REDUCTION_ARGMAX),
    {OP_REDUCE_ROWS, 7, 37, .options = WITH_NAN, .attributes.reduction = REDUCTION_LOG_SUM_EXP},

    SHAPES(OP_SUM_SQUARES, .attributes.band_rows = 1000),
    SHAPES(OP_SUM_SQUARES, .options = WITH_FACTORS, .attributes.band_rows = 3),
    {OP_SUM_SQUARES, 7, 37, .options = WITH_NAN, .attributes.band_rows = 2},
    {OP_SUM_SQUARES, 7, 37, .options = WITH_INFINITY, .attributes.band_rows = 1},

    {OP_CLIP, 1, 0, .attributes.limit = 1},
    {OP_CLIP, 1, 190, .attributes.limit = 1},
    {OP_CLIP, 1, 190, .attributes.limit = 0},
    {OP_CLIP, 1, 3, .attributes.limit = 100},
    {OP_CLIP, 1, 3, .options = WITH_NAN, .attributes.limit = 1},
    {OP_CLIP, 1, 3, .options = WITH_INFINITY, .attributes.limit = 1},
    {OP_CLIP, 1, 3, .options = WITH_SKIP, .attributes.limit = 1},

    SHAPES(OP_SGD, UPDATE(0, 0.1F)),
    {OP_SGD, 7, 37, .options = WITH_SKIP | WITH_NAN, UPDATE(0, 0.1F)},

    SHAPES(OP_ADAM, .options = WITH_SIZE, UPDATE(1e-6F, 0.1F)),
    {OP_ADAM, 7, 37, UPDATE(1e-8F, 0), .spread = 1e-7},
    {OP_ADAM, 7, 37, SCALED_UPDATE(8, 1e-8F, 0.1F, .as_torch = true), .spread = 1e-7},
    SHAPES(OP_ADAM, .options = WITH_ADDEND, UPDATE(1e-8F, 0.1F, .as_torch = true)),
    {OP_ADAM, 7, 37, .options = WITH_SIZE, UPDATE(1e-6F, 0), .spread = 1e-5},
    {OP_ADAM, 7, 37, .attributes.update = {0, 0.95, .epsilon = 1e-3F, .step_scale = 1}},
    {OP_ADAM, 7, 37, .options = WITH_SKIP | WITH_NAN, UPDATE(1e-6F, 0.1F)},

    SHAPES(OP_MOMENTUM, .attributes.update.beta1 = 0.95),
    {OP_MOMENTUM, 7, 37, .options = WITH_SKIP | WITH_NAN, .attributes.update.beta1 = 0.95},

    SHAPES(OP_TRACK_SQUARES, UPDATE(1e-30F, 0)),
    {OP_TRACK_SQUARES, 1, 37, UPDATE(1e-30F, 0, .terms = 19), .centre = 3},
    {OP_TRACK_SQUARES, 7, 37, UPDATE(1e-30F, 0), .spread = 1e-30},
    {OP_TRACK_SQUARES, 7, 37, .options = WITH_SKIP | WITH_NAN, UPDATE(1e-30F, 0)},

    SHAPES(OP_ADAFACTOR_SQUARES, .options = WITH_FACTORS, .attributes.band_rows = 3),
    SHAPES(OP_ADAFACTOR_SQUARES, .attributes.band_rows = 1000),

    SHAPES(OP_ADAFACTOR, .options = WITH_SIZE | WITH_FACTORS, UPDATE(1e-30F, 0.1F)),
    SHAPES(OP_ADAFACTOR, UPDATE(1e-30F, 0)),
    {OP_ADAFACTOR, 2503, 19, .options = WITH_FACTORS, UPDATE(1e-30F, 0), .spread = 1e-15},
    {OP_ADAFACTOR, 7, 37, .options = WITH_FACTORS, UPDATE(1e-30F, 0), .spread = 1e-30},
    {OP_ADAFACTOR, 7, 37, .options = WITH_FACTORS | WITH_SKIP | WITH_NAN, UPDATE(1e-30F, 0.1F)},
};
// clang-format on

const size_t op_case_count = COUNT_OF(op_cases);
