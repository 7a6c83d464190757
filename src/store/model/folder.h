/* Models as users name them (a folder, a run, a preset or a hub id), and as transformers folders. */
#pragma once

#include "models/model.h"
#include "store/atomic/staging.h"
#include "store/model/name.h"
#include "tokenizer/tokenizer.h"

typedef struct {
    const char *name;
    const char *config, *tokenizer, *checkpoint_path; /* the model.* keys of these names, or NULL */
    const Json *overwrite, *add_config;
    const Json *heads; /* members that give the model other heads, under those two */
    HeadInit head_init;
    bool without_weights; /* neither fetch nor open them */
    bool without_tokenizer;
    bool without_dropout; /* but for the rates that are overwritten */

    /* If `name` is a folder of adapters: */
    const char *base; /* where their base is, if not where they say */
    bool merged;      /* add them to its weights, and give a model that has none */
    /* For opening that base: */
    const char *adapters;       /* their folder */
    const Json *settled_config; /* takes the place of its own, just as it is */
} ModelRequest;

/* The request that the model.* keys make, for the model `name`. */
ModelRequest model_request(const Settings *settings, const char *name);

typedef struct AdapterNotes AdapterNotes;

typedef struct {
    Model *model;
    Tokenizer *tokenizer; /* or NULL */
    TensorSet *weights;   /* exactly model->params, in order; NULL if there are none, or none were wanted */
    char *folder;         /* where it was found; NULL for a preset */
    char
        *tokenizer_hint; /* with no tokenizer: the name of the one that the weights were trained with, if it is known */
    AdapterNotes *adapter; /* if it was made from a base and adapters */
} StoredModel;

/* Whether `path` is a transformers or PEFT folder, whole or not. */
bool is_model_folder(const char *path);

StoredModel *stored_model_open(const ModelRequest *request, Reporter *reporter, Error *err);
void stored_model_close(StoredModel *stored);
DEFINE_AUTO(StoredModel, stored_model_close)

enum { EMBEDDING_MULTIPLE = 128 };

/* Gives a model that has no weights `tokenizer`, which it then owns, and fits its special ids and its embedding to it:
 * the next multiple of 128 rows, unless the request overwrites vocab_size. */
bool stored_model_adopt(StoredModel *stored, const ModelRequest *request, Tokenizer *tokenizer, Error *err);

/* Adds the tokenizer's files alone. */
bool model_folder_write_tokenizer(Staging *staging, const Tokenizer *tokenizer, Error *err);

/* Adds a complete transformers folder's files, for a model without adapters. `tokenizer` may be NULL. */
bool model_folder_write(Staging *staging, const Model *model, const Tokenizer *tokenizer, TensorSet *weights,
                        DType type, Error *err);
