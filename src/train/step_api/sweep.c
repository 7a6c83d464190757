#include "train/step_api/sweep.h"

#include <string.h>

#include "graph/passes/passes.h"
#include "train/step_api/totals.h"
#include "train/stepper.h"

enum { PHASE_FORWARD, PHASE_BACKWARD };

/* Lengths are rounded up to this, so that batches of much the same length share a plan. */
enum { LENGTH_UNIT = 32 };

SweepShape sweep_shape(const DrivenBatch *batch, bool trains)
{
    const pawl_batch *given = &batch->given;
    return (SweepShape){
        .examples = (int64_t)given->examples,
        .limits = {round_up(batch->encoder.longest, LENGTH_UNIT), round_up(batch->decoder.longest, LENGTH_UNIT)},
        .feeding = {[LANDMARK_ENCODER_EMBEDDINGS] = given->encoder_embeddings ? FEED_ADDEND : FEED_NOTHING,
                    [LANDMARK_ENCODER_STATES] = given->encoder_states ? FEED_REPLACEMENT : FEED_NOTHING,
                    [LANDMARK_DECODER_EMBEDDINGS] = given->decoder_embeddings ? FEED_ADDEND : FEED_NOTHING},
        .has_loss = given->labels != NULL,
        .trains = trains,
    };
}

bool sweep_shapes_equal(const SweepShape *a, const SweepShape *b)
{
    return a->examples == b->examples && a->limits.source == b->limits.source && a->limits.target == b->limits.target &&
           memcmp(a->feeding, b->feeding, sizeof a->feeding) == 0 && a->has_loss == b->has_loss &&
           a->trains == b->trains;
}

static bool in_encoder(Landmark landmark)
{
    return landmark == LANDMARK_ENCODER_EMBEDDINGS || landmark == LANDMARK_ENCODER_STATES;
}

static bool has_part(const SweepShape *shape, Landmark landmark)
{
    if (landmark == LANDMARK_ENCODER_EMBEDDINGS && shape->feeding[LANDMARK_ENCODER_STATES] == FEED_REPLACEMENT)
        return false;
    return (in_encoder(landmark) ? shape->limits.source : shape->limits.target) > 0;
}

static ModelInputs add_model(Graph *g, const Model *model, const SweepShape *shape)
{
    ModelInputs inputs = {.examples = graph_extent(g, shape->examples)};
    if (model->family->has_encoder) {
        inputs.source = graph_tokens(g, inputs.examples, (int)shape->limits.source, shape->trains);
        inputs.source_ids = inputs_column(g, inputs.source, TYPE_I32);
    }
    inputs.target = graph_tokens(g, inputs.examples, (int)shape->limits.target, shape->trains);
    inputs.target_ids = inputs_column(g, inputs.target, TYPE_I32);
    inputs.labels = inputs_column(g, inputs.target, TYPE_I32);
    inputs.head = model_forward(g, model, inputs.source_ids, inputs.target_ids);
    return inputs;
}

static void add_backward(Graph *g, Sweep *sweep, bool recomputes)
{
    AUTO_FREE Value *totals = NEW_ARRAY(Value, g->params.count);
    for (int64_t p = 0; p < g->params.count; p++) {
        Param total = gradient_total_of(&g->params.items[p]);
        totals[p] = total.frozen ? NO_VALUE : graph_state(g, &total);
    }
    int64_t forward_nodes = g->nodes.count;
    g->phase = PHASE_BACKWARD;
    BackwardOptions options = {sweep->loss_scale, .totals = totals, .probes = sweep->probes};
    AUTO_FREE Value *gradients = graph_backward(g, sweep->loss_totals, options);
    graph_recompute(g, forward_nodes, recomputes);
    for (int64_t p = 0; p < g->params.count; p++)
        sweep->reaches[p] = present(gradients[p]);
}

Sweep *sweep_new(Backend *backend, const Model *model, const Settings *settings, SweepShape shape, bool recomputes)
{
    Sweep *sweep = NEW(Sweep);
    Graph *g = graph_new();
    *sweep = (Sweep){shape, .inputs = add_model(g, model, &shape), .reaches = NEW_ARRAY(bool, model->params.count)};
    sweep->loss_scale = graph_value(g, shape_fixed(1, 1, TYPE_F32), HOME_HOST);
    Value last = NO_VALUE;
    for (Landmark landmark = 0; landmark < LANDMARK_COUNT; landmark++) {
        if (has_part(&shape, landmark)) {
            sweep->probes[landmark] = graph_probe(g, landmark, shape.feeding[landmark]);
            last = sweep->probes[landmark].value;
        }
    }
    if (shape.has_loss) {
        LossTerms terms = shape.trains ? loss_terms_of(settings) : (LossTerms){0};
        last = sweep->loss_totals = inputs_loss(g, model, &sweep->inputs, terms);
        graph_keep(g, last);
    }
    graph_prune(g, last);
    graph_fuse(g);
    if (shape.trains)
        add_backward(g, sweep, recomputes);
    if (shape.trains && settings->precision == PRECISION_BF16) {
        graph_lower(g);
        graph_narrow(g, recomputes);
    }
    sweep->program = program_new(g, backend);
    return sweep;
}

void sweep_free(Sweep *sweep)
{
    for (Landmark landmark = 0; landmark < LANDMARK_COUNT; landmark++)
        free(sweep->seeds[landmark]);
    program_free(sweep->program);
    free(sweep->reaches);
    free(sweep);
}

static void write_stack(Program *program, Extent tokens, Value ids, const StackInput *stack, Slice slice)
{
    if (stack->longest == 0)
        return;
    inputs_bind_tokens(program, tokens, &stack->offsets, &stack->offsets, slice);
    program_write(program, ids, stack->ids.items);
}

static void ready_probes(Sweep *sweep, const DrivenBatch *batch)
{
    const float *fed[LANDMARK_COUNT] = {[LANDMARK_ENCODER_EMBEDDINGS] = batch->given.encoder_embeddings,
                                        [LANDMARK_ENCODER_STATES] = batch->given.encoder_states,
                                        [LANDMARK_DECODER_EMBEDDINGS] = batch->given.decoder_embeddings};
    for (Landmark landmark = 0; landmark < LANDMARK_COUNT; landmark++) {
        const Probe *probe = &sweep->probes[landmark];
        if (!present(probe->value))
            continue;
        int64_t tokens = (in_encoder(landmark) ? &batch->encoder : &batch->decoder)->ids.count;
        sweep->floats[landmark] = tokens * shape_of(program_graph(sweep->program), probe->value).cols;
        free(sweep->seeds[landmark]);
        sweep->seeds[landmark] = sweep->shape.trains ? NEW_ARRAY(float, sweep->floats[landmark]) : NULL;
        if (fed[landmark])
            program_write(sweep->program, probe->fed, fed[landmark]);
    }
}

double sweep_forward(Sweep *sweep, const DrivenBatch *batch, Slice slice, double weight)
{
    Program *program = sweep->program;
    const ModelInputs *inputs = &sweep->inputs;
    double divisor = (double)max64(batch->labelled, 1);
    write_stack(program, inputs->source, inputs->source_ids, &batch->encoder, slice);
    write_stack(program, inputs->target, inputs->target_ids, &batch->decoder, slice);
    ready_probes(sweep, batch);
    if (sweep->shape.has_loss)
        program_write(program, inputs->labels, batch->given.labels);
    program_write(program, sweep->loss_scale, &(float){(float)(weight / divisor)});
    program_run(program, PHASE_FORWARD, NULL);

    float totals[STAT_COUNT] = {0};
    if (sweep->shape.has_loss)
        program_read(program, sweep->loss_totals, totals);
    return totals[STAT_LOSS] / divisor;
}

void sweep_add_gradient(Sweep *sweep, Landmark landmark, const float *gradient)
{
    for (int64_t i = 0; i < sweep->floats[landmark]; i++)
        sweep->seeds[landmark][i] += gradient[i];
}

void sweep_backward(Sweep *sweep)
{
    for (Landmark landmark = 0; landmark < LANDMARK_COUNT; landmark++)
        if (sweep->seeds[landmark])
            program_write(sweep->program, sweep->probes[landmark].seed, sweep->seeds[landmark]);
    program_run(sweep->program, PHASE_BACKWARD, NULL);
}
