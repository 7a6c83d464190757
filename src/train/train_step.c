#include "train/train_step.h"

#include <math.h>

#include "graph/collectives.h"

LossTerms loss_terms_of(const Settings *settings)
{
    return (LossTerms){(float)settings->optim.z_loss, settings->optim.z_loss_from_max,
                       .smoothing = (float)settings->optim.label_smoothing};
}

typedef struct {
    TrainStep *train_step;
    const Settings *settings;
    Value totals; /* of one micro-batch */
} Epilogue;

static void add_update(Graph *g, const Value *gradients, void *context)
{
    const Epilogue *e = context;
    TrainStep *train_step = e->train_step;
    train_step->totals = graph_value(g, shape_of(g, e->totals), HOME_HOST);
    graph_add(g, (Node){OP_ACCUMULATE,
                        .in = {all_gather_rows(g, e->totals), train_step->rounds.first, train_step->rounds.count},
                        .out = {train_step->totals}});
    train_step->update = optimizer_add_phases(g, e->settings, gradients, train_step->totals);
}

TrainStep *train_step_new(Backend *backend, const Model *model, const Settings *settings, StepShape shape)
{
    TrainStep *train_step = NEW(TrainStep);
    *train_step = (TrainStep){.model = model, .shape = shape};
    Graph *g = graph_new();
    train_step->loss_scale = graph_value(g, shape_fixed(1, 1, TYPE_F32), HOME_HOST);
    Accumulation *rounds = &train_step->rounds;
    rounds->first = graph_value(g, shape_fixed(1, 1, TYPE_I32), HOME_HOST);
    rounds->count = graph_value(g, shape_fixed(1, 1, TYPE_I32), HOME_HOST);
    rounds->several = rounds_of(shape) > 1;

    g->phase = PHASE_GRADIENT;
    ModelInputs inputs = train_step->inputs =
        inputs_through_model(g, model, micro_batch_size(shape), shape.limits, true);
    Value totals = inputs_loss(g, model, &inputs, loss_terms_of(settings));
    train_step->precision = settings->precision;
    CompileOptions options = {
        .sharding = &shape.sharding,
        .autocast = settings->precision == PRECISION_BF16,
        .int16 = settings->precision == PRECISION_INT16,
        .loss = totals,
        .backward.scale = train_step->loss_scale,
        .backward_phase = PHASE_GRADIENT,
        .activation_checkpointing = shape.recomputes,
        .accumulation = *rounds,
        .epilogue = add_update,
        .context = &(Epilogue){train_step, settings, totals},
    };
    train_step->program = graph_compile(g, backend, options);
    return train_step;
}

void train_step_free(TrainStep *train_step)
{
    program_free(train_step->program);
    free(train_step);
}

static int64_t held_bytes(const Params *params, Grid grid)
{
    AUTO_FREE Params held = params_held(params, grid);
    return device_tensors_bytes(&held);
}

Footprint train_step_footprint(const TrainStep *train_step)
{
    const Graph *g = program_graph(train_step->program);
    AUTO_FREE Params trained = params_trained(&g->params);
    for (int64_t p = 0; p < trained.count; p++)
        trained.items[p].sharded = true;
    int64_t working = program_bytes(train_step->program), gradients = min64(held_bytes(&trained, g->grid), working);
    return (Footprint){held_bytes(&g->params, g->grid), held_bytes(&g->state, g->grid), gradients, working - gradients};
}

int64_t train_step_checkpoint_bytes(const TrainStep *train_step)
{
    const Graph *g = program_graph(train_step->program);
    return device_trained_bytes(&g->params) + device_tensors_bytes(&g->state);
}

static double measure_weights(Program *program, const Update *update)
{
    int64_t count = program_graph(program)->params.count;
    AUTO_FREE float *squares = NEW_ARRAY(float, count);
    program_run(program, PHASE_MEASURE, NULL);
    program_read(program, update->weight_squares, squares);
    double sum = 0;
    for (int64_t p = 0; p < count; p++)
        sum += squares[p];
    return sqrt(sum);
}

void update_write_rates(Program *program, const Update *update, StepSpec spec)
{
    float hyper[HYPER_COUNT];
    optimizer_hyperparameters(update, spec.lr, spec.update, hyper);
    program_write(program, update->hyper, hyper);
}

StepResult update_run(Program *program, const Update *update)
{
    program_run(program, PHASE_UPDATE, NULL);
    double weights_l2 = measure_weights(program, update);
    float clip[CLIP_COUNT];
    program_read(program, update->clip, clip);
    return (StepResult){.grad_l2 = clip[CLIP_NORM], .weights_l2 = weights_l2, .skipped = clip[CLIP_SKIP] != 0};
}

double train_step_measure(TrainStep *train_step)
{
    return measure_weights(train_step->program, &train_step->update);
}

static int64_t micro_batches_in(const TrainStep *train_step, const Batch *batch)
{
    return micro_batch_count(batch->examples, train_step->shape.micro_batches);
}

static int data_parallel_ranks(const TrainStep *train_step)
{
    return train_step->shape.sharding.grid.size[AXIS_DATA];
}

/* For the round that begins with micro-batch `start`. A rank that has none takes part with no examples. */
static void write_round(TrainStep *train_step, const Batch *batch, int64_t start, uint64_t dropout_key)
{
    int64_t count = micro_batches_in(train_step, batch);
    Range own = micro_batch_examples(batch->examples, count, start + train_step->shape.sharding.grid.index[AXIS_DATA]);
    inputs_write(train_step->program, &train_step->inputs, train_step->model,
                 (Slice){batch, own.first, own.count, dropout_key});
    program_write(train_step->program, train_step->rounds.first, &(int32_t){start == 0});
    program_write(train_step->program, train_step->rounds.count,
                  &(int32_t){(int32_t)min64(count - start, data_parallel_ranks(train_step))});
}

bool train_step_run(TrainStep *train_step, const Batch *batch, StepSpec spec, Interrupt *interrupt, StepResult *result)
{
    Program *program = train_step->program;
    double divisor = (double)max64(inputs_divisor(train_step->model, batch), 1);
    update_write_rates(program, &train_step->update, spec);
    program_write(program, train_step->loss_scale, &(float){(float)(1 / divisor)});

    for (int64_t start = 0; start < micro_batches_in(train_step, batch); start += data_parallel_ranks(train_step)) {
        write_round(train_step, batch, start, spec.dropout_key);
        if (!program_run(program, PHASE_GRADIENT, interrupt))
            return false;
    }
    *result = update_run(program, &train_step->update);
    float totals[STAT_COUNT];
    program_read(program, train_step->totals, totals);
    result->loss = totals[STAT_LOSS] / divisor;
    return true;
}

double train_step_flops(TrainStep *train_step, const Batch *batch)
{
    double flops = program_cost(train_step->program, PHASE_UPDATE).flops;
    for (int64_t start = 0; start < micro_batches_in(train_step, batch); start += data_parallel_ranks(train_step)) {
        write_round(train_step, batch, start, 0);
        flops += program_cost(train_step->program, PHASE_GRADIENT).flops;
    }
    return flops;
}

Cost train_step_full_cost(TrainStep *train_step)
{
    if (train_step->inputs.documents)
        program_bind(train_step->program, train_step->inputs.documents, micro_batch_size(train_step->shape));
    Cost total = {0};
    for (int phase = PHASE_GRADIENT; phase <= PHASE_MEASURE; phase++) {
        Cost once = program_cost(train_step->program, phase);
        double runs = phase == PHASE_GRADIENT ? (double)rounds_of(train_step->shape) : 1;
        total.flops += runs * once.flops;
        for (Axis axis = 0; axis < AXES; axis++)
            total.sent[axis] += runs * once.sent[axis];
    }
    return total;
}

/* The ops other than matmuls take about a third as long as the matmuls would in fp32, whatever the precision. */
double train_step_expected_speed(const TrainStep *train_step, Backend *backend)
{
    bool bf16 = train_step->precision == PRECISION_BF16, int16 = train_step->precision == PRECISION_INT16;
    double fp32 = backend->measure_speed(backend, TYPE_F32, false);
    double matmul = bf16 || int16 ? backend->measure_speed(backend, bf16 ? TYPE_BF16 : TYPE_F32, int16) : fp32;
    return 1 / (1 / matmul + 1 / (3 * fp32));
}
