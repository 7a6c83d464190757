#include "backend/cuda/call.h"

/* There is no default, so that a new op without a kernel does not compile. */
void run_call(Call &call)
{
    switch (call.ops->kind) {
    case OP_FILL:
        return run_fill(call);
    case OP_ADD:
        return run_add(call);
    case OP_ADD_BIAS:
        return run_add_bias(call);
    case OP_ACCUMULATE:
        return run_accumulate(call);
    case OP_COLUMN_SUMS:
        return run_column_sums(call);
    case OP_EMBEDDING:
        return run_embedding(call);
    case OP_EMBEDDING_GRAD:
        return run_embedding_grad(call);
    case OP_SCATTER:
        return run_scatter(call);
    case OP_MATMUL:
        return run_matmul(call);
    case OP_RMS_NORM:
    case OP_LAYER_NORM:
        return run_norm(call);
    case OP_RMS_NORM_GRAD:
    case OP_LAYER_NORM_GRAD:
        return run_norm_grad(call);
    case OP_ROTARY:
        return run_rotary(call);
    case OP_ACTIVATION:
        return run_activation(call);
    case OP_ACTIVATION_GRAD:
        return run_activation_grad(call);
    case OP_ATTENTION:
        return run_attention(call);
    case OP_ATTENTION_GRAD:
        return run_attention_grad(call);
    case OP_CROSS_ENTROPY:
        return run_cross_entropy(call);
    case OP_CROSS_ENTROPY_GRAD:
        return run_cross_entropy_grad(call);
    case OP_MAP:
        return run_map(call);
    case OP_REDUCE_ROWS:
        return run_reduce_rows(call);
    case OP_SUM_SQUARES:
        return run_sum_squares(call);
    case OP_CLIP:
        return run_clip(call);
    case OP_SGD:
        return run_sgd(call);
    case OP_ADAM:
        return run_adam(call);
    case OP_MOMENTUM:
        return run_momentum(call);
    case OP_TRACK_SQUARES:
        return run_track_squares(call);
    case OP_ADAFACTOR:
        return run_adafactor(call);
    case OP_ADAFACTOR_SQUARES:
        return run_adafactor_squares(call);
    case OP_KIND_COUNT:
        break;
    }
}

bool runs_together(const Op &op)
{
    return op.kind == OP_SGD || op.kind == OP_ADAM || (op.kind == OP_SUM_SQUARES && !op.out[1].data);
}
