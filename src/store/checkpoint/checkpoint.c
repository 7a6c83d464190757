#include "store/checkpoint/checkpoint.h"

#include <math.h>

#include "base/files.h"
#include "base/words.h"
#include "store/checkpoint/shard_reader.h"

bool checkpoint_open_caller_weights(const char *folder, TensorSet **caller_weights, Error *err)
{
    *caller_weights = NULL;
    return !tensor_files_exist(folder, CALLER_STEM) || (*caller_weights = tensor_files_open(folder, CALLER_STEM, err));
}

static FileMark mark_from_json(const Json *json)
{
    return (FileMark){max64(json_as_integer(json_get(json, "bytes"), 0), 0),
                      strtoull(json_as_string(json_get(json, "tail_xxh3"), ""), NULL, 16)};
}

void checkpoint_free(Checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    free(checkpoint->folder);
    json_free(checkpoint->state);
    json_free(checkpoint->manifest);
    free(checkpoint);
}

/* Takes `manifest`. */
static Checkpoint *checkpoint_of(const char *folder, Json *manifest)
{
    const Json *log = json_get(manifest, "log"), *events = json_get(log, "events");
    Checkpoint *checkpoint = NEW(Checkpoint);
    *checkpoint = (Checkpoint){
        .folder = string_copy(folder),
        .step = json_as_integer(json_get(manifest, "step"), 0),
        .finished = json_as_bool(json_get(manifest, "finished"), false),
        .held_out_loss = json_as_real(json_get(manifest, "held_out_loss"), NAN),
        .score = score_from_json(json_get(manifest, "score")),
        .state = json_clone(json_get(manifest, "state")),
        .log.lines = mark_from_json(log),
        .log.events = {json_as_integer(json_get(events, "file"), 0), mark_from_json(events)},
        .manifest = manifest,
    };
    return checkpoint;
}

Checkpoint *checkpoint_clone(const Checkpoint *checkpoint)
{
    return checkpoint_of(checkpoint->folder, json_clone(checkpoint->manifest));
}

static bool describes_checkpoint(const Json *manifest)
{
    return equal(json_as_string(json_get(manifest, "kind"), ""), "checkpoint");
}

Soundness checkpoint_read(const char *folder, int64_t step, CheckLevel level, Checkpoint **checkpoint, Error *err)
{
    AUTO(Json) *manifest = NULL;
    *checkpoint = NULL;
    Soundness soundness = manifest_read(folder, &manifest, err);
    if (soundness != SOUND)
        return soundness;
    int64_t stored_step = json_as_integer(json_get(manifest, "step"), 0);
    if (!describes_checkpoint(manifest) || (step >= 0 && stored_step != step)) {
        refuse(err, "%s/" MANIFEST_NAME " is that of the %s of step %" PRId64, folder,
               describes_checkpoint(manifest) ? "checkpoint" : "finished model, without optimizer state,", stored_step);
        return DAMAGED;
    }
    soundness = manifest_check(folder, manifest, level, err);
    if (soundness != SOUND)
        return soundness;
    *checkpoint = checkpoint_of(folder, TAKE(manifest));
    return SOUND;
}

TensorSet *checkpoint_open_optimizer(const Checkpoint *checkpoint, Error *err)
{
    return tensor_files_open(checkpoint->folder, OPTIMIZER_STEM, err);
}

static bool is_checkpoint(const char *path)
{
    AUTO(Json) *manifest = NULL;
    if (manifest_read(path, &manifest, &(Error){0}) == SOUND)
        return describes_checkpoint(manifest);
    /* One whose manifest is damaged or gone must not pass for a plain model folder. Other trainers write optimizer
     * state under this name too, so its place has to tell. */
    if (folder_has(path, MANIFEST_NAME))
        return tensor_files_exist(path, OPTIMIZER_STEM);
    AUTO_FREE char *resolved = realpath(path, NULL);
    if (!resolved || !is_folder(resolved))
        return false;
    AUTO_FREE char *name = path_name(resolved), *parent = path_parent(resolved), *run = path_parent(parent);
    return starts_with(name, "step-") && ends_with(parent, "/" RUN_CHECKPOINTS) && is_run_folder(run);
}

bool is_run_or_checkpoint(const char *path)
{
    return is_run_folder(path) || is_checkpoint(path);
}

static bool refuse_none_sound(const char *run, Error *err)
{
    return refuse(err,
                  "%s has no sound checkpoint left, and pawl never starts a run again unasked; restore one under "
                  "%s/" RUN_CHECKPOINTS " from a copy, or train in a fresh out=",
                  run, run);
}

static Soundness read_with_ranks(Mesh *mesh, CheckpointEntry entry, Checkpoint **checkpoint, Error *err)
{
    Soundness soundness =
        checkpoint_read(entry.folder, entry.step, mesh ? CHECK_SIZES : CHECK_CONTENTS, checkpoint, err);
    if (soundness != SOUND || !mesh)
        return soundness;
    AUTO(Json) *rest = json_clone((*checkpoint)->manifest);
    shards_verify(mesh, entry.folder, rest);
    if ((soundness = manifest_check(entry.folder, rest, CHECK_CONTENTS, err)) != SOUND)
        checkpoint_free(TAKE(*checkpoint));
    return soundness;
}

bool checkpoint_newest(const char *run, Mesh *mesh, Checkpoint **newest, CheckpointList *damaged, Reporter *reporter,
                       Error *err)
{
    AUTO_CHECKPOINT_LIST list = {0};
    *newest = NULL;
    if (!list_checkpoints(run, &list, err))
        return false;
    for (int64_t i = 0; i < list.count; i++) {
        CheckpointEntry entry = list.items[i];
        if (entry.state == ENTRY_SET_ASIDE)
            continue;
        Error problem;
        Soundness soundness = read_with_ranks(mesh && mesh->ranks > 1 ? mesh : NULL, entry, newest, &problem);
        if (soundness == SOUND)
            return true;
        if (!path_exists(entry.folder)) /* a live run has pruned it, and so has a newer one */
            return checkpoint_newest(run, mesh, newest, damaged, reporter, err);
        if (soundness == UNREADABLE) {
            *err = problem;
            return false;
        }
        report_warning(reporter, "the checkpoint %s is damaged: %s", entry.folder, problem.message);
        entry.folder = string_copy(entry.folder);
        ARRAY_PUSH(damaged, entry);
    }
    return list.count == 0 || refuse_none_sound(run, err);
}

Checkpoint *checkpoint_find(const char *path, Reporter *reporter, Error *err)
{
    Checkpoint *checkpoint = NULL;
    if (is_run_folder(path)) {
        AUTO_CHECKPOINT_LIST damaged = {0};
        if (checkpoint_newest(path, NULL, &checkpoint, &damaged, reporter, err) && !checkpoint)
            refuse(err, "the run %s has no checkpoint", path);
    } else if (!is_checkpoint(path)) {
        refuse(err, "%s is neither a run folder nor one of its checkpoints", path);
    } else if (checkpoint_read(path, -1, CHECK_CONTENTS, &checkpoint, err) == DAMAGED) {
        error_prepend(err, "the checkpoint %s is damaged", path);
    }
    return checkpoint;
}

int64_t finished_model_last_step(const Json *manifest)
{
    return json_as_integer(json_get(manifest, json_has(manifest, "last_step") ? "last_step" : "step"), 0);
}

/* The run's model/, if it is sound and no later step has been saved. */
static char *current_model(const char *run, Reporter *reporter)
{
    AUTO_FREE char *folder = path_join(run, RUN_MODEL);
    AUTO(Json) *manifest = NULL;
    AUTO_CHECKPOINT_LIST list = {0};
    Error problem;
    if (!path_exists(folder))
        return NULL;
    if (manifest_verify(folder, &manifest, &problem) != SOUND || !list_checkpoints(run, &list, &problem)) {
        report_warning(reporter, "%s is passed over for the newest checkpoint: %s", folder, problem.message);
        return NULL;
    }
    int64_t step = finished_model_last_step(manifest);
    for (int64_t i = 0; i < list.count; i++)
        if (list.items[i].state != ENTRY_SET_ASIDE && list.items[i].step > step)
            return NULL;
    return TAKE(folder);
}

char *model_folder_of(const char *path, Reporter *reporter, Error *err)
{
    char *model = is_run_folder(path) ? current_model(path, reporter) : NULL;
    if (model)
        return model;
    if (is_run_or_checkpoint(path)) {
        AUTO(Checkpoint) *checkpoint = checkpoint_find(path, reporter, err);
        return checkpoint ? TAKE(checkpoint->folder) : NULL;
    }
    /* A finished model is the user's to edit, so a change is worth a word but is no error. */
    AUTO(Json) *manifest = NULL;
    Error problem;
    if (folder_has(path, MANIFEST_NAME) && manifest_verify(path, &manifest, &problem) != SOUND)
        report_warning(reporter, "%s (if that is on purpose, delete " MANIFEST_NAME ")", problem.message);
    return string_copy(path);
}
