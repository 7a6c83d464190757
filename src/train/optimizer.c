#include "train/optimizer.h"

#include <math.h>
#include <stdio.h>

static const double BETA1 = 0.9, BETA2 = 0.999;

static const struct {
    OpKind op;
    float epsilon;
    bool relative;    /* steps in proportion to each tensor's root mean square */
    bool as_torch;    /* epsilon is added after the bias correction, and the step is not decayed */
    bool uncorrected; /* for the bias of the moments towards their start at 0 */
} optimizers[] = {
    [OPTIMIZER_ADAMWSCALE] = {OP_ADAM, 1e-6f, .relative = true},
    [OPTIMIZER_ADAMW] = {OP_ADAM, .epsilon = 1e-6f},
    [OPTIMIZER_ADAFACTOR] = {OP_ADAFACTOR, 1e-30f, .relative = true},
    [OPTIMIZER_SGD] = {.op = OP_SGD},
    [OPTIMIZER_ADAMW_TORCH] = {OP_ADAM, 1e-8f, .as_torch = true},
    [OPTIMIZER_ADAMW_BERT] = {OP_ADAM, 1e-6f, .as_torch = true, .uncorrected = true},
};

static Param state_of(const Param *param, const char *suffix, int rank, int64_t rows, int64_t cols)
{
    Param state = {.rank = rank, .rows = rows, .cols = cols};
    int length = snprintf(state.name, sizeof state.name, "%s.%s", param->name, suffix);
    assert(length < (int)sizeof state.name);
    return state;
}

/* In the order of the op's outputs. */
static void declare_moments(Params *state, const Settings *settings, const Param *param)
{
    OpKind op = optimizers[settings->optim.name].op;
    if (param->frozen || op == OP_SGD)
        return;
    if (op == OP_ADAFACTOR && param->rank == 2 &&
        min64(param->rows, param->cols) >= settings->optim.min_factored_size) {
        ARRAY_PUSH(state, state_of(param, "exp_avg_sq_row", 1, 1, param->rows));
        ARRAY_PUSH(state, state_of(param, "exp_avg_sq_col", 1, 1, param->cols));
        return;
    }
    if (op == OP_ADAM)
        ARRAY_PUSH(state, state_of(param, "exp_avg", param->rank, param->rows, param->cols));
    ARRAY_PUSH(state, state_of(param, "exp_avg_sq", param->rank, param->rows, param->cols));
}

/* The copies of the summed bias that `param` is or includes, or 0. */
static int bias_copies(const Settings *settings, const Param *param)
{
    bool summed = param->summed_bias && !param->frozen && optimizers[settings->optim.name].as_torch;
    return summed ? (int)settings->optim.bias_copies : 0;
}

static bool includes_bias(const Settings *settings, const Param *param)
{
    return param->rank == 2 && bias_copies(settings, param) > 0;
}

static Param included_bias(const Param *matrix)
{
    Param bias = state_of(matrix, "bias", 1, 1, matrix->cols);
    bias.summed_bias = true;
    return bias;
}

Params optimizer_state(const Settings *settings, const Params *params)
{
    Params state = {0};
    for (const Param *param = params->items; param < params->items + params->count; param++) {
        if (includes_bias(settings, param)) {
            Param bias = included_bias(param);
            ARRAY_PUSH(&state, bias);
            declare_moments(&state, settings, &bias);
        }
        declare_moments(&state, settings, param);
    }
    return state;
}

static bool check_needs(const Settings *settings, const char *key, bool met, const char *need, Error *err)
{
    return met || settings_origin(settings, key) != ORIGIN_TYPED ||
           refuse(err, "%s has no effect without %s", key, need);
}

bool optimizer_check(const Settings *settings, const Params *params, Error *err)
{
    bool sums_biases = settings->optim.bias_copies == 0;
    for (int64_t p = 0; p < params->count; p++)
        sums_biases |= bias_copies(settings, &params->items[p]) > 0;
    Schedule schedule = settings->optim.lr_scheduler;
    return check_needs(settings, "optim.bias_copies", sums_biases, "optim.name=adamw_torch on a whole GPT-J", err) &&
           check_needs(settings, "optim.min_factored_size", settings->optim.name == OPTIMIZER_ADAFACTOR,
                       "optim.name=adafactor", err) &&
           check_needs(settings, "optim.z_loss_from_max",
                       !settings->optim.z_loss_from_max || settings->optim.z_loss > 0, "optim.z_loss", err) &&
           check_needs(settings, "optim.anneal_steps", schedule == SCHEDULE_COSINE, "optim.lr_scheduler=cosine", err) &&
           check_needs(settings, "optim.schedule_shift", schedule != SCHEDULE_CONSTANT, "a rate that changes", err);
}

/* A row with the sum of squares of each of `tensors`, or 0 for an absent one. */
static void add_sums_of_squares(Graph *g, const Value *tensors, Value row)
{
    graph_add(g, (Node){OP_FILL, .out = {row}});
    for (int64_t p = 0; p < g->params.count; p++)
        if (present(tensors[p]))
            graph_add(g, (Node){OP_SUM_SQUARES, .in = {tensors[p]}, .out = {graph_column_view(g, row, p)}});
}

/* A gradient counts once for each copy of a summed bias. That of a bias in every row is the sum of the rows'. */
static Value count_bias_copies(Graph *g, const Settings *settings, const Param *param, Value gradient, Value squares)
{
    int uncounted = bias_copies(settings, param) - 1;
    if (includes_bias(settings, param)) {
        Value sums = graph_value(g, shape_fixed(1, param->cols, TYPE_F32), HOME_ARENA);
        gradient = graph_add(g, (Node){OP_COLUMN_SUMS, .in = {gradient}, .out = {sums}});
        uncounted++;
    }
    Value once = graph_value(g, shape_fixed(1, 1, TYPE_F32), HOME_ARENA);
    graph_add(g, (Node){OP_SUM_SQUARES, .in = {gradient}, .out = {once}});
    graph_add(g, (Node){OP_ADD, .in = {once, squares}, .out = {squares}, .attributes.scale = (float)uncounted});
    return gradient;
}

static Node update_node(Graph *g, const Settings *settings, const Update *update, const Param *param, Value weight,
                        Value gradient)
{
    OptimizerName name = settings->optim.name;
    Node node = {
        optimizers[name].op,
        .in = {[UPDATE_GRADIENT] = gradient, [UPDATE_VERDICT] = update->verdict, [UPDATE_RATES] = update->rates},
        .out = {weight},
        .attributes.update = {BETA1, BETA2, optimizers[name].epsilon,
                              .weight_decay = param->decays ? (float)settings->optim.weight_decay : 0,
                              .as_torch = optimizers[name].as_torch,
                              .copies = param->rank == 1 ? bias_copies(settings, param) : 0},
    };
    AUTO_FREE Params moments = {0};
    declare_moments(&moments, settings, param);
    for (int64_t m = 0; m < moments.count; m++)
        node.out[1 + m] = graph_state(g, &moments.items[m]);
    return node;
}

static void add_update(Graph *g, const Settings *settings, const Update *update, int64_t p, Value gradient,
                       Value bias_gradient)
{
    const Param *param = &g->params.items[p];
    Value bias_before = NO_VALUE, bias_after = NO_VALUE;
    if (includes_bias(settings, param)) {
        Param bias = included_bias(param);
        bias_after = graph_state(g, &bias);
        bias_before = graph_value(g, shape_of(g, bias_after), HOME_ARENA);
        graph_add(g, (Node){OP_ADD, .in = {bias_after}, .out = {bias_before}, .attributes.scale = 1});
        graph_add(g, update_node(g, settings, update, &bias, bias_after, bias_gradient));
    }
    Node node = update_node(g, settings, update, param, g->param_values.items[p], gradient);
    node.in[UPDATE_BIAS_BEFORE] = bias_before;
    node.in[UPDATE_BIAS_AFTER] = bias_after;
    if (optimizers[settings->optim.name].relative)
        node.in[UPDATE_WEIGHT_SQUARES] = graph_column_view(g, update->weight_squares, p);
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
    AUTO_FREE Value *bias_gradients = NEW_ARRAY(Value, g->params.count);
    for (int64_t p = 0; p < g->params.count; p++)
        if (bias_copies(settings, &g->params.items[p]) > 0)
            bias_gradients[p] = count_bias_copies(g, settings, &g->params.items[p], gradients[p],
                                                  graph_column_view(g, gradient_squares, p));
    graph_add(g, (Node){OP_CLIP, .in = {gradient_squares, loss}, .out = {update.verdict},
                        .attributes.limit = (float)settings->optim.grad_clip});
    for (int64_t p = 0; p < g->params.count; p++)
        if (present(gradients[p]))
            add_update(g, settings, &update, p, gradients[p], bias_gradients[p]);

    g->phase = PHASE_MEASURE;
    AUTO_FREE Value *trained = NEW_ARRAY(Value, g->params.count);
    for (int64_t p = 0; p < g->params.count; p++)
        trained[p] = g->params.items[p].frozen ? NO_VALUE : g->param_values.items[p];
    add_sums_of_squares(g, trained, update.weight_squares);
    return update;
}

void optimizer_rates(OptimizerName name, double rate, int64_t update, float rates[RATES_COUNT])
{
    double t = (double)update;
    rates[RATES_RATE] = (float)rate;
    bool corrects = !optimizers[name].uncorrected;
    rates[RATES_CORRECTION] = corrects ? (float)(sqrt(1 - pow(BETA2, t)) / (1 - pow(BETA1, t))) : 1;
    rates[RATES_DECAY] = (float)(1 - pow(t, -0.8));
    rates[RATES_SPREAD] = corrects ? (float)sqrt(1 - pow(BETA2, t)) : 1;
}
