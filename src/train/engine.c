#include "train/engine.h"

#include <string.h>

void engine_release(Engine *engine)
{
    for (Axis axis = 0; axis < AXES; axis++)
        RELEASE(link_close, engine->links[axis]);
    RELEASE(evaluator_free, engine->evaluator);
    RELEASE(train_step_free, engine->train_step);
    RELEASE(device_block_free, engine->arena);
    RELEASE(device_tensors_free, engine->optimizer.local);
    RELEASE(device_tensors_free, engine->weights.local);
    RELEASE(backend_close, engine->backend);
    free(engine->optimizer.params.items);
    free(engine->weights.params.items);
    free(engine->trace.events.items);
}

static bool allocate_shards(Engine *engine, ShardedTensors *tensors, const Params *params, bool gradient_buffers,
                            const char *purpose, Error *err)
{
    tensors->params.count = 0;
    for (int64_t p = 0; p < params->count; p++)
        ARRAY_PUSH(&tensors->params, params->items[p]);
    AUTO_FREE Params shards = params_held(params, engine->grid);
    AUTO_FREE Params trained = params_trained(&engine->weights.params);
    for (int64_t p = 0; gradient_buffers && p < trained.count; p++)
        ARRAY_PUSH(&shards, gradient_buffer_of(&trained.items[p]));
    tensors->local = device_tensors_new(engine->backend, &shards, purpose, err);
    return tensors->local;
}

bool engine_allocate_weights(Engine *engine, const Params *params, Error *err)
{
    return allocate_shards(engine, &engine->weights, params, false, "the weights", err);
}

bool engine_allocate_optimizer(Engine *engine, const Params *state, bool gradient_buffers, Error *err)
{
    return allocate_shards(engine, &engine->optimizer, state, gradient_buffers, "the optimizer state", err);
}

bool engine_reserve_arena(Engine *engine, int64_t bytes, const char *purpose, Error *err)
{
    if (engine_arena_bytes(engine) < bytes)
        RELEASE(device_block_free, engine->arena);
    if (!engine->arena)
        engine->arena = device_block_new(engine->backend, bytes, purpose, err);
    return engine->arena;
}

bool engine_place(Engine *engine, Program *program, Error *err)
{
    bool is_traced = engine->train_step && program == engine->train_step->program;
    program_attach(program, engine->links, is_traced ? &engine->trace : NULL);
    return program_place(program, engine->arena, engine->weights.local, engine->optimizer.local, err);
}

bool engine_allocate(Engine *engine, int64_t arena_bytes, Error *err)
{
    Program *step = engine->train_step->program, *evaluation = engine->evaluator ? engine->evaluator->program : NULL;
    const Graph *g = program_graph(step);
    int64_t needed = max64(program_arena_bytes(step), evaluation ? program_arena_bytes(evaluation) : 0);
    return engine_allocate_weights(engine, &g->params, err) &&
           engine_allocate_optimizer(engine, &g->state, false, err) &&
           engine_reserve_arena(engine, max64(arena_bytes, needed), "activations and gradients", err) &&
           engine_place(engine, step, err) && (!evaluation || engine_place(engine, evaluation, err));
}

/* A value is a function of its place in the whole tensor, so each rank draws only those of its shard. */
void engine_initialise_weights(Engine *engine, const Model *model, uint64_t seed)
{
    const Params *params = &engine->weights.params;
    AUTO(TensorSet) *initial = model_initial_weights(model, seed);
    AUTO_FREE float *values = NEW_ARRAY(float, TENSOR_PIECE);
    for (TensorPiece piece = {0}; weights_next_piece(params, &piece);) {
        const Param *param = &params->items[piece.index];
        if (param->frozen)
            continue;
        int index = tensors_find(initial, param->name);
        AUTO_FREE Overlap local = param_overlap(param, engine->grid, piece.elements);
        for (int64_t r = 0, at = 0; r < local.runs.count; at += local.runs.items[r++].count) {
            Range run = local.runs.items[r];
            initial->read(initial, index, piece.elements.first + run.first, run.count, values + at, NULL);
        }
        weights_put(engine->weights.local, (TensorPiece){piece.index, local.held}, values);
    }
}

void engine_reset_optimizer(Engine *engine)
{
    DeviceTensors *state = engine->optimizer.local;
    AUTO_FREE float *zeros = NEW_ARRAY(float, TENSOR_PIECE);
    for (TensorPiece piece = {0}; weights_next_piece(&state->params, &piece);)
        weights_put(state, piece, zeros);
}

void engine_write_piece(const Engine *engine, ShardedTensors *tensors, TensorPiece piece, float *values)
{
    AUTO_FREE Overlap local = param_overlap(&tensors->params.items[piece.index], engine->grid, piece.elements);
    for (int64_t r = 0, at = 0; r < local.runs.count; at += local.runs.items[r++].count)
        memmove(values + at, values + local.runs.items[r].first, local.runs.items[r].count * sizeof *values);
    weights_put(tensors->local, (TensorPiece){piece.index, local.held}, values);
}
