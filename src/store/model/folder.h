/* Opens a model by any name that a user may give: a folder, a run, a preset or a hub id. */
#pragma once

#include "store/model/name.h"
#include "store/model/stored_model.h"

typedef struct {
    const char *name;
    const char *config, *tokenizer, *checkpoint_path; /* the model.* keys of these names, or NULL */
    const Json *overwrite, *add_config;
    const Json *heads; /* config keys for other heads; the two above override them */
    HeadInit head_init;
    bool without_weights; /* neither fetch nor open them */
    bool without_tokenizer;
    bool is_verified;    /* `name` is a checkpoint that has just been verified */
    bool for_training;   /* its dropout is then the rates in `dropout`, or else 0 */
    const Json *dropout; /* by config key */

    /* If `name` is a folder of adapters: */
    const char *base; /* where their base is, if not where they say */
    bool merged;      /* add them to its weights, and give a model that has none */
    /* For opening that base: */
    const char *adapters;    /* their folder */
    const Json *base_config; /* replaces its own config, unchanged */
} ModelRequest;

/* The request that the model.* keys make, for the model `name`. */
ModelRequest model_request(const Settings *settings, const char *name);

/* Whether `path` is a transformers or PEFT folder, whole or not. */
bool is_model_folder(const char *path);

StoredModel *stored_model_open(const ModelRequest *request, Reporter *reporter, Error *err);

enum { EMBEDDING_MULTIPLE = 128 };

/* Gives a model that has no weights `tokenizer`, which it then owns, and fits its special ids and its embedding to it:
 * the next multiple of 128 rows, unless the request overwrites vocab_size. */
bool stored_model_adopt(StoredModel *stored, const ModelRequest *request, Tokenizer *tokenizer, Error *err);
