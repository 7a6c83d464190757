#include "graph/cost.h"

#include <math.h>

double flops_of(const Op *op)
{
    if (op->kind == OP_MATMUL) {
        int64_t depth = op->attributes.matmul.transpose_a ? op->in[0].rows : op->in[0].cols;
        return 2.0 * (double)op->out[0].rows * (double)op->out[0].cols * (double)depth;
    }
    if (op->kind != OP_ATTENTION && op->kind != OP_ATTENTION_GRAD)
        return 0;
    double keys = (double)op->in[ATTENTION_K].rows / (double)max64(op->in[ATTENTION_K_OFFSETS].rows - 1, 1);
    if (op->attributes.attention.window > 0)
        keys = fmin(keys, 2.0 * op->attributes.attention.window + 1);
    if (op->attributes.attention.causal)
        keys /= 2;
    double node = 2.0 * (double)op->in[ATTENTION_Q].rows * keys * (double)op->in[ATTENTION_Q].cols;
    return node * (op->kind == OP_ATTENTION ? 2 : 4);
}

static double bytes_of(Tensor tensor)
{
    return (double)tensor.rows * (double)tensor.cols * (double)dtype_size(tensor.type);
}

double bytes_touched(const Op *op)
{
    if (op->kind == OP_EMBEDDING) /* it reads only the rows that it copies */
        return 2 * bytes_of(op->out[0]);
    bool changes_in_place = op->kind >= OP_SGD && op->kind <= OP_ADAFACTOR;
    double bytes = 0;
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        bytes += bytes_of(op->in[i]);
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        bytes += bytes_of(op->out[i]) * (changes_in_place ? 2 : 1);
    return bytes;
}

double bytes_sent(const Node *node, const Op *op, Grid grid)
{
    double ranks = grid.size[node->collective.axis];
    bool is_root = grid.index[node->collective.axis] == node->collective.root;
    switch (node->kind) {
    case NODE_ALL_REDUCE: /* around a ring */
        return 2 * bytes_of(op->in[0]) * (ranks - 1) / ranks;
    case NODE_ALL_TO_ALL:
        return bytes_of(op->in[0]) - bytes_of(op->out[0]) / ranks;
    case NODE_ALL_GATHER:
        return bytes_of(op->in[0]) * (ranks - 1);
    case NODE_GATHER_TO_ROOT:
        return is_root ? 0 : bytes_of(op->in[0]);
    case NODE_SCATTER_FROM_ROOT:
        return is_root ? bytes_of(op->in[0]) - bytes_of(op->out[0]) : 0;
    default:
        return 0;
    }
}
