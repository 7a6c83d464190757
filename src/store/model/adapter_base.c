#include "store/model/adapter_base.h"

#include "base/files.h"
#include "base/words.h"
#include "store/checkpoint/checkpoint.h"
#include "store/model/name.h"
#include "store/model/peft.h"
#include "store/run/data_folders.h"

#define BASE_NAME "base_model_name_or_path"
#define FOLDERS_ENTRY "lora.base=%s"

const char *adapter_base_name(const AdapterInfo *info)
{
    return json_as_string(json_get(info->config, BASE_NAME), "");
}

/* Extending a run replaces its model/, so the lasting name of those weights is the checkpoint that they copy. */
static char *lasting_name(const char *folder)
{
    AUTO_FREE char *name = path_name(folder), *run = path_parent(folder);
    AUTO(Json) *manifest = NULL;
    if (!equal(name, RUN_MODEL) || !is_run_folder(run) || manifest_verify(folder, &manifest, &(Error){0}) != SOUND)
        return string_copy(folder);
    AUTO_FREE char *source = checkpoint_path(run, json_as_integer(json_get(manifest, "step"), 0));
    AUTO(Checkpoint) *checkpoint = NULL;
    bool is_copy = checkpoint_read(source, -1, CHECK_CONTENTS, &checkpoint, &(Error){0}) == SOUND;
    for (JsonMember file = json_first(json_get(manifest, "files")); is_copy && file.key; file = json_next(file))
        is_copy = json_same(file.value, json_get(json_get(checkpoint->manifest, "files"), file.key));
    return string_copy(is_copy ? source : folder);
}

/* A link in the last part is not followed, since one in the hub's cache leads away from the model's other files. */
static char *relative_to(const char *here, const char *path)
{
    AUTO_FREE char *parent = path_parent(path), *name = path_name(path), *real_parent = realpath(parent, NULL);
    if (path[0] != '/' || !here || !real_parent)
        return string_copy(path);
    AUTO_FREE char *way = path_between(here, real_parent);
    return string_format("%s%s", way, name);
}

/* As PEFT can open it: a run is named by the folder that its weights came from, and a revision has its own key. */
void adapter_name_base(AdapterInfo *info, const char *name, const StoredModel *base)
{
    info->base_on_hub = model_source(name) == SOURCE_HUB;
    const char *at = info->base_on_hub ? strchr(name, '@') : NULL;
    AUTO_FREE char *lasting = is_folder(name) ? lasting_name(base->folder) : string_copy(name);
    info->base_origin = info->base_on_hub ? NULL : realpath(".", NULL);
    AUTO_FREE char *relative = relative_to(info->base_origin, lasting);
    json_set(info->config, BASE_NAME, at ? json_new_text(name, at - name) : json_new_string(relative));
    json_set(info->config, "revision", at ? json_new_string(at + 1) : NULL);
}

/* `path`, or the model/ of its run if it is a checkpoint that has been deleted; or NULL. */
static char *if_present(const char *path)
{
    AUTO_FREE char *checkpoints = path_parent(path), *run = path_parent(checkpoints), *kind = path_name(checkpoints);
    if (path_exists(path))
        return string_copy(path);
    return equal(kind, RUN_CHECKPOINTS) && folder_has(run, RUN_MODEL) ? path_join(run, RUN_MODEL) : NULL;
}

static char *find_local_base(const char *folder, AdapterInfo *info)
{
    const char *name = adapter_base_name(info);
    if (name[0] == '/')
        return if_present(name);
    AUTO_FREE char *run = run_holding(folder), *here = realpath(".", NULL), *entry = string_format(FOLDERS_ENTRY, name);
    AUTO_STRINGS origins = data_folders_candidates(run ? run : folder, entry);
    for (int64_t i = 0; i < origins.count; i++) {
        AUTO_FREE char *path = path_join(origins.items[i], name);
        char *found = if_present(here && equal(origins.items[i], here) ? name : path);
        if (found) {
            info->base_origin = string_copy(origins.items[i]);
            return found;
        }
    }
    return NULL;
}

char *adapter_locate_base(const char *folder, AdapterInfo *info, Error *err)
{
    const char *name = adapter_base_name(info);
    const char *revision = json_as_string(json_get(info->config, "revision"), NULL);
    if (!*name) {
        refuse(err, "%s/" PEFT_CONFIG " names no base model; name it with lora.base=", folder);
        return NULL;
    }
    if (info->base_on_hub)
        return revision && !path_exists(name) ? string_format("%s@%s", name, revision) : string_copy(name);
    char *found = find_local_base(folder, info); /* no server is asked for a base that was local */
    if (!found)
        refuse(err, "%s, the base model of the adapters in %s, is missing; say where it is now with lora.base=", name,
               folder);
    return found;
}

bool adapter_keep_base(const AdapterInfo *info, Json *data_folders, Reporter *reporter, Error *err)
{
    if (!info->base_origin)
        return true;
    const char *name = adapter_base_name(info);
    AUTO_FREE char *entry = string_format(FOLDERS_ENTRY, name), *path = path_join(info->base_origin, name);
    json_set(data_folders, entry, json_new_string(info->base_origin));
    AUTO_FREE char *found = if_present(path);
    if (!found)
        return failure(err, "the base model %s has just been pruned or moved; give the command again", name);
    AUTO_FREE char *folder = is_folder(found) ? string_copy(found) : path_parent(found), *run = run_holding(folder);
    if (!run || folder_has(folder, BASE_MARKER))
        return true;
    AUTO_FREE char *marker = path_join(folder, BASE_MARKER);
    Error problem;
    AUTO(DiskFile) *file = disk_open(disk_system(), marker, &problem);
    if (!file || !disk_sync_folder(disk_system(), folder, &problem))
        report_hint(
            reporter, REPORT_WARNING, HINT(HINT_SUBCOMMAND, "convert", name, "NEW"),
            "%s, so its run may prune the base of these adapters; keep a copy for lora.base: ", problem.message);
    return true;
}
