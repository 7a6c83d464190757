#include "train/optim/optimizer.h"

#include <math.h>
#include <string.h>

#include "graph/collectives.h"
#include "graph/formula.h"
#include "graph/ops.h"
#include "train/optim/muon.h"
#include "train/optim/schedule.h"

static const struct {
    OpKind op;
    float epsilon;    /* unless optim.adam_epsilon is set */
    bool relative;    /* steps in proportion to each tensor's root mean square */
    bool as_torch;    /* epsilon is added after the bias correction, and the step is not decayed */
    bool uncorrected; /* no bias correction */
} optimizers[] = {
    [OPTIMIZER_ADAMWSCALE] = {OP_ADAM, 1e-6f, .relative = true},
    [OPTIMIZER_ADAMW] = {OP_ADAM, .epsilon = 1e-6f},
    [OPTIMIZER_ADAFACTOR] = {OP_ADAFACTOR, 1e-30f, .relative = true},
    [OPTIMIZER_SGD] = {.op = OP_SGD},
    [OPTIMIZER_ADAMW_TORCH] = {OP_ADAM, 1e-8f, .as_torch = true},
    [OPTIMIZER_ADAMW_BERT] = {OP_ADAM, 1e-6f, .as_torch = true, .uncorrected = true},
    [OPTIMIZER_MUON] = {OP_ADAM, 1e-6f, .relative = true}, /* for what muon.c leaves */
};

/* A vector as long as one side of a matrix. It is small, so it is replicated across data-parallel ranks. */
static Param state_along(const Param *matrix, TpSplit side, const char *suffix)
{
    Param state = param_state(matrix, suffix, false);
    state.rank = 1;
    state.rows = 1;
    state.cols = side == TP_ROWS ? matrix->rows : matrix->cols;
    state.tp = matrix->tp == side ? TP_COLS : TP_REPLICATED;
    return state;
}

/* In the order of the op's operands. */
static void declare_state(Params *state, const Settings *settings, const Param *param, bool sharded)
{
    OpKind op = optimizers[settings->optim.name].op;
    if (param->frozen || op == OP_SGD)
        return;
    if (muon_takes(settings, param)) {
        ARRAY_PUSH(state, muon_momentum(param));
        return;
    }
    if (op == OP_ADAFACTOR && param->rank == 2 &&
        min64(param->rows, param->cols) >= settings->optim.min_factored_size) {
        ARRAY_PUSH(state, state_along(param, TP_ROWS, "exp_avg_sq_row"));
        ARRAY_PUSH(state, state_along(param, TP_COLS, "exp_avg_sq_col"));
        return;
    }
    if (op == OP_ADAM)
        ARRAY_PUSH(state, param_state(param, "exp_avg", sharded));
    ARRAY_PUSH(state, param_state(param, "exp_avg_sq", sharded));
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
    Param bias = state_along(matrix, TP_COLS, "bias");
    bias.decays = false;
    return bias;
}

Params optimizer_state(const Settings *settings, const Params *params)
{
    Params state = {0};
    for (const Param *param = params->items; param < params->items + params->count; param++) {
        if (includes_bias(settings, param)) {
            Param bias = included_bias(param);
            ARRAY_PUSH(&state, bias);
            declare_state(&state, settings, &bias, false);
        }
        declare_state(&state, settings, param, true);
    }
    return state;
}

/* The peak learning rate that `param` has in place of optim.base_lr, or 0. */
static double own_lr(const Settings *settings, const Param *param)
{
    if (optimizers[settings->optim.name].op != OP_ADAM || param->is_adapter)
        return 0;
    if (param->is_head && settings->optim.head_lr > 0)
        return settings->optim.head_lr;
    if (param->row_is_token && param->rank == 2)
        return settings->optim.embedding_lr;
    return param->position_bias ? settings->optim.position_bias_lr : 0;
}

static bool check_needs(const Settings *settings, const char *key, bool met, const char *need, Error *err)
{
    return met || settings_origin(settings, key) != ORIGIN_TYPED ||
           refuse(err, "%s has no effect without %s", key, need);
}

bool optimizer_check(const Settings *settings, const Params *params, Error *err)
{
    bool sums_biases = settings->optim.bias_copies == 0;
    bool trains_tokens = false, trains_positions = false;
    for (const Param *param = params->items; param < params->items + params->count; param++) {
        sums_biases |= bias_copies(settings, param) > 0;
        trains_tokens |= param->row_is_token && !param->frozen && !param->is_adapter;
        trains_positions |= param->position_bias && !param->frozen;
    }
    Schedule schedule = settings->optim.lr_scheduler;
    bool is_adam = optimizers[settings->optim.name].op == OP_ADAM;
    const char *adam = "an adamw variant or muon as optim.name";
    return check_needs(settings, "optim.adam_beta1", is_adam, adam, err) &&
           check_needs(settings, "optim.adam_beta2", is_adam, adam, err) &&
           check_needs(settings, "optim.adam_epsilon", is_adam, adam, err) &&
           check_needs(settings, "optim.embedding_lr", is_adam, adam, err) &&
           check_needs(settings, "optim.head_lr", is_adam, adam, err) &&
           check_needs(settings, "optim.position_bias_lr", is_adam, adam, err) &&
           check_needs(settings, "optim.embedding_lr", trains_tokens, "an embedding that trains", err) &&
           check_needs(settings, "optim.head_lr", trains_tokens, "a head that trains", err) &&
           check_needs(settings, "optim.position_bias_lr", trains_positions, "position biases that train", err) &&
           check_needs(settings, "optim.bias_copies", sums_biases, "optim.name=adamw_torch on a whole GPT-J", err) &&
           check_needs(settings, "optim.min_factored_size", settings->optim.name == OPTIMIZER_ADAFACTOR,
                       "optim.name=adafactor", err) &&
           check_needs(settings, "optim.z_loss_from_max",
                       !settings->optim.z_loss_from_max || settings->optim.z_loss > 0, "optim.z_loss", err) &&
           check_needs(settings, "optim.anneal_steps", schedule == SCHEDULE_COSINE || schedule == SCHEDULE_WSD,
                       "optim.lr_scheduler=cosine or wsd", err) &&
           check_needs(settings, "optim.anneal_share", schedule == SCHEDULE_WSD && settings->optim.anneal_steps == 0,
                       "optim.lr_scheduler=wsd and optim.anneal_steps=0", err) &&
           check_needs(settings, "optim.schedule_shift", schedule != SCHEDULE_CONSTANT, "a learning rate that changes",
                       err);
}

/* A sum over a tensor is formed band by band, in a table that is zero where a rank owns nothing. The all-reduce of
 * these tables then rounds nothing, so the sum has the same bits on any number of data-parallel ranks. */
static Value zeros(Graph *g, int64_t rows, int64_t cols)
{
    return graph_add(g, (Node){OP_FILL, .out = {graph_value(g, shape_fixed(rows, cols, TYPE_F32), HOME_ARENA)}});
}

static Value owned_bands(Graph *g, Value table, ParamShard shard)
{
    return graph_rows_view(g, table, shard.owned.first / shard.bands.unit,
                           ceil_div(shard.owned.count, shard.bands.unit));
}

static Value reduce_over_tp(Graph *g, Value sum, bool is_split)
{
    return is_split ? all_reduce(g, sum, AXIS_TENSOR) : sum;
}

static Value total_of_bands(Graph *g, Value table, bool is_split)
{
    Value total = graph_value(g, shape_fixed(1, shape_of(g, table).cols, TYPE_F32), HOME_ARENA);
    return reduce_over_tp(
        g, graph_add(g, (Node){OP_COLUMN_SUMS, .in = {all_reduce(g, table, AXIS_DATA)}, .out = {total}}), is_split);
}

/* A row with the global sum of squares of each of `tensors`, which are this rank's owned rows; 0 for an absent one. */
static Value sums_of_squares(Graph *g, const Value *tensors)
{
    Value table = zeros(g, BANDS, g->params.count);
    for (int64_t p = 0; p < g->params.count; p++) {
        const Param *param = &g->params.items[p];
        ParamShard shard = param_shard(param, g->grid);
        if (present(tensors[p]) && (param->tp != TP_REPLICATED || g->grid.index[AXIS_TENSOR] == 0))
            graph_add(g, (Node){OP_SUM_SQUARES, .in = {tensors[p]},
                                .out = {graph_columns_view(g, owned_bands(g, table, shard), p, 1)},
                                .attributes.band_rows = shard.bands.unit, .layer = param->layer});
    }
    return total_of_bands(g, table, true);
}

static Value sum_of_rows(Graph *g, const Param *param, Value gradient)
{
    ParamShard shard = param_shard(param, g->grid);
    Value table = zeros(g, BANDS, shard.cols), owned = owned_bands(g, table, shard);
    for (int64_t band = 0; band * shard.bands.unit < shard.owned.count; band++)
        graph_add(g, (Node){OP_COLUMN_SUMS,
                            .in = {graph_rows_view(g, gradient, band * shard.bands.unit, shard.bands.unit)},
                            .out = {graph_rows_view(g, owned, band, 1)}});
    return total_of_bands(g, table, param->tp == TP_ROWS);
}

/* A gradient counts once for each copy of a summed bias. That of a bias in every row is the sum of the rows', which is
 * returned. */
static Value count_bias_copies(Graph *g, const Settings *settings, const Param *param, Value gradient, Value squares)
{
    Node count = {OP_ADD, .in = {squares}, .out = {squares}, .attributes.scale = (float)bias_copies(settings, param)};
    Value of_bias = includes_bias(settings, param) ? sum_of_rows(g, param, gradient) : NO_VALUE;
    if (present(of_bias)) {
        count.in[0] = graph_add(
            g, (Node){OP_SUM_SQUARES, .in = {of_bias}, .out = {value_like(g, squares)}, .attributes.band_rows = 1});
        count.in[1] = squares;
    }
    graph_add(g, count);
    return of_bias;
}

static Node update_node(const Settings *settings, const Update *update, const Param *param, Value weight,
                        Value gradient)
{
    OptimizerName name = settings->optim.name;
    bool has_epsilon = optimizers[name].op == OP_ADAM && settings->optim.adam_epsilon > 0;
    return (Node){
        optimizers[name].op,
        .in = {[UPDATE_GRADIENT] = gradient, [UPDATE_CLIP] = update->clip, [UPDATE_HYPER] = update->hyper},
        .out = {weight},
        .attributes.update = {update->beta1, update->beta2, (double)param->rows * (double)param->cols,
                              has_epsilon ? (float)settings->optim.adam_epsilon : optimizers[name].epsilon,
                              .weight_decay = param->decays ? (float)settings->optim.weight_decay : 0,
                              .step_scale = param->rank == 1 ? (float)max64(bias_copies(settings, param), 1) : 1,
                              .as_torch = optimizers[name].as_torch},
    };
}

/* `terms` is 0 if `x` is the gradient itself. */
static Value track_squares(Graph *g, const Node *update, Value x, int64_t terms, const Param *state)
{
    Node track = {OP_TRACK_SQUARES, .in = {x, update->in[UPDATE_CLIP], update->in[UPDATE_HYPER]},
                  .out = {graph_state(g, state)}, .attributes = update->attributes};
    track.attributes.update.terms = (double)terms;
    return graph_add(g, track);
}

static void track_factors(Graph *g, const Param *param, const Param *factors, Node *update)
{
    ParamShard shard = param_shard(param, g->grid);
    Value of_rows = zeros(g, 1, shard.rows), of_columns = zeros(g, BANDS, shard.cols);
    Value owned_rows = graph_columns_view(g, of_rows, shard.owned.first, shard.owned.count);
    graph_add(g, (Node){OP_SUM_SQUARES, .in = {update->in[UPDATE_GRADIENT], update->in[UPDATE_CLIP]},
                        .out = {NO_VALUE, owned_rows, owned_bands(g, of_columns, shard)},
                        .attributes.band_rows = shard.bands.unit});
    of_rows = reduce_over_tp(g, all_reduce(g, of_rows, AXIS_DATA), param->tp == TP_COLS);
    of_columns = total_of_bands(g, of_columns, param->tp == TP_ROWS);

    Value means = track_squares(g, update, of_rows, param->cols, &factors[0]);
    update->in[UPDATE_MEANS] = graph_columns_view(g, means, shard.owned.first, shard.owned.count);
    update->in[UPDATE_COLUMN_MEANS] = track_squares(g, update, of_columns, param->rows, &factors[1]);
    Value total = reduce_over_tp(g, row_sums(g, means), param->tp == TP_ROWS);
    update->in[UPDATE_MEAN_OF_ROWS] = scaled(g, total, 1 / (float)param->rows);
}

/* Adafactor reads the gradient three times: to track its squares, to measure the update, and to apply it. */
static void prepare_adafactor(Graph *g, const Param *param, const Params *state, Node *update)
{
    if (state->count == 2)
        track_factors(g, param, state->items, update);
    else
        update->in[UPDATE_MEANS] = track_squares(g, update, update->in[UPDATE_GRADIENT], 0, state->items);
    ParamShard shard = param_shard(param, g->grid);
    Value table = zeros(g, BANDS, 1);
    Node measure = {OP_ADAFACTOR_SQUARES, .out = {owned_bands(g, table, shard)},
                    .attributes.band_rows = shard.bands.unit};
    memcpy(measure.in, update->in, sizeof measure.in);
    graph_add(g, measure);
    update->in[UPDATE_SQUARES] = total_of_bands(g, table, param->tp != TP_REPLICATED);
}

static void add_with_state(Graph *g, const Settings *settings, const Param *param, bool sharded, Node update)
{
    AUTO_FREE Params state = {0};
    declare_state(&state, settings, param, sharded);
    if (update.kind == OP_ADAFACTOR)
        prepare_adafactor(g, param, &state, &update);
    for (int64_t m = 0; m < state.count && update.kind == OP_ADAM; m++)
        update.out[1 + m] = graph_state(g, &state.items[m]);
    graph_add(g, update);
}

/* Returns what each row of the matrix must gain: the new bias, less the old one as the matrix's weight decay leaves it.
 * An SGD step on a zero gradient applies that decay, with the rounding that it has in the matrix. */
static Value update_included_bias(Graph *g, const Settings *settings, const Update *update, const Param *matrix,
                                  Value gradient)
{
    Param param = included_bias(matrix);
    Value bias = graph_state(g, &param), old = scaled(g, bias, 1);
    Node decay = update_node(settings, update, matrix, old, zeros(g, 1, shape_of(g, old).cols));
    decay.kind = OP_SGD;
    graph_add(g, decay);
    add_with_state(g, settings, &param, false, update_node(settings, update, &param, bias, gradient));
    return minus(g, bias, old);
}

static void add_update(Graph *g, const Settings *settings, const Update *update, int64_t p, Value gradient,
                       Value bias_gradient)
{
    const Param *param = &g->params.items[p];
    Node node = update_node(settings, update, param, graph_owned_rows(g, p), gradient);
    if (includes_bias(settings, param))
        node.in[UPDATE_SHIFT] = update_included_bias(g, settings, update, param, bias_gradient);
    double own = own_lr(settings, param), peak = peak_lr(settings);
    if (own > 0 && peak > 0)
        node.attributes.update.step_scale = (float)(own / peak);
    else if (optimizers[settings->optim.name].relative)
        node.in[UPDATE_WEIGHT_SQUARES] = graph_columns_view(g, update->weight_squares, p, 1);
    add_with_state(g, settings, param, true, node);
}

/* Without FSDP, each tensor's updated rows are all-gathered while the next tensor is updated. */
static void add_updates(Graph *g, const Settings *settings, const Update *update, const Value *gradients,
                        const Value *bias_gradients)
{
    muon_add_updates(g, settings, update, gradients);
    AUTO_FREE Nodes waits = {0};
    for (int64_t p = 0; p < g->params.count; p++) {
        const Param *param = &g->params.items[p];
        if (!present(gradients[p]))
            continue;
        g->layer = param->layer;
        if (!muon_takes(settings, param))
            add_update(g, settings, update, p, gradients[p], bias_gradients[p]);
        Collective all_gather = {AXIS_DATA, .division = param_shard(param, g->grid).bands};
        if (g->grid.size[AXIS_DATA] > 1 && !param->sharded)
            ARRAY_PUSH(&waits, start_all_gather(g, graph_owned_rows(g, p), g->param_values.items[p], all_gather));
    }
    leave_scope(g);
    add_waits(g, &waits);
}

Update optimizer_add_phases(Graph *g, const Settings *settings, const Value *gradients, Value loss)
{
    Update update = {settings->optim.name, .beta1 = settings->optim.adam_beta1, .beta2 = settings->optim.adam_beta2};
    update.hyper = graph_value(g, shape_fixed(1, HYPER_COUNT, TYPE_F32), HOME_HOST);
    update.clip = graph_value(g, shape_fixed(1, CLIP_COUNT, TYPE_F32), HOME_HOST);
    update.weight_squares = graph_value(g, shape_fixed(1, g->params.count, TYPE_F32), HOME_HOST);

    g->phase = PHASE_UPDATE;
    g->pass = PASS_UPDATE;
    leave_scope(g);
    Value gradient_squares = sums_of_squares(g, gradients);
    AUTO_FREE Value *bias_gradients = NEW_ARRAY(Value, g->params.count);
    for (int64_t p = 0; p < g->params.count; p++)
        if (bias_copies(settings, &g->params.items[p]) > 0)
            bias_gradients[p] = count_bias_copies(g, settings, &g->params.items[p], gradients[p],
                                                  graph_columns_view(g, gradient_squares, p, 1));
    graph_add(g, (Node){OP_CLIP, .in = {gradient_squares, loss}, .out = {update.clip},
                        .attributes.limit = (float)settings->optim.grad_clip});
    add_updates(g, settings, &update, gradients, bias_gradients);

    g->phase = PHASE_MEASURE;
    AUTO_FREE Value *trained = NEW_ARRAY(Value, g->params.count);
    for (int64_t p = 0; p < g->params.count; p++)
        trained[p] = g->params.items[p].frozen ? NO_VALUE : graph_owned_rows(g, p);
    graph_add(
        g, (Node){OP_ADD, .in = {sums_of_squares(g, trained)}, .out = {update.weight_squares}, .attributes.scale = 1});
    return update;
}

void optimizer_hyperparameters(const Update *update, double lr, int64_t step, float hyper[HYPER_COUNT])
{
    double t = (double)step, first = 1 - pow(update->beta1, t), second = sqrt(1 - pow(update->beta2, t));
    bool corrects = !optimizers[update->optimizer].uncorrected;
    hyper[HYPER_LR] = (float)lr;
    hyper[HYPER_BIAS_CORRECTION] = corrects ? (float)(second / first) : 1;
    hyper[HYPER_BETA2] = (float)(1 - pow(t, -0.8));
    hyper[HYPER_EPSILON_SCALE] = corrects ? (float)second : 1;
}
