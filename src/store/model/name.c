/* A name that is not found locally goes to the hub, unless it looks like a typo: that should get its answer at once,
 * and should not be sent to a server. */
#include "store/model/name.h"

#include <unistd.h>

#include "base/files.h"
#include "base/words.h"
#include "formats/tensors/tf_bundle.h"
#include "models/family.h"
#include "remote/hub.h"
#include "store/checkpoint/checkpoint.h"

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

static bool looks_like_path(const char *name)
{
    if (!hub_is_id(name))
        return true;
    if (strchr(name, '@'))
        return false;
    AUTO_FREE char *parent = path_parent(name);
    return matches_any(ends_with, name, LIST_OF(".bin", ".pt", ".safetensors", ".json", ".model")) ||
           (strchr(name, '/') && is_folder(parent));
}

/* The preset that `name` is a typo for, or NULL. */
static char *misspelt_preset(const char *name)
{
    AUTO_STRINGS presets = {0};
    model_preset_names(NULL, &presets);
    const char *nearest = NULL;
    int least = 3;
    for (int64_t i = 0; i < presets.count; i++) {
        int distance = edit_distance(name, presets.items[i]);
        if (distance < least) {
            least = distance;
            nearest = presets.items[i];
        }
    }
    return nearest && !strpbrk(name, "/@") ? string_copy(nearest) : NULL;
}

ModelSource model_source(const char *name)
{
    AUTO_FREE char *bundle = tf_bundle_named(name);
    if (exists(name) || bundle)
        return SOURCE_FOLDER;
    AUTO(Json) *preset = model_preset(name);
    if (preset)
        return SOURCE_PRESET;
    AUTO_FREE char *meant = misspelt_preset(name);
    return meant || looks_like_path(name) ? SOURCE_FOLDER : SOURCE_HUB;
}

static void refuse_missing(const char *name, Error *err)
{
    AUTO_FREE char *meant = misspelt_preset(name);
    if (is_bucket_path(name))
        refuse_bucket_path(name, ".", err);
    else if (meant)
        refuse(err, "there is no folder or preset %s; the nearest preset is %s", name, meant);
    else
        refuse(err, "there is no folder or file %s", *name ? name : "with an empty name");
    if (hub_is_id(name))
        error_append(err, " (for a hub model of that name, write %s@main)", name);
}

/* A config without a model_type may be another trainer's, and is judged later. */
static bool check_architecture(const char *id, const char *folder, Error *err)
{
    AUTO_FREE char *path = path_join(folder, MODEL_CONFIG);
    AUTO(Json) *config = json_read_object(path, 16 * MIB, &(Error){0});
    return !json_has(config, "model_type") || model_family_of(config, id, err);
}

static char *locate(const char *name, Wanted wanted, Reporter *reporter, Error *err)
{
    switch (model_source(name)) {
    case SOURCE_HUB:
        return hub_fetch_model(name, wanted >= WANT_WEIGHTS, wanted == WANT_MODEL ? check_architecture : NULL, reporter,
                               err);
    case SOURCE_PRESET:
        refuse(err, "%s is a preset, which has neither weights nor a tokenizer", name);
        return NULL;
    case SOURCE_FOLDER:
        break;
    }
    if (is_folder(name))
        return model_folder_of(name, reporter, err);
    char *bundle = tf_bundle_named(name);
    if (bundle || exists(name))
        return bundle ? bundle : string_copy(name);
    refuse_missing(name, err);
    return NULL;
}

char *model_locate(const char *name, bool with_weights, Reporter *reporter, Error *err)
{
    return locate(name, with_weights ? WANT_WEIGHTS : WANT_ARCHITECTURE, reporter, err);
}

/* In transformers' order of preference. */
static const char *const weights_names[] = {
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
};

static char *path_if_present(const char *folder, const char *name)
{
    return folder_has(folder, name) ? path_join(folder, name) : NULL;
}

static bool find_weights(ModelFiles *files, Reporter *reporter, Error *err)
{
    for (size_t i = 0; i < COUNT_OF(weights_names) && !files->weights_path; i++)
        files->weights_path = path_if_present(files->folder, weights_names[i]);
    for (const Importer *const *importer = importers; *importer && !files->weights_path; importer++)
        if ((*importer)->find_weights && !(*importer)->find_weights(files->folder, &files->weights_path, reporter, err))
            return false;
    /* Weights that are a folder may have their own config and tokenizer, if `pawl convert` wrote them. */
    if (files->weights_path && folder_has(files->weights_path, MODEL_CONFIG)) {
        free(files->folder);
        files->folder = string_copy(files->weights_path);
    }
    return true;
}

static char *find_config(const char *folder)
{
    char *path = path_if_present(folder, MODEL_CONFIG);
    for (const Importer *const *importer = importers; *importer; importer++)
        for (size_t i = 0; i < COUNT_OF((*importer)->config_files) && (*importer)->config_files[i] && !path; i++)
            path = path_if_present(folder, (*importer)->config_files[i]);
    return path;
}

bool model_files_find(const char *name, Wanted wanted, ModelFiles *files, Reporter *reporter, Error *err)
{
    if (model_source(name) == SOURCE_PRESET) {
        files->preset = model_preset(name);
        return true;
    }
    char *path = files->folder ? TAKE(files->folder) : locate(name, wanted, reporter, err);
    if (!path)
        return false;
    if (is_folder(path)) {
        files->folder = path;
        if (wanted != WANT_CONFIG && !find_weights(files, reporter, err))
            return false;
    } else {
        bool is_config = wanted == WANT_CONFIG || (ends_with(path, ".json") && !ends_with(path, ".index.json"));
        *(is_config ? &files->config_path : &files->weights_path) = path;
        files->folder = path_parent(path);
    }
    if (files->weights_path)
        files->importer = FIND_IMPORTER(is_weights, files->weights_path);
    if (!files->config_path)
        files->config_path = find_config(files->folder);
    return true;
}

void model_files_free(ModelFiles *files)
{
    free(files->folder);
    free(files->config_path);
    free(files->weights_path);
    json_free(files->preset);
}
