/* An importer reads the settings files, configs, weights and runs of another trainer, and turns them into pawl's own.
 * Each is one folder of compat/, and compat/importers.c lists them. Every hook may be NULL. */
#pragma once

#include "config/settings.h"
#include "models/import.h"
#include "store/atomic/staging.h"

typedef struct ForeignRun ForeignRun;

/* What is left for `pawl inspect` to check, once an importer has described its files. The caller frees it all. */
typedef struct {
    char *path;                     /* where the tensors are */
    TensorSet *optimizer, *weights; /* to be read through; either may be NULL */
    bool list_weights;
    char *model; /* to be opened as a model, or NULL */
} ForeignContents;

typedef struct {
    const char *name; /* the "kind" that `pawl inspect` reports */

    /* Settings, as {"optim.name": ...}. */
    /* Those of a file that is_config() accepts. The keys that it leaves in `file` have no effect in pawl. */
    Json *(*settings)(Json *file, const char *path, Error *err);
    /* Those that one of the trainer's own task names stands for, or NULL. */
    Json *(*task_settings)(const char *task);
    /* Those in GROUP/OPTION.yaml among the trainer's Hydra configs, or NULL. */
    Json *(*config_group)(const char *group, const char *option);
    /* {"name", "overwrite"}: the model.* settings of the run that wrote `folder`. Leaves `*model` alone if none. */
    bool (*saved_model_settings)(const char *folder, Json **model, Reporter *reporter, Error *err);

    /* Configs. */
    const char *config_files[2]; /* looked for where there is no config.json */
    bool (*is_config)(const Json *file);
    Json *(*translate_config)(const Json *file, const char *path, Error *err); /* to transformers' keys */
    bool config_lacks_token_ids;                                               /* so the tokenizer supplies them */
    /* Adds what `found->config` left out, and returns whether it did. It is offered every config. */
    bool (*complete_config)(const Import *found, Json *config);
    /* The hub id of the tokenizer that goes with a translated config, or NULL. */
    const char *(*default_tokenizer)(const Json *config);

    /* Weights. Whoever has is_weights() also has open_weights(), infer_config() and check_weights(). */
    /* Sets `*weights` to their path, if `folder` holds any. */
    bool (*find_weights)(const char *folder, char **weights, Reporter *reporter, Error *err);
    bool (*is_weights)(const char *path);
    TensorSet *(*open_weights)(const char *path, Error *err);
    bool config_needs_weights; /* so they are opened even if only the config is wanted */
    /* For weights that came without a config. */
    Json *(*infer_config)(const Import *found, Error *err);
    /* Called once the weights fit `found->config`, which came from `config_path`. */
    bool (*check_weights)(const Import *found, const char *config_path, Error *err);

    /* Runs and checkpoints, at a `path` that recognises() accepts. */
    bool (*recognises)(const char *path);
    bool (*describe)(const char *path, const Settings *settings, Json *json, Buffer *text, ForeignContents *contents,
                     Reporter *reporter, Error *err);
    /* These three implement compat/foreign_run.h. */
    bool (*check_resume)(const Settings *settings, Error *err);
    void (*offer_resume)(const Settings *settings, Reporter *reporter);
    bool (*read_run)(ForeignRun *run, const Settings *settings, const Model *model, Reporter *reporter, Error *err);

    /* The way back, for `pawl convert`. */
    bool (*is_export_target)(const Settings *settings);
    bool (*export_model)(Staging *staging, const Settings *settings, const Model *model, TensorSet *weights, DType type,
                         Error *err);
} Importer;

/* Ends with NULL. */
extern const Importer *const importers[];

/* The first importer whose predicate `hook` accepts `argument`, or NULL. */
#define FIND_IMPORTER(hook, argument)                                      \
    ({                                                                     \
        const Importer *const *found_ = importers;                         \
        while (*found_ && !((*found_)->hook && (*found_)->hook(argument))) \
            found_++;                                                      \
        *found_;                                                           \
    })
