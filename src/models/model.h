/* A model is a config and the family that understands it. Nothing outside a family's folder asks which one it is. */
#pragma once

#include "base/json.h"
#include "base/report.h"
#include "config/settings.h"
#include "formats/tensors/tensors.h"
#include "graph/passes/lora.h"

typedef struct Family Family;

/* Tokens in a source when pre-training, and at most in a pair's source and target. */
typedef struct {
    int64_t text, source, target;
} UsualLengths;

typedef struct {
    const Family *family;
    Json *config;         /* complete */
    Json *unused_dropout; /* the rates that `config` came with, where a run has turned them off */
    void *shape;          /* the family's reading of it */
    Params params;
    Lora lora;             /* its factors are the last of `params` */
    int64_t vocabulary;    /* rows of the embedding */
    int64_t max_positions; /* the most tokens that it has positions for, or 0 for any number */
    int64_t text_length;   /* without an encoder: the length of the text that it is made to read */
    int32_t pad, start;
    int32_t generation_start; /* `start`, unless generation_config.json has another */
    Ids ends;                 /* any of these ends a generated text */
    UsualLengths usual;       /* if it is made for more than the settings' defaults */
    const void *traits;       /* within `shape`: what the task for its Family.input_kind needs to know */
} Model;

/* Checks `config` and declares the parameters. `origin` names the config in messages. */
Model *model_new(const Json *config, HeadInit head_init, const char *origin, Error *err);
void model_free(Model *model);
DEFINE_AUTO(Model, model_free)

/* Takes a config that differs only in the vocabulary's size and ids, and keeps the adapters and what is frozen. On
 * failure the model is as it was. */
bool model_reconfigure(Model *model, const Json *config, Error *err);

/* A copy of the config as it is written to a folder, with those rates back in place. */
Json *model_stored_config(const Model *model);

bool model_ends_at(const Model *model, int32_t id);

/* A preset's config, or NULL if `name` is none. */
Json *model_preset(const char *name);
/* Its own defaults for task=lm, as {"optim.name": ...}, or NULL. */
Json *model_preset_recipe(const char *name);
/* Appends the name of every preset of `family`, or with NULL of all families. */
void model_preset_names(const Family *family, Strings *names);

/* `config` with every key that its family reads, so that a key can be checked before it is overwritten. */
Json *model_complete_config(const Json *config, const char *origin, Error *err);

/* Seeded initial values of the parameters that are not frozen, in order. */
TensorSet *model_initial_weights(const Model *model, uint64_t seed);
