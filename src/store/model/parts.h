/* The files that a name leads to, before any is read. */
#pragma once

#include "store/model/importer.h"

#define MODEL_CONFIG "config.json"
#define USUAL_WEIGHTS "model.safetensors or pytorch_model.bin" /* for messages */

/* Any may be NULL. */
typedef struct {
    char *folder, *config_path, *weights_path;
    Json *preset;
    const Importer *importer; /* of the weights, if they are another trainer's */
} Parts;

typedef enum {
    WANT_CONFIG,
    WANT_SHAPE, /* a config, or failing that the tensors that it follows from */
    WANT_WEIGHTS,
} Wanted;

bool parts_find(const char *name, Wanted wanted, Parts *parts, Reporter *reporter, Error *err);
void parts_free(Parts *parts);
