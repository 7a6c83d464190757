/* A model as files hold it: config, tokenizer and weights, which are read on demand. folder.h opens one. */
#pragma once

#include "models/model.h"
#include "store/atomic/staging.h"
#include "tokenizer/tokenizer.h"

/* What a folder of adapters says besides its tensors. */
typedef struct {
    Json *config;            /* PEFT's, which names the base */
    Json *base_config;       /* as it was in training; NULL in a folder that PEFT wrote */
    Json *checksums;         /* of the base's tensors; complete once they have all been read */
    int64_t base_vocabulary; /* the rows of its embedding, which the adapters' may outgrow */
    bool base_on_hub;
    char *base_origin; /* the folder that the name of a local base starts from */
} AdapterInfo;

void adapter_info_free(AdapterInfo *info);
DEFINE_AUTO(AdapterInfo, adapter_info_free)

typedef struct {
    Model *model;
    Tokenizer *tokenizer; /* or NULL */
    TensorSet *weights;   /* exactly model->params, in order; NULL if there are none, or none were wanted */
    char *folder;         /* where it was found; NULL for a preset */
    char *tokenizer_hint; /* with no tokenizer: the name of the one used in training, if known */
    Json *generation;     /* how it decodes and is prompted: see generation_config.h */
    Json *notices;        /* its card and licence: see notices.h */
    AdapterInfo *adapter; /* if it was made from a base and adapters */
} StoredModel;

void stored_model_close(StoredModel *stored);
DEFINE_AUTO(StoredModel, stored_model_close)

/* Adds the tokenizer's files alone. */
bool model_folder_write_tokenizer(Staging *staging, const Tokenizer *tokenizer, Error *err);

/* Adds a complete transformers folder's files, for a model without adapters. `tokenizer` and `generation` may be NULL.
 */
bool model_folder_write(Staging *staging, const Model *model, const Tokenizer *tokenizer, const Json *generation,
                        TensorSet *weights, DType type, Error *err);
