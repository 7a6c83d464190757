#include "store/model/gguf_file.h"

#include "models/gguf.h"
#include "store/model/notices.h"
#include "tokenizer/gguf.h"

static void put_general(GgufMetadata *metadata, const StoredModel *stored, const char *architecture, DType type)
{
    static const int file_types[] = {[TYPE_F32] = 0, [TYPE_F16] = 1, [TYPE_Q8_0] = 7, [TYPE_BF16] = 32};
    gguf_put(metadata, "general.architecture", json_new_string(architecture));
    gguf_put(metadata, "general.type", json_new_string("model"));
    gguf_put(metadata, "general.file_type", json_new_integer(file_types[type]));
    gguf_put(metadata, "general.quantization_version", json_new_integer(2));
    AUTO(Json) *card = notices_inherited(stored->notices);
    gguf_put(metadata, "general.license", json_clone(json_get(card, "license")));
    gguf_put(metadata, "general.license.name", json_clone(json_get(card, "license_name")));
    gguf_put(metadata, "general.license.link", json_clone(json_get(card, "license_link")));

    /* Left alone, llama.cpp samples at 0.8. */
    const Json *generation = stored->generation;
    bool samples = json_as_bool(json_get(generation, "do_sample"), false);
    gguf_put(metadata, "general.sampling.temp",
             json_new_real(samples ? json_as_real(json_get(generation, "temperature"), 1) : 0));
    if (!samples)
        return;
    gguf_put(metadata, "general.sampling.top_k", json_new_integer(json_as_integer(json_get(generation, "top_k"), 50)));
    gguf_put(metadata, "general.sampling.top_p", json_new_real(json_as_real(json_get(generation, "top_p"), 1)));
    gguf_put(metadata, "general.sampling.min_p", json_new_real(json_as_real(json_get(generation, "min_p"), 0)));
}

static bool describe(const char *path, const StoredModel *stored, DType type, GgufModel *gguf, GgufMetadata *metadata,
                     Error *err)
{
    const Model *model = stored->model;
    if (!check_local_destination(path, err))
        return false;
    if (path_exists(path))
        return refuse(err, "%s already exists; give a new name", path);
    if (!gguf_model_describe(gguf, model, err))
        return error_in(err, "this model cannot be written for llama.cpp");
    if (!stored->tokenizer)
        return refuse(err, "a GGUF file needs a tokenizer, and this model has none; name it with model.tokenizer=");
    put_general(metadata, stored, gguf->architecture, type);
    for (JsonMember m = json_first(gguf->hyperparameters); m.key; m = json_next(m)) {
        AUTO_FREE char *key = string_format("%s.%s", gguf->architecture, m.key);
        gguf_put(metadata, key, json_clone(m.value));
    }
    int32_t start = model->family->has_encoder ? -1 : model->generation_start;
    return tokenizer_put_gguf(stored->tokenizer, model->vocabulary, start, &model->ends, metadata, err) ||
           error_in(err, "this model cannot be written for llama.cpp");
}

bool gguf_file_check(const char *path, const StoredModel *stored, Error *err)
{
    AUTO_GGUF_MODEL gguf = {0};
    AUTO_FREE GgufMetadata metadata = {0};
    return describe(path, stored, TYPE_F16, &gguf, &metadata, err);
}

typedef struct {
    DiskFile *file;
    int64_t size;
} Draft;

static bool append_to_draft(void *context, const void *bytes, int64_t count, Error *err)
{
    Draft *draft = context;
    draft->size += count;
    return disk_write(draft->file, draft->size - count, bytes, count, err);
}

bool gguf_file_write(const char *path, const StoredModel *stored, TensorSet *weights, DType type, Error *err)
{
    AUTO_GGUF_MODEL gguf = {0};
    AUTO_FREE GgufMetadata metadata = {0};
    Disk *disk = disk_system();
    AUTO_FREE char *folder = path_parent(path), *name = path_name(path);
    if (!describe(path, stored, type, &gguf, &metadata, err) || !disk_make_path(disk, folder, err))
        return false;
    AUTO(TensorSet) *tensors = gguf_model_tensors(&gguf, weights, type);
    AUTO_FREE char *draft = string_format("%s/" DRAFT_OF("%s"), folder, name);
    if (path_exists(draft) && !disk_remove(disk, draft, err))
        return false;
    AUTO(DiskFile) *file = disk_open(disk, draft, err);
    if (file && gguf_write((ByteSink){append_to_draft, &(Draft){.file = file}}, &metadata, tensors, err) &&
        disk_sync(file, err) && disk_rename(disk, draft, path, err))
        return disk_sync_folder(disk, folder, err);
    disk_remove(disk, draft, &(Error){0});
    return false;
}
