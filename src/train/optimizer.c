#include "train/optimizer.h"

#include <math.h>
#include <stdio.h>

static const double BETA1 = 0.9, BETA2 = 0.999;

static const struct {
    OpKind op;
    float epsilon;
    bool relative; /* steps in proportion to each tensor's root mean square */
} optimizers[] = {
    [OPTIMIZER_ADAMWSCALE] = {OP_ADAM, 1e-6f, true},
    [OPTIMIZER_ADAMW] = {OP_ADAM, 1e-6f, false},
    [OPTIMIZER_ADAFACTOR] = {OP_ADAFACTOR, 1e-30f, true},
    [OPTIMIZER_SGD] = {OP_SGD, 0, false},
};

static void declare(Params *state, const Param *param, const char *suffix, int rank, int64_t rows, int64_t cols)
{
    Param moment = {.rank = rank, .rows = rows, .cols = cols};
    int length = snprintf(moment.name, sizeof moment.name, "%s.%s", param->name, suffix);
    assert(length < (int)sizeof moment.name);
    ARRAY_PUSH(state, moment);
}

/* In the order of the op's outputs. */
static void declare_moments(Params *state, OpKind op, const Param *param)
{
    if (param->frozen || op == OP_SGD)
        return;
    if (op == OP_ADAFACTOR && param->rank == 2) {
        declare(state, param, "exp_avg_sq_row", 1, 1, param->rows);
        declare(state, param, "exp_avg_sq_col", 1, 1, param->cols);
        return;
    }
    if (op == OP_ADAM)
        declare(state, param, "exp_avg", param->rank, param->rows, param->cols);
    declare(state, param, "exp_avg_sq", param->rank, param->rows, param->cols);
}

Params optimizer_state(OptimizerName name, const Params *params)
{
    Params state = {0};
    for (int64_t p = 0; p < params->count; p++)
        declare_moments(&state, optimizers[name].op, &params->items[p]);
    return state;
}

/* A row with the sum of squares of each of `tensors`, or 0 for an absent one. */
static void add_sums_of_squares(Graph *g, const Value *tensors, Value row)
{
    graph_add(g, (Node){OP_FILL, .out = {row}});
    for (int64_t p = 0; p < g->params.count; p++)
        if (present(tensors[p]))
            graph_add(g, (Node){OP_SUM_SQUARES, .in = {tensors[p]}, .out = {graph_column_view(g, row, p)}});
}

static void add_update(Graph *g, const Settings *settings, const Update *update, int64_t p, Value gradient)
{
    const Param *param = &g->params.items[p];
    OptimizerName name = settings->optim.name;
    Node node = {
        optimizers[name].op,
        .in = {[UPDATE_GRADIENT] = gradient, [UPDATE_VERDICT] = update->verdict, [UPDATE_RATES] = update->rates},
        .out = {g->param_values.items[p]},
        .attributes.update = {BETA1, BETA2, optimizers[name].epsilon,
                              param->decays ? (float)settings->optim.weight_decay : 0},
    };
    if (optimizers[name].relative)
        node.in[UPDATE_WEIGHT_SQUARES] = graph_column_view(g, update->weight_squares, p);
    AUTO_FREE Params moments = {0};
    declare_moments(&moments, node.kind, param);
    for (int64_t m = 0; m < moments.count; m++)
        node.out[1 + m] = graph_state(g, &moments.items[m]);
    graph_add(g, node);
}

Update optimizer_add_phases(Graph *g, const Settings *settings, const Value *gradients, Value loss)
{
    Shape per_parameter = shape_fixed(1, g->params.count, TYPE_F32);
    Update update;
    update.rates = graph_value(g, shape_fixed(1, RATES_COUNT, TYPE_F32), HOME_HOST);
    update.verdict = graph_value(g, shape_fixed(1, VERDICT_COUNT, TYPE_F32), HOME_HOST);
    update.weight_squares = graph_value(g, per_parameter, HOME_HOST);

    g->phase = PHASE_UPDATE;
    Value gradient_squares = graph_value(g, per_parameter, HOME_ARENA);
    add_sums_of_squares(g, gradients, gradient_squares);
    graph_add(g, (Node){OP_CLIP, .in = {gradient_squares, loss}, .out = {update.verdict},
                        .attributes.limit = (float)settings->optim.grad_clip});
    for (int64_t p = 0; p < g->params.count; p++)
        if (present(gradients[p]))
            add_update(g, settings, &update, p, gradients[p]);

    g->phase = PHASE_MEASURE;
    add_sums_of_squares(g, g->param_values.items, update.weight_squares);
    return update;
}

void optimizer_rates(double rate, int64_t update, float rates[RATES_COUNT])
{
    double t = (double)update;
    rates[RATES_RATE] = (float)rate;
    rates[RATES_CORRECTION] = (float)(sqrt(1 - pow(BETA2, t)) / (1 - pow(BETA1, t)));
    rates[RATES_DECAY] = (float)(1 - pow(t, -0.8));
}
