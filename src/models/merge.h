/* A model's weights with its adapters added in, as PEFT's merge_and_unload() leaves them. */
#pragma once

#include "formats/tensors/tensors.h"
#include "graph/passes/lora.h"

/* `base` is the parameters in order, and `factors` begins with A and B of each target. It takes both sets over, and
 * holds only one adapter in memory at a time. */
TensorSet *merged_weights(TensorSet *base, const Lora *lora, TensorSet *factors);
