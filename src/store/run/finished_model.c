#include "store/run/finished_model.h"

#include "base/checksum.h"
#include "base/files.h"
#include "base/words.h"
#include "store/model/notices.h"

#define MERGED_FROM "merged_from"
#define CARD_CHECKSUM "card_xxh3"

static Json *model_files_of(const Checkpoint *checkpoint)
{
    Json *files = json_new_object();
    for (JsonMember file = json_first(json_get(checkpoint->manifest, "files")); file.key; file = json_next(file))
        if (!starts_with(file.key, OPTIMIZER_STEM) && !equal(file.key, CARD_NAME)) /* it gets a full card */
            json_set(files, file.key, json_clone(file.value));
    return files;
}

static int64_t step_of(const Json *manifest)
{
    return json_as_integer(json_get(manifest, "step"), 0);
}

static bool is_copy_of(const Json *manifest, const Checkpoint *checkpoint)
{
    AUTO(Json) *files = model_files_of(checkpoint);
    return json_same(json_get(manifest, json_has(manifest, MERGED_FROM) ? MERGED_FROM : "files"), files);
}

/* The checkpoint of an earlier step may have been deleted since, so only the last one is compared. */
bool finished_model_is_current(const Json *manifest, const Checkpoint *last, FinalModelOptions options)
{
    return finished_model_last_step(manifest) == last->step &&
           (step_of(manifest) < last->step || is_copy_of(manifest, last)) &&
           (!options.force_best || json_as_bool(json_get(manifest, "best"), false) == options.best ||
            (step_of(manifest) == last->step && !score_exists(&last->score))) &&
           (!options.force_merged || json_has(manifest, MERGED_FROM) == options.merged);
}

FinishedModel finished_model_of(const char *run)
{
    AUTO_FREE char *folder = path_join(run, RUN_MODEL);
    AUTO(Json) *manifest = NULL;
    manifest_read(folder, &manifest, &(Error){0});
    return (FinishedModel){step_of(manifest), score_from_json(json_get(manifest, "score"))};
}

/* NULL unless it is there and sound. */
static Checkpoint *read_step(const char *run, int64_t step, CheckLevel level, Error *err)
{
    AUTO_FREE char *folder = checkpoint_path(run, step);
    Checkpoint *checkpoint;
    checkpoint_read(folder, step, level, &checkpoint, err);
    return checkpoint;
}

/* A card that has been edited is the user's. */
static char *find_unlisted(const char *folder, const Json *manifest)
{
    AUTO_FREE char *path = path_join(folder, CARD_NAME);
    AUTO_FREE Buffer card = {0};
    AUTO(Json) *written = json_clone(manifest);
    if (read_file(path, 16 * MIB, &card, &(Error){0})) {
        AUTO(Json) *checksum = manifest_new_checksum(checksum_of(card.items, card.count));
        if (json_same(checksum, json_get(manifest, CARD_CHECKSUM)))
            json_set(json_get(written, "files"), CARD_NAME, NULL);
    }
    return manifest_find_unlisted(folder, written);
}

bool finished_model_withdraw(Disk *disk, const char *run, Reporter *reporter, Error *err)
{
    AUTO_FREE char *folder = path_join(run, RUN_MODEL);
    if (!path_exists(folder))
        return true;
    AUTO(Json) *manifest = NULL;
    Error why;
    Soundness soundness = manifest_verify(folder, &manifest, &why);
    if (soundness == UNREADABLE) {
        *err = why;
        return false;
    }
    if (soundness == SOUND) {
        AUTO_FREE char *unlisted = find_unlisted(folder, manifest);
        AUTO(Checkpoint) *checkpoint = read_step(run, step_of(manifest), CHECK_CONTENTS, &why);
        if (unlisted)
            refuse(&why, "it holds %s, which pawl did not write", unlisted);
        else if (checkpoint && is_copy_of(manifest, checkpoint) && !is_link(folder))
            return staging_discard(disk, folder, err);
        else
            refuse(&why, "it is not a copy of a sound checkpoint");
    }
    AUTO_FREE char *aside = aside_path(folder, soundness == SOUND ? "old" : "damaged");
    if (!disk_rename(disk, folder, aside, err))
        return false;
    report_warning(reporter, "%s is set aside as %s: %s", folder, aside, why.message);
    return true;
}

static bool copy_files(Staging *staging, const Checkpoint *checkpoint, Error *err)
{
    AUTO(Json) *files = model_files_of(checkpoint);
    for (JsonMember file = json_first(files); file.key; file = json_next(file))
        if (!manifest_copy_file(checkpoint->folder, checkpoint->manifest, file.key, staging, err))
            return false;
    return true;
}

static bool write_merged(Staging *staging, const Checkpoint *checkpoint, const char *base, Reporter *reporter,
                         Error *err)
{
    ModelRequest request = {.name = checkpoint->folder, .base = base, .merged = true};
    AUTO(StoredModel) *stored = stored_model_open(&request, reporter, err);
    AUTO(TensorSet) *caller_weights = NULL;
    if (!stored || !checkpoint_open_caller_weights(checkpoint->folder, &caller_weights, err))
        return false;
    json_remove(stored->notices, CARD_NAME);
    Snapshot merged = {.model = stored->model,
                       .tokenizer = stored->tokenizer,
                       .generation = stored->generation,
                       .notices = stored->notices,
                       .weights = stored->weights,
                       .caller_weights = caller_weights};
    return checkpoint_write_model(staging, &merged, err);
}

/* The choice is made among the checkpoints that exist, so one that was never saved, or is damaged or gone, only makes
 * way for the next best. */
static Checkpoint *best_checkpoint(const char *run, const Checkpoint *last, Reporter *reporter, Error *err)
{
    AUTO_CHECKPOINT_LIST list = {0};
    if (!list_checkpoints(run, &list, err))
        return NULL;
    AUTO(Checkpoint) *best = NULL;
    for (int64_t i = list.count - 1; i >= 0; i--) {
        int64_t step = list.items[i].step;
        Error problem;
        AUTO(Checkpoint) *next = list.items[i].state == ENTRY_CURRENT && step <= last->step
                                     ? read_step(run, step, CHECK_SIZES, &problem)
                                     : NULL;
        if (!next || !score_replaces(&next->score, best ? &best->score : &(Score){0}))
            continue;
        if (step < last->step && manifest_check(next->folder, next->manifest, CHECK_CONTENTS, &problem) != SOUND) {
            report_warning(reporter, "step %" PRId64 " cannot become the model: %s", step, problem.message);
            continue;
        }
        checkpoint_free(best);
        best = TAKE(next);
    }
    return best ? TAKE(best) : checkpoint_clone(last);
}

bool finished_model_write(Disk *disk, const char *run, const Checkpoint *last, FinalModelOptions options,
                          Reporter *reporter, Error *err)
{
    /* A last step that was not evaluated cannot be judged worse than another. */
    bool chooses = options.best && json_get(last->state, "scores");
    AUTO(Checkpoint) *checkpoint = chooses ? best_checkpoint(run, last, reporter, err) : checkpoint_clone(last);
    AUTO_FREE char *folder = path_join(run, RUN_MODEL);
    AUTO(Staging) *staging = checkpoint ? staging_begin_over(disk, folder, err) : NULL;
    if (!staging || !(options.merged ? write_merged(staging, checkpoint, options.base, reporter, err)
                                     : copy_files(staging, checkpoint, err)))
        return false;
    AUTO(Json) *facts = json_new_object();
    json_set(facts, "kind", json_new_string("model"));
    json_set(facts, "step", json_new_integer(checkpoint->step));
    json_set(facts, "last_step", json_new_integer(last->step));
    json_set(facts, "best", json_new_bool(options.best));
    json_set(facts, "score", score_to_json(&checkpoint->score));
    if (options.merged)
        json_set(facts, MERGED_FROM, model_files_of(checkpoint));
    AUTO_FREE char *card = options.card(checkpoint, last, options.merged);
    int64_t card_bytes = (int64_t)strlen(card);
    json_set(facts, CARD_CHECKSUM, manifest_new_checksum(checksum_of(card, card_bytes)));
    return manifest_write(staging, facts, err) && staging_add_file(staging, CARD_NAME, card, card_bytes, err) &&
           finished_model_withdraw(disk, run, reporter, err) && staging_publish(staging, err);
}
