/* From what a checkpoint stores to a model's config and parameters, and back. Each family brings its own rules; what
 * all share is that every parameter is found and every stored tensor is accounted for. */
#pragma once

#include "models/model.h"

/* Another name under which files hold `parameter`, in its place or as a copy; with none, a glob for tensors that
 * nothing uses. */
typedef struct {
    const char *name, *parameter;
} Alias;

/* A checkpoint as it was found. */
typedef struct {
    const Json *config;
    TensorSet *tensors; /* NULL if the weights are not wanted */
    const char *origin; /* names it in messages */
    Reporter *reporter;
} Import;

/* All but the aliases may be NULL. */
typedef struct {
    const Alias *aliases;        /* up to one without a name */
    const char *optional_prefix; /* that files may leave off the parameters' names */
    bool (*recognises)(const TensorSet *tensors);
    /* Adds to `config`, a copy of what little `found` has, all that the tensors tell, and reports what it assumes. */
    bool (*infer_config)(const Import *found, Json *config, Error *err);
    /* Corrects `config`, the completed form of `found`'s, where files do not mean what they say. */
    bool (*read_config)(const Import *found, Json *config, Error *err);
    /* The reverse, for every version of transformers. `files` is a view of `weights`, and may be given more. */
    void (*write_config)(Json *config, TensorSet *files, TensorSet *weights);
    /* Sorts parameters into the order of PyTorch's named_parameters(), if they are not declared in it. */
    int64_t (*module_rank)(const char *parameter);
    /* If `found` holds a related model that this one may start from: a view with this one's names, and with starting
     * values for what it lacks, which it reports. Otherwise NULL. */
    TensorSet *(*from_relative)(const Model *model, const Import *found);
} ImportRules;

/* Takes over `stored`, and drops from its names the prefixes that torch.compile and DistributedDataParallel add. */
TensorSet *import_unwrapped(TensorSet *stored);

/* A complete config for tensors that came without one. `found->config` holds any keys that are known all the same. */
Json *import_inferred_config(const Import *found, Error *err);

/* The complete config of the checkpoint. */
Json *import_config(const Import *found, Error *err);

/* A view of exactly the model's parameters, in order, over `found->tensors`. */
TensorSet *import_weights(const Model *model, const Import *found, Error *err);

/* The indices of the model's parameters in the order of PyTorch's named_parameters(), by which optimizers number them.
 */
int *import_module_order(const Model *model);

/* What a transformers folder stores: a view over `weights`, and its config. */
TensorSet *export_weights(const Model *model, TensorSet *weights, Json **config);

/* The name and shape under which files hold a parameter. */
TensorInfo param_info(const Param *param);
