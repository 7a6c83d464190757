/* The table of this build's kernels. */
#include "backend/cpu/kernels/kernels.h"

static int64_t saturate(int64_t rounds)
{
    enum { CHAINS = VECTOR_REGISTERS * 3 / 4 }; /* enough to hide the latency of every unit */
    volatile float opaque = 0.5F;
    Vec half = splat(opaque), chains[CHAINS];
    UNROLLED
    for (int i = 0; i < CHAINS; i++)
        chains[i] = splat(opaque);
    for (int64_t round = 0; round < rounds; round++) {
        UNROLLED
        for (int i = 0; i < CHAINS; i++)
            chains[i] = multiply_add(chains[i], half, half);
    }
    UNROLLED
    for (int i = 0; i < CHAINS; i++)
        opaque = sum_of_lanes(chains[i]);
    return rounds * CHAINS * LANES * 2;
}

const KernelSet PER_SET(kernel_set) = {
    .saturate = saturate,
    .ops[OP_FILL] = {run_fill, NULL},
    .ops[OP_ADD] = {run_add, NULL},
    .ops[OP_ADD_BIAS] = {run_add_bias, NULL},
    .ops[OP_ACCUMULATE] = {run_accumulate, NULL},
    .ops[OP_COLUMN_SUMS] = {run_column_sums, NULL},
    .ops[OP_EMBEDDING] = {run_embedding, NULL},
    .ops[OP_EMBEDDING_GRAD] = {run_embedding_grad, NULL},
    .ops[OP_SCATTER] = {run_scatter, NULL},
    .ops[OP_MATMUL] = {run_matmul, matmul_scratch},
    .ops[OP_RMS_NORM] = {run_rms_norm, NULL},
    .ops[OP_RMS_NORM_GRAD] = {run_rms_norm_grad, norm_grad_scratch},
    .ops[OP_LAYER_NORM] = {run_layer_norm, NULL},
    .ops[OP_LAYER_NORM_GRAD] = {run_layer_norm_grad, norm_grad_scratch},
    .ops[OP_ROTARY] = {run_rotary, NULL},
    .ops[OP_ACTIVATION] = {run_activation, NULL},
    .ops[OP_ACTIVATION_GRAD] = {run_activation_grad, NULL},
    .ops[OP_ATTENTION] = {run_attention, attention_scratch},
    .ops[OP_ATTENTION_GRAD] = {run_attention_grad, attention_grad_scratch},
    .ops[OP_CROSS_ENTROPY] = {run_cross_entropy, NULL},
    .ops[OP_CROSS_ENTROPY_GRAD] = {run_cross_entropy_grad, NULL},
    .ops[OP_MAP] = {run_map, NULL},
    .ops[OP_REDUCE_ROWS] = {run_reduce_rows, NULL},
    .ops[OP_SUM_SQUARES] = {run_sum_squares, NULL},
    .ops[OP_CLIP] = {run_clip, NULL},
    .ops[OP_SGD] = {run_sgd, NULL},
    .ops[OP_ADAM] = {run_adam, NULL},
    .ops[OP_MOMENTUM] = {run_momentum, NULL},
    .ops[OP_TRACK_SQUARES] = {run_track_squares, NULL},
    .ops[OP_ADAFACTOR] = {run_adafactor, adafactor_scratch},
    .ops[OP_ADAFACTOR_SQUARES] = {run_adafactor_squares, adafactor_scratch},
};
