#include "train/step_api/sweep.h"

#include <string.h>

#include "graph/compile.h"
#include "train/engine.h"

enum { PHASE_FORWARD, PHASE_BACKWARD };

/* Lengths are rounded up to this, so that batches of much the same length share a plan. */
enum { LENGTH_UNIT = 32 };

SweepShape sweep_shape(const DrivenBatch *batch, bool trains)
{
    const pawl_batch *given = &batch->given;
    return (SweepShape){
        .examples = (int64_t)given->examples,
        .limits = {round_up(batch->encoder.longest, LENGTH_UNIT), round_up(batch->decoder.longest, LENGTH_UNIT)},
        .feeding = {[HOOK_ENCODER_EMBEDDINGS] = given->encoder_embeddings ? FEED_ADDEND : FEED_NOTHING,
                    [HOOK_ENCODER_STATES] = given->encoder_states ? FEED_REPLACEMENT : FEED_NOTHING,
                    [HOOK_DECODER_EMBEDDINGS] = given->decoder_embeddings ? FEED_ADDEND : FEED_NOTHING},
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

static bool in_encoder(Hook hook)
{
    return hook == HOOK_ENCODER_EMBEDDINGS || hook == HOOK_ENCODER_STATES;
}

static bool has_part(const SweepShape *shape, Hook hook)
{
    if (hook == HOOK_ENCODER_EMBEDDINGS && shape->feeding[HOOK_ENCODER_STATES] == FEED_REPLACEMENT)
        return false;
    return (in_encoder(hook) ? shape->limits.source : shape->limits.target) > 0;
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

static void note_reached(Graph *g, const Value *gradients, void *reaches)
{
    for (int64_t p = 0; gradients && p < g->params.count; p++)
        ((bool *)reaches)[p] = present(gradients[p]);
}

Sweep *sweep_new(Backend *backend, const Model *model, const Settings *settings, SweepShape shape, bool recomputes)
{
    Sweep *sweep = NEW(Sweep);
    Graph *g = graph_new();
    *sweep = (Sweep){shape, .inputs = add_model(g, model, &shape), .reaches = NEW_ARRAY(bool, model->params.count)};
    sweep->loss_scale = graph_value(g, shape_fixed(1, 1, TYPE_F32), HOME_HOST);
    Value last = NO_VALUE;
    for (Hook hook = 0; hook < HOOK_COUNT; hook++) {
        if (has_part(&shape, hook)) {
            sweep->probes[hook] = graph_probe(g, hook, shape.feeding[hook]);
            last = sweep->probes[hook].value;
        }
    }
    if (shape.has_loss) {
        LossTerms terms = shape.trains ? loss_terms_of(settings) : (LossTerms){0};
        last = sweep->loss_totals = inputs_loss(g, model, &sweep->inputs, terms);
        graph_keep(g, last);
    }
    AUTO_FREE Value *totals = NEW_ARRAY(Value, g->params.count);
    for (int64_t p = 0; shape.trains && p < g->params.count; p++) {
        Param total = gradient_buffer_of(&g->params.items[p]);
        totals[p] = total.frozen ? NO_VALUE : graph_state(g, &total);
    }
    CompileOptions options = {
        .output = last,
        .autocast = shape.trains && settings->precision == PRECISION_BF16,
        .loss = sweep->loss_totals,
        .backward = {shape.trains ? sweep->loss_scale : NO_VALUE, .totals = totals, .probes = sweep->probes},
        .backward_phase = PHASE_BACKWARD,
        .activation_checkpointing = recomputes,
        .epilogue = note_reached,
        .context = sweep->reaches,
    };
    sweep->program = graph_compile(g, backend, options);
    return sweep;
}

void sweep_free(Sweep *sweep)
{
    for (Hook hook = 0; hook < HOOK_COUNT; hook++)
        free(sweep->seeds[hook]);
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
    const float *fed[HOOK_COUNT] = {[HOOK_ENCODER_EMBEDDINGS] = batch->given.encoder_embeddings,
                                    [HOOK_ENCODER_STATES] = batch->given.encoder_states,
                                    [HOOK_DECODER_EMBEDDINGS] = batch->given.decoder_embeddings};
    for (Hook hook = 0; hook < HOOK_COUNT; hook++) {
        const Probe *probe = &sweep->probes[hook];
        if (!present(probe->value))
            continue;
        int64_t tokens = (in_encoder(hook) ? &batch->encoder : &batch->decoder)->ids.count;
        sweep->floats[hook] = tokens * shape_of(program_graph(sweep->program), probe->value).cols;
        free(sweep->seeds[hook]);
        sweep->seeds[hook] = sweep->shape.trains ? NEW_ARRAY(float, sweep->floats[hook]) : NULL;
        if (fed[hook])
            program_write(sweep->program, probe->fed, fed[hook]);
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

void sweep_add_gradient(Sweep *sweep, Hook hook, const float *gradient)
{
    for (int64_t i = 0; i < sweep->floats[hook]; i++)
        sweep->seeds[hook][i] += gradient[i];
}

void sweep_backward(Sweep *sweep)
{
    for (Hook hook = 0; hook < HOOK_COUNT; hook++)
        if (sweep->seeds[hook])
            program_write(sweep->program, sweep->probes[hook].seed, sweep->seeds[hook]);
    program_run(sweep->program, PHASE_BACKWARD, NULL);
}
