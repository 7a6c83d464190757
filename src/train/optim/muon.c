/* The constants are torch.optim.Muon's, with its adjust_lr_fn="match_rms_adamw". The step is also multiplied by the
 * weight's RMS, as in AdamWScale, so that one learning rate serves the whole model: T5's matrices differ eightfold in
 * size.
 *
 * Each rank updates the momentum and the weights of its owned rows, but orthogonalising needs a whole matrix. So in
 * each round every rank gathers one matrix, orthogonalises it and scatters the result. These collectives only move
 * data, so the result does not depend on mesh.data. */
#include "train/optim/muon.h"

#include <math.h>

#include "graph/collectives.h"
#include "graph/formula.h"
#include "graph/ops.h"

enum { ITERATIONS = 5 };
static const double MOMENTUM = 0.95;
static const float LINEAR = 3.4445f, CUBIC = -4.7750f, QUINTIC = 2.0315f;
static const float LEAST_NORM = 1e-7f, LEAST_SIZE = 1e-3f, ADAM_STEP_RMS = 0.2f;

typedef struct {
    const Param *param;
    int64_t index;
    Value direction;  /* as much of it as the rank holds at this point */
    bool is_here;     /* it has not been sent away */
    Value sent[AXES]; /* absent if the rank has no part in that axis's exchange */
    Collective collectives[AXES];
} Matrix;

bool muon_takes(const Settings *settings, const Param *param)
{
    return settings->optim.name == OPTIMIZER_MUON && param->hidden && !param->frozen;
}

Param muon_momentum(const Param *matrix)
{
    return param_state(matrix, "momentum_buffer", true);
}

/* Of a scalar. The only square root among the ops is OP_CLIP's norm. */
static Value square_root(Graph *g, Value x)
{
    Value clip = graph_value(g, shape_fixed(1, CLIP_COUNT, TYPE_F32), HOME_ARENA);
    return graph_columns_view(g, graph_add(g, (Node){OP_CLIP, .in = {x, x}, .out = {clip}}), CLIP_NORM, 1);
}

static Value at_least(Graph *g, Value x, float least)
{
    return map(g, FUNCTION_MAX, x, number(g, least));
}

static Value frobenius_norm(Graph *g, Value x)
{
    int64_t rows = shape_of(g, x).rows.capacity, band_rows = ceil_div(rows, BANDS);
    Value of_bands = graph_value(g, shape_fixed(ceil_div(rows, band_rows), 1, TYPE_F32), HOME_ARENA);
    graph_add(g, (Node){OP_SUM_SQUARES, .in = {x}, .out = {of_bands}, .attributes.band_rows = band_rows});
    return square_root(g, column_sums(g, of_bands));
}

/* Newton and Schulz's iteration, which takes each singular value towards 1. Its squares are of the shorter side. */
static Value newton_schulz(Graph *g, Value x)
{
    bool tall = shape_of(g, x).rows.capacity > shape_of(g, x).cols;
    x = over(g, x, at_least(g, frobenius_norm(g, x), LEAST_NORM));
    for (int i = 0; i < ITERATIONS; i++) {
        Value gram = matmul(g, x, x, (MatmulOptions){.transpose_a = tall, .transpose_b = !tall});
        Value cubic = scaled(g, gram, CUBIC);
        Value both = matmul(g, scaled(g, gram, QUINTIC), gram, (MatmulOptions){.addend = cubic});
        x = matmul(g, tall ? x : both, tall ? both : x, (MatmulOptions){.addend = scaled(g, x, LINEAR)});
    }
    return x;
}

static Value nesterov_momentum(Graph *g, const Update *update, const Param *param, Value gradient)
{
    Param state = muon_momentum(param);
    Value momentum = graph_state(g, &state), nesterov = value_like(g, momentum);
    graph_add(g, (Node){OP_MOMENTUM, .in = {gradient, update->clip, update->hyper}, .out = {momentum, nesterov},
                        .attributes.update.beta1 = MOMENTUM});
    return nesterov;
}

/* An orthogonal matrix has a root mean square of (its longer side)^-0.5. An adapter starts at 0, so it has no size to
 * step in proportion to. */
static void apply(Graph *g, const Settings *settings, const Update *update, const Matrix *m)
{
    const Param *param = m->param;
    Value size = number(g, 1);
    if (!param->is_adapter) {
        Value squares = graph_columns_view(g, update->weight_squares, m->index, 1);
        Value mean = scaled(g, squares, 1 / (float)(param->rows * param->cols));
        size = at_least(g, square_root(g, mean), LEAST_SIZE);
    }
    /* Keeps the step's skip flag but replaces the scale: the momentum has already been clipped. */
    Value clip = scaled(g, update->clip, 1);
    graph_add(g, (Node){OP_ADD, .in = {size}, .out = {graph_columns_view(g, clip, CLIP_SCALE, 1)},
                        .attributes.scale = ADAM_STEP_RMS * sqrtf((float)max64(param->rows, param->cols))});
    graph_add(g, (Node){OP_SGD, .in = {m->direction, clip, update->hyper}, .out = {graph_owned_rows(g, m->index)},
                        .attributes.update.weight_decay = param->decays ? (float)settings->optim.weight_decay : 0});
}

/* The ranks' blocks of a fused matrix end up side by side, not interleaved. Orthogonalising does not depend on that
 * order. */
static void route(Matrix *m, Grid grid, int place)
{
    const Param *param = m->param;
    int data = grid.size[AXIS_DATA], tensor = param->tp == TP_REPLICATED ? 1 : grid.size[AXIS_TENSOR];
    bool of_columns = param->tp == TP_COLS;
    Division blocks = {of_columns ? param->cols : param->rows, param->tp_unit * param->tp_groups, .parts = tensor};
    m->collectives[AXIS_DATA] = (Collective){AXIS_DATA, param_shard(param, grid).bands, .root = place % data};
    m->collectives[AXIS_TENSOR] = (Collective){AXIS_TENSOR, blocks, of_columns, .root = place / data};
}

static void gather_to_roots(Graph *g, Matrix *round, int count, Axis axis)
{
    AUTO_FREE Nodes waits = {0};
    for (Matrix *m = round; m < round + count; m++) {
        if (!m->is_here || m->collectives[axis].division.parts == 1)
            continue;
        g->layer = m->param->layer;
        Node wait = start_gather(g, m->direction, m->collectives[axis]);
        m->sent[axis] = m->direction;
        m->direction = wait.in[WAIT_RESULT];
        m->is_here = m->collectives[axis].root == g->grid.index[axis];
        ARRAY_PUSH(&waits, wait);
    }
    add_waits(g, &waits);
}

static void scatter_from_roots(Graph *g, Matrix *round, int count, Axis axis)
{
    AUTO_FREE Nodes waits = {0};
    for (Matrix *m = round; m < round + count; m++) {
        if (!present(m->sent[axis]))
            continue;
        g->layer = m->param->layer;
        Node wait = start_scatter(g, m->direction, value_like(g, m->sent[axis]), m->collectives[axis]);
        m->direction = wait.in[WAIT_RESULT];
        ARRAY_PUSH(&waits, wait);
    }
    add_waits(g, &waits);
}

static void add_round(Graph *g, const Settings *settings, const Update *update, const Value *gradients, Matrix *round,
                      int count)
{
    for (Matrix *m = round; m < round + count; m++) {
        g->layer = m->param->layer;
        m->direction = nesterov_momentum(g, update, m->param, gradients[m->index]);
        route(m, g->grid, (int)(m - round));
    }
    gather_to_roots(g, round, count, AXIS_DATA);
    gather_to_roots(g, round, count, AXIS_TENSOR);
    for (Matrix *m = round; m < round + count; m++) {
        g->layer = m->param->layer;
        if (m->is_here)
            m->direction = newton_schulz(g, m->direction);
    }
    scatter_from_roots(g, round, count, AXIS_TENSOR);
    scatter_from_roots(g, round, count, AXIS_DATA);
    for (const Matrix *m = round; m < round + count; m++) {
        g->layer = m->param->layer;
        apply(g, settings, update, m);
    }
}

static double work_of(const Param *param)
{
    return (double)param->rows * (double)param->cols * (double)min64(param->rows, param->cols);
}

/* So that a round's ranks finish together, and rank 0's memory plan is the largest. */
static int larger_first(const void *left, const void *right)
{
    const Matrix *a = left, *b = right;
    double excess = work_of(a->param) - work_of(b->param);
    return excess != 0 ? (excess > 0 ? -1 : 1) : (int)(a->index - b->index);
}

void muon_add_updates(Graph *g, const Settings *settings, const Update *update, const Value *gradients)
{
    AUTO_FREE Matrix *matrices = NEW_ARRAY(Matrix, g->params.count);
    int64_t count = 0, ranks = grid_ranks(g->grid);
    for (int64_t p = 0; p < g->params.count; p++)
        if (present(gradients[p]) && muon_takes(settings, &g->params.items[p]))
            matrices[count++] = (Matrix){&g->params.items[p], p, .is_here = true};
    qsort(matrices, count, sizeof *matrices, larger_first);
    for (int64_t first = 0; first < count; first += ranks)
        add_round(g, settings, update, gradients, matrices + first, (int)min64(ranks, count - first));
}
