#include "store/model/parts.h"

#include "base/files.h"
#include "base/words.h"
#include "models/model.h"
#include "store/model/name.h"

/* In transformers' order of preference. */
static const char *const weights_files[] = {
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
};

static char *path_if_present(const char *folder, const char *name)
{
    return folder_has(folder, name) ? path_join(folder, name) : NULL;
}

static bool find_weights(Parts *parts, Reporter *reporter, Error *err)
{
    for (size_t i = 0; i < COUNT_OF(weights_files) && !parts->weights_path; i++)
        parts->weights_path = path_if_present(parts->folder, weights_files[i]);
    for (const Importer *const *importer = importers; *importer && !parts->weights_path; importer++)
        if ((*importer)->find_weights && !(*importer)->find_weights(parts->folder, &parts->weights_path, reporter, err))
            return false;
    /* Weights that are a folder may have their own config and tokenizer, if `pawl convert` wrote them. */
    if (parts->weights_path && folder_has(parts->weights_path, MODEL_CONFIG)) {
        free(parts->folder);
        parts->folder = string_copy(parts->weights_path);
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

bool parts_find(const char *name, Wanted wanted, Parts *parts, Reporter *reporter, Error *err)
{
    if (model_source(name) == SOURCE_PRESET) {
        parts->preset = model_preset(name);
        return true;
    }
    char *path = model_locate(name, wanted == WANT_WEIGHTS, reporter, err);
    if (!path)
        return false;
    if (is_folder(path)) {
        parts->folder = path;
        if (wanted != WANT_CONFIG && !find_weights(parts, reporter, err))
            return false;
    } else {
        bool is_config = wanted == WANT_CONFIG || (ends_with(path, ".json") && !ends_with(path, ".index.json"));
        *(is_config ? &parts->config_path : &parts->weights_path) = path;
        parts->folder = path_parent(path);
    }
    if (parts->weights_path)
        parts->importer = FIND_IMPORTER(is_weights, parts->weights_path);
    if (!parts->config_path)
        parts->config_path = find_config(parts->folder);
    return true;
}

void parts_free(Parts *parts)
{
    free(parts->folder);
    free(parts->config_path);
    free(parts->weights_path);
    json_free(parts->preset);
}
