#include "train/stepper.h"

#include <math.h>

#include "graph/passes.h"

Stepper *stepper_new(Backend *backend, const Model *model, const Settings *settings, StepShape shape)
{
    Stepper *stepper = NEW(Stepper);
    *stepper = (Stepper){.model = model,
                         .micro_batches = shape.micro_batches,
                         .recomputes = shape.recomputes,
                         .optimizer = settings->optim.name};
    Graph *g = graph_new();
    stepper->loss_scale = graph_value(g, shape_fixed(1, 1, TYPE_F32), HOME_HOST);
    stepper->first = graph_value(g, shape_fixed(1, 1, TYPE_I32), HOME_HOST);

    g->phase = PHASE_GRADIENT;
    ModelInputs inputs = stepper->inputs =
        inputs_through_model(g, model, ceil_div(shape.batch_size, shape.micro_batches), shape.limits, true);
    LossTerms terms = {(float)settings->optim.z_loss, settings->optim.z_loss_from_max,
                       (float)settings->optim.label_smoothing};
    Value totals = inputs_loss(g, model, &inputs, terms);
    graph_fuse(g);
    /* A lone micro-batch's gradients are the totals, and can take the memory of activations as those die. */
    BackwardOptions options = {stepper->loss_scale, shape.micro_batches > 1 ? stepper->first : NO_VALUE};
    int64_t forward_nodes = g->nodes.count;
    AUTO_FREE Value *gradients = graph_backward(g, totals, options);
    graph_recompute(g, forward_nodes, shape.recomputes);
    stepper->totals = accumulate(g, totals, stepper->first);
    graph_keep(g, stepper->totals);

    stepper->update = optimizer_add_phases(g, settings, gradients, stepper->totals);
    stepper->program = program_new(g, backend);
    return stepper;
}

void stepper_free(Stepper *stepper)
{
    program_free(stepper->program);
    free(stepper);
}

double stepper_measure(Stepper *stepper)
{
    int64_t count = stepper->model->params.count;
    AUTO_FREE float *squares = NEW_ARRAY(float, count);
    program_run(stepper->program, PHASE_MEASURE, NULL);
    program_read(stepper->program, stepper->update.weight_squares, squares);
    double sum = 0;
    for (int64_t p = 0; p < count; p++)
        sum += squares[p];
    return sqrt(sum);
}

/* An epoch's short last batch may have fewer examples than there are micro-batches. */
static int64_t slice_count(const Stepper *stepper, const Batch *batch)
{
    return min64(stepper->micro_batches, batch->examples);
}

static void write_micro_batch(Stepper *stepper, const Batch *batch, int64_t index, uint64_t dropout_key)
{
    int64_t slices = slice_count(stepper, batch);
    int64_t first = index * batch->examples / slices, end = (index + 1) * batch->examples / slices;
    inputs_write(stepper->program, &stepper->inputs, stepper->model, (Slice){batch, first, end - first, dropout_key});
    program_write(stepper->program, stepper->first, &(int32_t){index == 0});
}

bool stepper_run(Stepper *stepper, const Batch *batch, StepOrder order, Interrupt *interrupt, StepResult *result)
{
    Program *program = stepper->program;
    double divisor = (double)max64(inputs_divisor(stepper->model, batch), 1);
    float rates[RATES_COUNT];
    optimizer_rates(stepper->optimizer, order.rate, order.update, rates);
    program_write(program, stepper->update.rates, rates);
    program_write(program, stepper->loss_scale, &(float){(float)(1 / divisor)});

    for (int64_t index = 0; index < slice_count(stepper, batch); index++) {
        write_micro_batch(stepper, batch, index, order.dropout_key);
        if (!program_run(program, PHASE_GRADIENT, interrupt))
            return false;
    }
    program_run(program, PHASE_UPDATE, NULL);
    result->weights_l2 = stepper_measure(stepper);

    float totals[STAT_COUNT], verdict[VERDICT_COUNT];
    program_read(program, stepper->totals, totals);
    program_read(program, stepper->update.verdict, verdict);
    result->loss = totals[STAT_LOSS] / divisor;
    result->grad_l2 = verdict[VERDICT_NORM];
    result->skipped = verdict[VERDICT_SKIP] != 0;
    return true;
}

double stepper_flops(Stepper *stepper, const Batch *batch)
{
    double flops = 0;
    for (int64_t index = 0; index < slice_count(stepper, batch); index++) {
        write_micro_batch(stepper, batch, index, 0);
        flops += program_flops(stepper->program);
    }
    return flops;
}
