#include "store/model/parts.h"

#include "base/files.h"
#include "base/words.h"
#include "compat/mtj/steps.h"
#include "formats/tensors/tf_bundle.h"
#include "models/model.h"
#include "store/model/name.h"

/* In transformers' order of preference. */
static const char *const weights_files[] = {
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
};

static const char *const config_files[] = {MODEL_CONFIG, "tapas_config.json", "bert_config.json"};

static char *path_if_present(const char *folder, const char *name)
{
    return folder_has(folder, name) ? path_join(folder, name) : NULL;
}

/* A step that pawl wrote has a config and a tokenizer of its own. */
static bool find_step(Parts *parts, Reporter *reporter, Error *err)
{
    parts->weights_path = mtj_find_step(parts->folder, reporter, err);
    if (parts->weights_path && folder_has(parts->weights_path, MODEL_CONFIG)) {
        free(parts->folder);
        parts->folder = string_copy(parts->weights_path);
    }
    return parts->weights_path;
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
        for (size_t i = 0; i < COUNT_OF(weights_files) && !parts->weights_path; i++)
            parts->weights_path = path_if_present(path, weights_files[i]);
        if (!parts->weights_path)
            parts->weights_path = tf_bundle_in_folder(path);
        if (!parts->weights_path && wanted != WANT_CONFIG && mtj_is_run_or_step(path) &&
            !find_step(parts, reporter, err))
            return false;
    } else {
        bool is_config = wanted == WANT_CONFIG || (ends_with(path, ".json") && !ends_with(path, ".index.json"));
        *(is_config ? &parts->config_path : &parts->weights_path) = path;
        parts->folder = path_parent(path);
    }
    parts->from_tensorflow = parts->weights_path && ends_with(parts->weights_path, ".index");
    for (size_t i = 0; i < COUNT_OF(config_files) && !parts->config_path; i++)
        parts->config_path = path_if_present(parts->folder, config_files[i]);
    if (parts->from_tensorflow && wanted == WANT_WEIGHTS)
        report_note(reporter, "taking the weights of %s, without its step or its optimizer's state",
                    parts->weights_path);
    return true;
}

void parts_free(Parts *parts)
{
    free(parts->folder);
    free(parts->config_path);
    free(parts->weights_path);
    json_free(parts->preset);
}
