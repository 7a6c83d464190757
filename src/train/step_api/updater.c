#include "train/step_api/updater.h"

#include <string.h>

#include "train/engine.h"

enum { PHASE_CLEAR = PHASE_MEASURE + 1 };

Updater *updater_new(Backend *backend, const Settings *settings, const Params *params, int64_t model_params,
                     const bool *has_gradient)
{
    Updater *updater = NEW(Updater);
    *updater = (Updater){.model_params = model_params,
                         .has_gradient =
                             memcpy(NEW_ARRAY(bool, model_params), has_gradient, model_params * sizeof *has_gradient),
                         .gradients = NEW_ARRAY(Value, params->count)};
    Graph *g = graph_new();
    for (int64_t p = 0; p < params->count; p++) {
        Value weight = graph_param(g, &params->items[p]);
        if (p >= model_params) {
            info_of(g, weight)->home = HOME_HOST;
            updater->gradients[p] = graph_value(g, shape_of(g, weight), HOME_HOST);
        } else if (has_gradient[p]) {
            Param buffer = gradient_buffer_of(&params->items[p]);
            updater->gradients[p] = graph_state(g, &buffer);
        }
    }
    updater->loss = graph_value(g, shape_fixed(1, 1, TYPE_F32), HOME_HOST);
    updater->update = optimizer_add_phases(g, settings, updater->gradients, updater->loss);
    g->phase = PHASE_CLEAR;
    for (int64_t p = 0; p < model_params; p++)
        if (has_gradient[p])
            graph_add(g, (Node){OP_FILL, .out = {updater->gradients[p]}});
    /* Autocast applies to Muon's matmuls. */
    CompileOptions options = {.autocast = settings->precision == PRECISION_BF16,
                              .int16 = settings->precision == PRECISION_INT16};
    updater->program = graph_compile(g, backend, options);
    return updater;
}

void updater_free(Updater *updater)
{
    program_free(updater->program);
    free(updater->has_gradient);
    free(updater->gradients);
    free(updater);
}

StepResult updater_run(Updater *updater, const CallerArrays *arrays, StepSpec spec, double loss)
{
    Program *program = updater->program;
    const Graph *g = program_graph(program);
    update_write_rates(program, &updater->update, spec);
    program_write(program, updater->loss, &(float){(float)loss});
    for (int64_t p = updater->model_params; p < g->params.count; p++) {
        program_write(program, g->param_values.items[p], arrays[p - updater->model_params].values);
        program_write(program, updater->gradients[p], arrays[p - updater->model_params].gradient);
    }

    program_run(program, PHASE_MEASURE, NULL); /* the caller may have changed its values since the last time */
    StepResult result = update_run(program, &updater->update);
    result.loss = loss;
    program_run(program, PHASE_CLEAR, NULL);

    for (int64_t p = updater->model_params; p < g->params.count; p++) {
        program_read(program, g->param_values.items[p], arrays[p - updater->model_params].values);
        memset(arrays[p - updater->model_params].gradient, 0, shape_bytes(shape_of(g, updater->gradients[p])));
    }
    return result;
}
