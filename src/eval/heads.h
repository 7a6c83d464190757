/* The forward pass of a model whose heads give its answer, as TAPAS's do, instead of text. With split weights, rank 0
 * leads it and the other ranks follow, as in generation. */
#pragma once

#include "generate/generator.h"
#include "models/inputs.h"

/* For one example of up to `tokens`. It keeps inputs->logits. `sharding` may be NULL. */
Program *heads_compile(Backend *backend, const Model *model, const Sharding *sharding, int64_t tokens,
                       ModelInputs *inputs);

/* Places the program in the setup's shared arena, or in `*allocated` if that is too small or NULL. With split weights,
 * the other ranks then run it along with this one, until it is freed. */
bool heads_start(Program *program, const ModelInputs *inputs, GeneratorSetup setup, DeviceBlock **allocated,
                 Error *err);

/* As generator_follow(). */
void heads_follow(GeneratorSetup setup, Interrupt *interrupt);
