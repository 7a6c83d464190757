/* What one rank trains with: its device, its shards of the weights and the optimizer state, the compiled programs, and
 * the arena that they run in. Both the training loop and the step API are built on it. It reads no files, and knows the
 * other ranks only through the links that its programs use; train/coordinator.h does the rest. */
#pragma once

#include "eval/loss.h"
#include "models/weights.h"
#include "train/train_step.h"

/* It owns all that it points to. Programs keep pointers into it, so it must not move. */
typedef struct {
    Backend *backend;
    Grid grid;
    Link *links[AXES]; /* NULL along an axis of one rank */
    ShardedTensors weights, optimizer;
    DeviceBlock *arena;    /* activations and temporaries; programs take turns in it */
    TrainStep *train_step; /* the training loop's forward, backward and update; the step API compiles its own */
    Evaluator *evaluator;  /* or NULL */
    Trace trace;
} Engine;

void engine_release(Engine *engine);

/* Both start as zeros. With `gradient_buffers`, each trained weight also gets its gradient_buffer_of(), so that
 * gradients can accumulate across programs. */
bool engine_allocate_weights(Engine *engine, const Params *params, Error *err);
bool engine_allocate_optimizer(Engine *engine, const Params *state, bool gradient_buffers, Error *err);

static inline Param gradient_buffer_of(const Param *param)
{
    return param_state(param, "grad", false);
}

/* Makes the arena at least this large. If it has to grow, the programs that were placed in it must not run again. */
bool engine_reserve_arena(Engine *engine, int64_t bytes, const char *purpose, Error *err);

static inline int64_t engine_arena_bytes(const Engine *engine)
{
    return engine->arena ? engine->arena->bytes : 0;
}

/* Binds a program to the weights, the optimizer state and the arena, which must be large enough. */
bool engine_place(Engine *engine, Program *program, Error *err);

/* All of the above, for the engine's train step and evaluator. The arena gets at least `arena_bytes`. */
bool engine_allocate(Engine *engine, int64_t arena_bytes, Error *err);

void engine_initialise_weights(Engine *engine, const Model *model, uint64_t seed);
void engine_reset_optimizer(Engine *engine);

/* Stores this rank's part of a piece of a whole tensor. It overwrites `values`. */
void engine_write_piece(const Engine *engine, ShardedTensors *tensors, TensorPiece piece, float *values);
