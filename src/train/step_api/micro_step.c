#include "train/step_api/micro_step.h"

#include <string.h>

#include "graph/compile.h"
#include "train/engine.h"

enum { PHASE_FORWARD, PHASE_BACKWARD };

/* Lengths are rounded up to this, so that batches of much the same length share a plan. */
enum { LENGTH_UNIT = 32 };

MicroStepShape micro_step_shape(const CallerBatch *batch, bool trains)
{
    const pawl_batch *given = &batch->given;
    return (MicroStepShape){
        .examples = (int64_t)given->examples,
        .limits = {round_up(batch->encoder.longest, LENGTH_UNIT), round_up(batch->decoder.longest, LENGTH_UNIT)},
        .hook_input = {[HOOK_ENCODER_EMBEDDINGS] = given->encoder_embeddings ? HOOK_INPUT_ADDED : HOOK_INPUT_NONE,
                       [HOOK_ENCODER_STATES] = given->encoder_states ? HOOK_INPUT_REPLACES : HOOK_INPUT_NONE,
                       [HOOK_DECODER_EMBEDDINGS] = given->decoder_embeddings ? HOOK_INPUT_ADDED : HOOK_INPUT_NONE},
        .has_loss = given->labels != NULL,
        .trains = trains,
        .freezes_weights = trains && given->freezes_weights,
    };
}

bool micro_step_shapes_equal(const MicroStepShape *a, const MicroStepShape *b)
{
    return a->examples == b->examples && a->limits.source == b->limits.source && a->limits.target == b->limits.target &&
           memcmp(a->hook_input, b->hook_input, sizeof a->hook_input) == 0 && a->has_loss == b->has_loss &&
           a->trains == b->trains && a->freezes_weights == b->freezes_weights;
}

static bool in_encoder(Hook hook)
{
    return hook == HOOK_ENCODER_EMBEDDINGS || hook == HOOK_ENCODER_STATES;
}

static bool passes_hook(const MicroStepShape *shape, Hook hook)
{
    if (hook == HOOK_ENCODER_EMBEDDINGS && shape->hook_input[HOOK_ENCODER_STATES] == HOOK_INPUT_REPLACES)
        return false;
    return (in_encoder(hook) ? shape->limits.source : shape->limits.target) > 0;
}

static ModelInputs add_model(Graph *g, const Model *model, const MicroStepShape *shape)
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

static void note_gradients(Graph *g, const Value *gradients, void *gets_gradient)
{
    for (int64_t p = 0; gradients && p < g->params.count; p++)
        ((bool *)gets_gradient)[p] = present(gradients[p]);
}

MicroStep *micro_step_new(Backend *backend, const Model *model, const Settings *settings, MicroStepShape shape,
                          bool recomputes)
{
    MicroStep *micro = NEW(MicroStep);
    Graph *g = graph_new();
    *micro = (MicroStep){shape, .inputs = add_model(g, model, &shape),
                         .gets_gradient = NEW_ARRAY(bool, model->params.count)};
    micro->loss_scale = graph_value(g, shape_fixed(1, 1, TYPE_F32), HOME_HOST);
    Value last = NO_VALUE;
    for (Hook hook = 0; hook < HOOK_COUNT; hook++) {
        if (passes_hook(&shape, hook)) {
            micro->open_hooks[hook] = graph_open_hook(g, hook, shape.hook_input[hook]);
            last = micro->open_hooks[hook].value;
        }
    }
    if (shape.has_loss) {
        LossTerms terms = shape.trains ? loss_terms_of(settings) : (LossTerms){0};
        last = micro->loss_totals = inputs_loss(g, model, &micro->inputs, terms);
        graph_keep(g, last);
    }
    AUTO_FREE Value *totals = NEW_ARRAY(Value, g->params.count);
    for (int64_t p = 0; shape.trains && p < g->params.count; p++) {
        Param buffer = gradient_buffer_of(&g->params.items[p]);
        totals[p] = buffer.frozen ? NO_VALUE : graph_state(g, &buffer);
    }
    CompileOptions options = {
        .output = last,
        .autocast = shape.trains && settings->precision == PRECISION_BF16,
        .int16 = shape.trains && settings->precision == PRECISION_INT16,
        .loss = micro->loss_totals,
        .backward = {shape.trains ? micro->loss_scale : NO_VALUE, .totals = totals, .open_hooks = micro->open_hooks,
                     .skips_params = shape.freezes_weights},
        .backward_phase = PHASE_BACKWARD,
        .activation_checkpointing = recomputes,
        .epilogue = note_gradients,
        .context = micro->gets_gradient,
    };
    micro->program = graph_compile(g, backend, options);
    return micro;
}

void micro_step_free(MicroStep *micro)
{
    for (Hook hook = 0; hook < HOOK_COUNT; hook++)
        free(micro->seeds[hook]);
    program_free(micro->program);
    free(micro->gets_gradient);
    free(micro);
}

static void write_stack(Program *program, Extent tokens, Value ids, const StackInput *stack, Slice slice)
{
    if (stack->longest == 0)
        return;
    inputs_bind_tokens(program, tokens, &stack->offsets, &stack->offsets, slice);
    program_write(program, ids, stack->ids.items);
}

static void ready_probes(MicroStep *micro, const CallerBatch *batch)
{
    const float *fed[HOOK_COUNT] = {[HOOK_ENCODER_EMBEDDINGS] = batch->given.encoder_embeddings,
                                    [HOOK_ENCODER_STATES] = batch->given.encoder_states,
                                    [HOOK_DECODER_EMBEDDINGS] = batch->given.decoder_embeddings};
    for (Hook hook = 0; hook < HOOK_COUNT; hook++) {
        const OpenHook *opened = &micro->open_hooks[hook];
        if (!present(opened->value))
            continue;
        int64_t tokens = (in_encoder(hook) ? &batch->encoder : &batch->decoder)->ids.count;
        micro->floats[hook] = tokens * shape_of(program_graph(micro->program), opened->value).cols;
        free(micro->seeds[hook]);
        micro->seeds[hook] = micro->shape.trains ? NEW_ARRAY(float, micro->floats[hook]) : NULL;
        if (fed[hook])
            program_write(micro->program, opened->fed, fed[hook]);
    }
}

double micro_step_forward(MicroStep *micro, const CallerBatch *batch, Slice slice, double weight)
{
    Program *program = micro->program;
    const ModelInputs *inputs = &micro->inputs;
    double divisor = (double)max64(batch->labelled, 1);
    write_stack(program, inputs->source, inputs->source_ids, &batch->encoder, slice);
    write_stack(program, inputs->target, inputs->target_ids, &batch->decoder, slice);
    ready_probes(micro, batch);
    if (micro->shape.has_loss)
        program_write(program, inputs->labels, batch->given.labels);
    program_write(program, micro->loss_scale, &(float){(float)(weight / divisor)});
    program_run(program, PHASE_FORWARD, NULL);

    float totals[STAT_COUNT] = {0};
    if (micro->shape.has_loss)
        program_read(program, micro->loss_totals, totals);
    return totals[STAT_LOSS] / divisor;
}

void micro_step_add_gradient(MicroStep *micro, Hook hook, const float *gradient)
{
    for (int64_t i = 0; i < micro->floats[hook]; i++)
        micro->seeds[hook][i] += gradient[i];
}

void micro_step_backward(MicroStep *micro)
{
    for (Hook hook = 0; hook < HOOK_COUNT; hook++)
        if (micro->seeds[hook])
            program_write(micro->program, micro->open_hooks[hook].seed, micro->seeds[hook]);
    program_run(micro->program, PHASE_BACKWARD, NULL);
}
