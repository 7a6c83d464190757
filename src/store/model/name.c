/* A name that is nothing on this machine goes to the hub, unless it looks like a slip: a typing error should get its
 * answer at once, and should not be sent to a server. */
#include "store/model/name.h"

#include <unistd.h>

#include "base/files.h"
#include "base/words.h"
#include "formats/tensors/tf_bundle.h"
#include "remote/hub.h"
#include "store/checkpoint/checkpoint.h"

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

static bool looks_like_path(const char *name)
{
    static const char *const suffixes[] = {".bin", ".pt", ".safetensors", ".json", ".model"};
    if (!hub_is_id(name))
        return true;
    if (strchr(name, '@'))
        return false;
    for (size_t i = 0; i < COUNT_OF(suffixes); i++)
        if (ends_with(name, suffixes[i]))
            return true;
    AUTO_FREE char *parent = path_parent(name);
    return strchr(name, '/') && is_folder(parent);
}

/* The preset that `name` is a slip for, or NULL. */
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

char *model_locate(const char *name, bool with_weights, Reporter *reporter, Error *err)
{
    switch (model_source(name)) {
    case SOURCE_HUB:
        return hub_fetch_model(name, with_weights, reporter, err);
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
