/* What a run, a checkpoint, a model folder, a weights file or a tokenizer holds, and whether it is sound. */
#include <math.h>

#include "base/files.h"
#include "base/words.h"
#include "eval/loss.h"
#include "store/checkpoint/tensor_files.h"
#include "store/model/adapter.h"
#include "store/model/generation_config.h"
#include "store/model/importer.h"
#include "store/run/finished_model.h"
#include "tools/tools.h"

typedef struct {
    const Settings *settings;
    Reporter *reporter;
    Json *json;
    Buffer *text;  /* the same in words */
    Error problem; /* the first thing that is not sound */
} Findings;

static void add_problem(Findings *findings, const Error *problem)
{
    if (findings->problem.kind == ERROR_NONE)
        findings->problem = *problem;
}

static const char *status_word(Soundness soundness)
{
    return soundness == SOUND ? "sound" : soundness == DAMAGED ? "damaged" : "unreadable";
}

/* Starts the line and fills the object of one folder of a run. `problem` may be NULL. */
static void describe_part(Findings *findings, Json *part, const char *folder, const char *status, const Error *problem)
{
    AUTO_FREE char *name = path_name(folder);
    json_set(part, "path", json_new_string(folder));
    json_set(part, "status", json_new_string(status));
    buffer_printf(findings->text, "\n  %-22s %s", name, status);
    if (problem) {
        json_set(part, "problem", json_new_string(problem->message));
        buffer_printf(findings->text, ": %s", problem->message);
        add_problem(findings, problem);
    }
}

static void describe_loss(Findings *findings, Json *object, const Checkpoint *checkpoint)
{
    const Json *scores = json_get(checkpoint->state, "scores");
    buffer_printf(findings->text, ", %sloss %.4f", scores ? "" : "validation ", checkpoint->held_out_loss);
    if (!scores)
        return;
    AUTO_FREE char *basis = evaluation_basis(scores, "loss");
    buffer_printf(findings->text, " on %s", basis);
    json_set(object, "examples", json_new_integer(evaluation_examples(scores, "loss")));
    json_set(object, "trained_on", json_clone(json_get(scores, "trained_on")));
}

static void describe_checkpoint(Findings *findings, Json *object, const Checkpoint *checkpoint)
{
    int64_t bytes = manifest_total_bytes(checkpoint->manifest);
    json_set(object, "step", json_new_integer(checkpoint->step));
    json_set(object, "finished", json_new_bool(checkpoint->finished));
    json_set(object, "held_out_loss", json_new_real(checkpoint->held_out_loss));
    json_set(object, "bytes", json_new_integer(bytes));
    buffer_printf(findings->text, ", %s", human_bytes(bytes).text);
    if (isfinite(checkpoint->held_out_loss))
        describe_loss(findings, object, checkpoint);
    if (checkpoint->finished)
        buffer_printf(findings->text, ", the end of a run");
}

/* Returns the checkpoint that `pawl train` would take, if it would take one. */
static Checkpoint *inspect_checkpoints(Findings *findings, const CheckpointList *list)
{
    Json *parts = json_set(findings->json, "checkpoints", json_new_array());
    Checkpoint *newest = NULL;
    bool decided = false;
    for (int64_t i = 0; i < list->count; i++) {
        const CheckpointEntry *entry = &list->items[i];
        AUTO(Checkpoint) *checkpoint = NULL;
        Error problem;
        bool set_aside = entry->state == ENTRY_SET_ASIDE;
        Soundness soundness =
            set_aside ? SOUND : checkpoint_read(entry->folder, entry->step, CHECK_CONTENTS, &checkpoint, &problem);
        if (soundness != SOUND && !path_exists(entry->folder)) /* a live run has pruned it */
            continue;
        Json *part = json_push(parts, json_new_object());
        describe_part(findings, part, entry->folder, set_aside ? "set aside" : status_word(soundness),
                      soundness == SOUND ? NULL : &problem);
        json_set(part, "step", json_new_integer(entry->step));
        if (checkpoint)
            describe_checkpoint(findings, part, checkpoint);
        if (!decided && (checkpoint || soundness == UNREADABLE)) {
            newest = TAKE(checkpoint);
            decided = true;
        }
    }
    return newest;
}

static void inspect_finished_model(Findings *findings, const char *run, const Checkpoint *newest)
{
    AUTO_FREE char *folder = path_join(run, RUN_MODEL);
    json_set(findings->json, "model", NULL);
    if (!path_exists(folder)) {
        if (newest && newest->finished)
            buffer_printf(findings->text, "\n  %-22s missing; the same command writes it again", RUN_MODEL);
        return;
    }
    AUTO(Json) *manifest = NULL;
    Error problem;
    Soundness soundness = manifest_verify(folder, &manifest, &problem);
    bool stale = soundness == SOUND && newest && !finished_model_is_current(manifest, newest, (FinalModelOptions){0});
    if (stale)
        refuse(&problem, "%s is not the model of the newest sound checkpoint", folder);
    Json *part = json_set(findings->json, "model", json_new_object());
    describe_part(findings, part, folder, stale ? "stale" : status_word(soundness),
                  soundness == SOUND && !stale ? NULL : &problem);
    if (soundness != SOUND)
        return;
    int64_t step = finished_model_of(run).step;
    json_set(part, "step", json_new_integer(step));
    buffer_printf(findings->text, ", the weights of step %" PRId64, step);
}

static void say_what_follows(Findings *findings, const char *run, const Checkpoint *newest, bool had_checkpoints)
{
    json_set(findings->json, "finished", json_new_bool(newest && newest->finished));
    json_set(findings->json, "continues_from", newest ? json_new_string(newest->folder) : NULL);
    json_set(findings->json, "step", newest ? json_new_integer(newest->step) : NULL);
    if (newest && newest->finished) {
        buffer_printf(findings->text,
                      "\nIt is complete at step %" PRId64 "; a higher optim.total_steps would continue from %s.",
                      newest->step, newest->folder);
    } else if (newest) {
        buffer_printf(findings->text, "\nThe same command would continue after step %" PRId64 ", from %s.",
                      newest->step, newest->folder);
    } else if (had_checkpoints) {
        Error problem;
        refuse(&problem, "%s has no checkpoint that this pawl can continue", run);
        add_problem(findings, &problem);
        buffer_printf(findings->text, "\nIt has no checkpoint that this pawl can continue.");
    } else if (folder_has(run, RUN_MODEL)) {
        buffer_printf(findings->text, "\nIts checkpoints are gone, so it cannot be continued.");
    } else {
        json_set(findings->json, "step", json_new_integer(0));
        buffer_printf(findings->text, "\nNothing is saved yet: the same command would start from the beginning.");
    }
}

/* Reads every value: without a manifest, that is all the checking there can be. */
static bool inspect_tensors(Findings *findings, TensorSet *tensors, const char *origin, bool listed, Error *err)
{
    static const char *const type_names[] = {"fp32", "bf16", "fp16", "uint8", "int64", "int32", "uint64"};
    AUTO_FREE float *piece = NEW_ARRAY(float, TENSOR_PIECE);
    AUTO_FREE Buffer lines = {0};
    Json *list = json_set(findings->json, "tensors", json_new_array());
    int64_t total = 0;
    for (int i = 0; i < tensors->count; i++) {
        const TensorInfo *info = &tensors->infos[i];
        int64_t elements = tensor_elements(info);
        for (int64_t first = 0; first < elements; first += TENSOR_PIECE) {
            int64_t count = min64(TENSOR_PIECE, elements - first);
            if (!tensors->read(tensors, i, first, count, piece, err))
                return false;
            if (!check_finite(info->name, piece, count, err))
                return refuse(err, "%s: the tensor %s holds a value that is not finite", origin, info->name);
        }
        total += elements;
        Json *tensor = json_push(list, json_new_object());
        json_set(tensor, "name", json_new_string(info->name));
        json_set(tensor, "dtype", json_new_string(type_names[info->stored_type]));
        Json *shape = json_set(tensor, "shape", json_new_array());
        for (int axis = 0; axis < info->rank; axis++)
            json_push(shape, json_new_integer(info->shape[axis]));
        AUTO_FREE char *extents = json_line(shape);
        buffer_printf(&lines, "\n  %-6s %-16s %s", type_names[info->stored_type], extents, info->name);
    }
    json_set(findings->json, "parameters", json_new_integer(total));
    buffer_printf(findings->text, "\n  %s values in %d tensors, all finite%s", human_count(total).text, tensors->count,
                  listed && lines.items ? lines.items : "");
    return true;
}

static bool inspect_model(Findings *findings, const char *folder, Error *err)
{
    ModelRequest request = model_request(findings->settings, folder);
    AUTO(StoredModel) *stored = stored_model_open(&request, findings->reporter, err);
    if (!stored)
        return false;
    const Json *config = json_set(findings->json, "config", json_clone(stored->model->config));
    buffer_printf(findings->text, "\n  a %s model, ", json_as_string(json_get(config, "model_type"), "transformers"));
    int32_t tokens = stored->tokenizer ? tokenizer_vocabulary(stored->tokenizer)->size : 0;
    json_set(findings->json, "tokenizer_size", stored->tokenizer ? json_new_integer(tokens) : NULL);
    if (stored->tokenizer)
        buffer_printf(findings->text, "with a tokenizer of %d tokens", tokens);
    else
        buffer_printf(findings->text, "without a tokenizer");
    const Json *labels = json_get(stored->generation, LABELS_KEY);
    if (labels) {
        AUTO_FREE char *list = json_line(json_set(findings->json, "labels", json_clone(labels)));
        buffer_printf(findings->text, "\n  a classifier, with the labels %s", list);
    }
    if (!stored->weights)
        return refuse(err, "%s holds no weights", folder);
    if (stored->adapter) {
        json_set(findings->json, "adapter_config", json_clone(stored->adapter->config));
        buffer_printf(findings->text, "\n  adapters of rank %d in %" PRId64 " modules of %s", stored->model->lora.rank,
                      stored->model->lora.targets.count, adapter_base_name(stored->adapter));
    }
    return inspect_tensors(findings, stored->weights, folder, false, err);
}

static void inspect_base(Findings *findings, const char *adapters)
{
    AUTO(Json) *details = json_new_object();
    AUTO_FREE Buffer unused = {0};
    Findings of_model = {findings->settings, findings->reporter, details, .text = &unused};
    Error problem;
    if (!inspect_model(&of_model, adapters, &problem)) {
        buffer_printf(findings->text, "\n  %-22s %s", "the base model", problem.message);
        add_problem(findings, &problem);
    }
}

static bool inspect_run(Findings *findings, const char *run, Error *err)
{
    AUTO_CHECKPOINT_LIST list = {0};
    if (!list_checkpoints(run, &list, err))
        return false;
    int64_t heading_end = findings->text->count;
    buffer_printf(findings->text, "a run");
    AUTO(Checkpoint) *newest = inspect_checkpoints(findings, &list);
    if (!newest && json_length(json_get(findings->json, "checkpoints")) < list.count) { /* a live run has moved on */
        findings->text->count = heading_end;
        return inspect_run(findings, run, err);
    }
    inspect_finished_model(findings, run, newest);
    if (newest && is_adapter_folder(newest->folder)) /* it cannot go on without its base */
        inspect_base(findings, newest->folder);
    say_what_follows(findings, run, newest, list.count > 0);
    return true;
}

static bool inspect_checkpoint(Findings *findings, const char *folder, Error *err)
{
    buffer_printf(findings->text, "a checkpoint");
    AUTO(Checkpoint) *checkpoint = checkpoint_find(folder, findings->reporter, err);
    if (!checkpoint)
        return false;
    buffer_printf(findings->text, " of step %" PRId64, checkpoint->step);
    describe_checkpoint(findings, findings->json, checkpoint);
    json_set(findings->json, "files", json_clone(json_get(checkpoint->manifest, "files")));
    json_set(findings->json, "state", json_clone(checkpoint->state));
    buffer_printf(findings->text, "\n  every file is sound: it matches its checksum");
    return inspect_model(findings, folder, err);
}

static bool inspect_model_folder(Findings *findings, const char *folder, Error *err)
{
    buffer_printf(findings->text, "a model folder");
    if (folder_has(folder, MANIFEST_NAME)) {
        AUTO(Json) *manifest = NULL;
        if (manifest_verify(folder, &manifest, err) != SOUND)
            return false;
        const Json *step = json_set(findings->json, "step", json_clone(json_get(manifest, "step")));
        json_set(findings->json, "files", json_clone(json_get(manifest, "files")));
        buffer_printf(findings->text, ", finished at step %" PRId64 "\n  every file is sound: it matches its checksum",
                      json_as_integer(step, 0));
    }
    return inspect_model(findings, folder, err);
}

static bool inspect_weights(Findings *findings, const char *path, Error *err)
{
    buffer_printf(findings->text, "a weights file");
    AUTO(TensorSet) *tensors = tensor_file_open(path, err);
    return tensors && inspect_tensors(findings, tensors, path, true, err);
}

static bool inspect_foreign(Findings *findings, const char *path, Error *err)
{
    const Importer *importer = FIND_IMPORTER(recognises, path);
    ForeignContents found = {0};
    bool described =
        importer->describe(path, findings->settings, findings->json, findings->text, &found, findings->reporter, err);
    AUTO_FREE char *origin = found.path, *model = found.model;
    AUTO(TensorSet) *optimizer = found.optimizer, *weights = found.weights;
    return described && (!optimizer || inspect_tensors(findings, optimizer, origin, false, err)) &&
           (!weights || inspect_tensors(findings, weights, origin, found.list_weights, err)) &&
           (!model || inspect_model(findings, model, err));
}

static bool is_weights_file(const char *path)
{
    return is_file(path) &&
           matches_any(ends_with, path,
                       LIST_OF(".safetensors", ".safetensors.index.json", ".bin", ".bin.index.json", ".pt", ".pth"));
}

/* A corpus often has a spiece.model beside it, so a folder counts only by its configuration. */
static bool is_tokenizer(const char *path)
{
    AUTO_FREE char *name = path_name(path);
    return is_file(path) ? equal(name, "tokenizer.json") || ends_with(name, ".model")
                         : folder_has(path, "tokenizer_config.json");
}

static bool inspect_tokenizer(const char *path, Json *json, Buffer *text, Error *err)
{
    AUTO(Tokenizer) *tokenizer = tokenizer_load(path, err);
    if (!tokenizer)
        return false;
    const Vocabulary *vocabulary = tokenizer_vocabulary(tokenizer);
    json_set(json, "kind", json_new_string("tokenizer"));
    json_set(json, "tokenizer_size", json_new_integer(vocabulary->size));
    json_set(json, "sentinels", json_new_integer(vocabulary->sentinel_count));
    json_set(json, "sound", json_new_bool(true));
    buffer_printf(text, "%s: a tokenizer of %d tokens, with %d sentinels\n  sound", path, vocabulary->size,
                  vocabulary->sentinel_count);
    return true;
}

typedef struct {
    const char *name;
    bool (*inspect)(Findings *findings, const char *path, Error *err);
} Kind;

/* Has no name if `path` holds no weights of any kind. */
static Kind kind_of(const char *path)
{
    if (is_run_or_checkpoint(path))
        return is_run_folder(path) ? (Kind){"run", inspect_run} : (Kind){"checkpoint", inspect_checkpoint};
    const Importer *importer = FIND_IMPORTER(recognises, path);
    if (importer && importer->describe)
        return (Kind){importer->name, inspect_foreign};
    if (is_model_folder(path))
        return (Kind){"model", inspect_model_folder};
    return is_weights_file(path) ? (Kind){"weights", inspect_weights} : (Kind){0};
}

bool inspect_path(Settings *settings, const char *path, Reporter *reporter, Json *json, Buffer *text, Error *err)
{
    json_set(json, "path", json_new_string(path));
    Kind kind = kind_of(path);
    if (!kind.name)
        return is_tokenizer(path) ? inspect_tokenizer(path, json, text, err)
                                  : inspect_data(settings, path, reporter, json, text, err);
    if (settings->out)
        return refuse(err, "out has no effect on %s, which is no table", path);
    json_set(json, "kind", json_new_string(kind.name));
    buffer_printf(text, "%s: ", path);
    Findings findings = {settings, reporter, json, .text = text};
    if (!kind.inspect(&findings, path, err))
        add_problem(&findings, err);
    *err = findings.problem;
    json_set(json, "sound", json_new_bool(err->kind == ERROR_NONE));
    if (err->kind != ERROR_NONE)
        json_set(json, "problem", json_new_string(err->message));
    return err->kind == ERROR_NONE;
}
