/* The optimizers, as the last phases of a training graph. Their state has PyTorch's names, after the parameter's:
 * NAME.exp_avg, NAME.exp_avg_sq, for Adafactor's matrices NAME.exp_avg_sq_row and NAME.exp_avg_sq_col, and for Muon's
 * NAME.momentum_buffer.
 *
 * optim.bias_copies=N trains each `summed_bias` as if it were the sum of N copies: its step is N times as large, and it
 * counts N times in the gradient norm. An embedding can include such a bias in every row. That bias is then optimizer
 * state too, as NAME.bias with Adam's two tensors. */
#pragma once

#include "config/settings.h"
#include "graph/graph.h"

enum {
    PHASE_GRADIENT, /* once for each of the rank's micro-batches */
    PHASE_UPDATE,   /* the only one that changes weights or state */
    PHASE_MEASURE,  /* the weights' norms, which the log shows and the next update uses */
};

/* The values are the host's to write or read. */
typedef struct {
    OptimizerName optimizer;
    double beta1, beta2;
    Value hyper;          /* [1, HYPER_COUNT] */
    Value clip;           /* [1, CLIP_COUNT] */
    Value weight_squares; /* [1, parameters] */
} Update;

/* `gradients` has one value for each parameter: the rows that this rank owns. `loss` is only checked for being finite.
 */
Update optimizer_add_phases(Graph *g, const Settings *settings, const Value *gradients, Value loss);

/* The values of Update's `hyper` for the optimizer's `step`, which counts from 1. */
void optimizer_hyperparameters(const Update *update, double lr, int64_t step, float hyper[HYPER_COUNT]);

/* The state that the optimizer keeps for `params`. The caller frees it. */
Params optimizer_state(const Settings *settings, const Params *params);

/* Refuses a typed key that this optimizer, schedule or model would ignore. */
bool optimizer_check(const Settings *settings, const Params *params, Error *err);
