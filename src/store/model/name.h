/* What a user's name for a model, a config or a tokenizer stands for. */
#pragma once

#include "store/model/importer.h"

typedef enum { SOURCE_FOLDER, SOURCE_PRESET, SOURCE_HUB } ModelSource;

/* What `name` would be taken for. It asks no server. */
ModelSource model_source(const char *name);

/* The folder or file that a name other than a preset's stands for: a run gives its model, and a hub id is fetched. */
char *model_locate(const char *name, bool with_weights, Reporter *reporter, Error *err);

#define MODEL_CONFIG "config.json"
#define USUAL_WEIGHTS "model.safetensors or pytorch_model.bin" /* for messages */

/* The files that a name leads to, before any is read. Any may be NULL. */
typedef struct {
    char *folder, *config_path, *weights_path;
    Json *preset;
    const Importer *importer; /* of the weights, if they are another trainer's */
} ModelFiles;

typedef enum {
    WANT_CONFIG,
    WANT_ARCHITECTURE, /* a config, or failing that the tensors that it follows from */
    WANT_WEIGHTS,      /* for a config from elsewhere */
    WANT_MODEL,        /* weights, which are downloaded only if pawl knows their config's model_type */
} Wanted;

/* If `files->folder` is set, that is where `name` leads. */
bool model_files_find(const char *name, Wanted wanted, ModelFiles *files, Reporter *reporter, Error *err);
void model_files_free(ModelFiles *files);
