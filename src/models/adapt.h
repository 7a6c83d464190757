/* Freezing a model, and giving it adapters. No family takes part, beyond naming its usual targets. */
#pragma once

#include "models/model.h"

/* From now on none of its parameters trains, and each keeps the type that it has in `weights` wherever the ops allow.
 * Without `weights` that is fp32. */
void model_freeze(Model *model, const TensorSet *weights);

/* Lets one of a frozen model's parameters train again. */
void model_unfreeze(Model *model, int64_t param);
/* The same for the embedding and the head. */
void model_unfreeze_embeddings(Model *model);

/* The weights of a frozen model's matmuls and embeddings become Q8_0, where their shapes allow. */
void model_quantize(Model *model);

/* Takes `lora` over, and appends its factors to the parameters. */
void model_adapt(Model *model, Lora lora);

/* Every module that can have an adapter. */
Linears model_linears(const Model *model);

/* PEFT's target_modules for what a user wrote: a list, names with commas between them, or NULL for the usual ones. */
Json *model_target_names(const Model *model, const Json *written);

/* Appends the modules that those names match. One that matches none is refused. */
bool model_find_targets(const Model *model, const Json *names, Linears *targets, Error *err);
