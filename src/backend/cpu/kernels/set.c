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

#define KERNEL_ROW(kind, name) [kind] = run_##name,

const KernelSet PER_SET(kernel_set) = {
    .run = {FOR_EACH_OP(KERNEL_ROW)},
    .scratch_bytes[OP_MATMUL] = matmul_scratch,
    .scratch_bytes[OP_RMS_NORM_GRAD] = norm_grad_scratch,
    .scratch_bytes[OP_LAYER_NORM_GRAD] = norm_grad_scratch,
    .scratch_bytes[OP_ATTENTION] = attention_scratch,
    .scratch_bytes[OP_ATTENTION_GRAD] = attention_grad_scratch,
    .scratch_bytes[OP_ADAFACTOR] = adafactor_scratch,
    .scratch_bytes[OP_ADAFACTOR_SQUARES] = adafactor_scratch,
    .saturate = saturate,
};
