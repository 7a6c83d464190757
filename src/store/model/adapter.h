/* A model that is a base and adapters. Its folder is PEFT's, with the tokenizer, and with pawl-base.json: the base's
 * config and checksums, by which a base that is not the one that the adapters were trained on is refused. */
#pragma once

#include "store/model/adapter_base.h"

bool is_adapter_folder(const char *folder);

/* stored_model_open() takes these two steps for such a folder, and locates and opens the base between them. */
AdapterInfo *adapter_read(const char *folder, Error *err);
/* `stored` is the base, with the info as its `adapter`. */
bool adapter_attach(StoredModel *stored, const char *folder, const char *base_name, bool merged, Error *err);

/* Freezes a model that was opened with its weights as `name`, and gives it new adapters. It takes `lora` over. */
void adapter_create(StoredModel *stored, const char *name, Lora lora, const Json *target_names, uint64_t seed);

/* Refuses a model whose config has been changed, dropout aside, since PEFT builds the base from the stored one. `base`
 * is lora.base. */
bool adapter_check_config(const StoredModel *stored, const char *base, Error *err);

/* Adds the folder's files. Of `weights`, only those that train are read. */
bool adapter_write(Staging *staging, const AdapterInfo *info, const Model *model, const Tokenizer *tokenizer,
                   const Json *generation, TensorSet *weights, DType type, Error *err);
