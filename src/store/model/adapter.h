/* A model that is a base and adapters. Its folder is PEFT's, with the tokenizer, and with pawl-base.json: the base's
 * config and checksums, by which a base that is not the one that the adapters were trained on is refused. */
#pragma once

#include "store/model/folder.h"

/* What the folder says besides its tensors. */
struct AdapterNotes {
    Json *config;    /* PEFT's, which names the base */
    Json *checksums; /* of the base's tensors; whole once they have all been read */
    bool base_on_hub;
};
void adapter_notes_free(AdapterNotes *notes);
const char *adapter_base_name(const AdapterNotes *notes);

bool is_adapter_folder(const char *folder);

/* What stored_model_open() does for such a folder. */
StoredModel *adapter_open(const char *folder, const ModelRequest *request, Reporter *reporter, Error *err);

/* Freezes a model that was opened with its weights as `name`, and gives it new adapters. It takes `lora` over. */
void adapter_create(StoredModel *stored, const char *name, Lora lora, const Json *target_names, uint64_t seed);

/* Adds the folder's files. `weights` ends with the adapters' factors, and nothing before them is read. */
bool adapter_write(Staging *staging, const AdapterNotes *notes, const Model *model, const Tokenizer *tokenizer,
                   TensorSet *weights, DType type, Error *err);
