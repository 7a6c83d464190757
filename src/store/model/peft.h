/* PEFT's folder of adapters: adapter_config.json, and adapter_model.safetensors (or .bin) with the tensors
 * base_model.model.MODULE.lora_A.weight and .lora_B.weight, and the whole parameters of modules_to_save. */
#pragma once

#include "models/model.h"
#include "store/atomic/staging.h"

#define PEFT_CONFIG "adapter_config.json"
enum { PEFT_MAX_RANK = 1 << 12 };

/* Refuses, by name, any option that makes the adapters something other than LoRA or rsLoRA. */
Json *peft_read_config(const char *folder, Error *err);

/* The config of the model's adapters, without their base. `target_names` is copied. */
Json *peft_new_config(const Model *model, const Json *target_names);

/* Fills `lora`, and returns A and B of each of its targets, followed by the parameters that replace the base's. The
 * tensors say which modules those are, so PEFT's many ways of choosing them need not be repeated here. */
TensorSet *peft_open_tensors(const char *folder, const Json *config, const Model *base, Lora *lora, Error *err);

/* Of `weights`, only the model's parameters that are not frozen are needed. */
bool peft_write(Staging *staging, const Json *given, const Model *model, TensorSet *weights, DType type, Error *err);
