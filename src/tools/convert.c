/* Converts a piece of a tensor at a time, so the model need not fit in memory. */
#include "base/words.h"
#include "models/family.h"
#include "store/model/adapter.h"
#include "store/model/folder.h"
#include "store/model/generation_config.h"
#include "store/model/gguf_file.h"
#include "store/model/importer.h"
#include "store/model/notices.h"
#include "tools/tools.h"

/* Tensors that report how much of them has been read. */
typedef struct {
    TensorSet tensors;
    TensorSet *source;
    Reporter *reporter;
    Progress progress;
} Watched;

static bool read_watched(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    Watched *watched = (Watched *)self;
    if (watched->progress.done < watched->progress.total) { /* a tied head may be written as a second copy */
        watched->progress.done += count;
        report_progress(watched->reporter, watched->progress);
    }
    return report_goes_on(watched->reporter, err) &&
           watched->source->read(watched->source, index, first, count, out, err);
}

static bool write_files(Staging *staging, const Settings *settings, const StoredModel *stored, TensorSet *weights,
                        Error *err)
{
    const Model *model = stored->model;
    DType type = settings->dtype == STORE_BF16 ? TYPE_BF16 : TYPE_F32;
    const Importer *target = FIND_IMPORTER(is_export_target, settings);
    if (target)
        return target->export_model(staging, settings, model, weights, type, err) &&
               (!stored->tokenizer || model_folder_write_tokenizer(staging, stored->tokenizer, err));
    if (model->lora.rank > 0)
        return adapter_write(staging, stored->adapter, model, stored->tokenizer, stored->generation, stored->weights,
                             type, err);
    return model_folder_write(staging, model, stored->tokenizer, stored->generation, weights, type, err);
}

static Watched watch(const StoredModel *stored, Reporter *reporter)
{
    return (Watched){
        .tensors = {.count = stored->weights->count, .infos = stored->weights->infos, .read = read_watched},
        .source = stored->weights,
        .reporter = reporter,
        .progress = {.label = "converting", .total = params_elements(&stored->model->params)},
    };
}

static bool write_folder(const Settings *settings, const StoredModel *stored, const char *destination,
                         Reporter *reporter, Error *err)
{
    Watched watched = watch(stored, reporter);
    AUTO(Staging) *staging = staging_begin(disk_system(), destination, err);
    return staging && write_files(staging, settings, stored, &watched.tensors, err) &&
           notices_write(staging, stored->notices, err) && staging_publish(staging, err);
}

static void explain_missing_tokenizer(const StoredModel *stored, const char *destination, Reporter *reporter)
{
    const char *known = stored->tokenizer_hint;
    report_hint(reporter, REPORT_WARNING, hint_word("model.tokenizer=%s", known ? known : "NAME"),
                "%s has no tokenizer; to add %s, convert again with ", destination,
                known ? "the one that its run used"
                : stored->model->family->has_encoder
                    ? "one (a folder, a spiece.model, or a hub id such as google/t5-v1_1-base)"
                    : "one (a folder, a tokenizer.json, or a hub id such as openai-community/gpt2)");
}

bool check_written_type(const Settings *settings, Error *err)
{
    return (settings->dtype != STORE_Q8_0 && settings->dtype != STORE_F16) ||
           refuse(err,
                  "a folder's weights are written in fp32 or bf16; f16 and q8_0 are for a file that ends in .gguf, "
                  "and dtype=q8_0 also quantizes weights as generate or eval loads them");
}

static StoredModel *open_source(const ModelRequest *request, Reporter *reporter, Error *err)
{
    AUTO(StoredModel) *stored = stored_model_open(request, reporter, err);
    if (stored && !stored->weights)
        refuse(err, "%s has no weights to convert%s", request->name, stored->folder ? "" : ": it is a preset");
    return stored && stored->weights ? TAKE(stored) : NULL;
}

static bool convert_to_gguf(const Settings *settings, ModelRequest request, const char *path, Reporter *reporter,
                            ConvertResult *result, Error *err)
{
    static const struct {
        DType type;
        const char *name;
    } types[] = {[STORE_AUTO] = {TYPE_F16, "f16"},
                 [STORE_F16] = {TYPE_F16, "f16"},
                 [STORE_FP32] = {TYPE_F32, "fp32"},
                 [STORE_BF16] = {TYPE_BF16, "bf16"},
                 [STORE_Q8_0] = {TYPE_Q8_0, "q8_0"}};
    if (FIND_IMPORTER(is_export_target, settings))
        return refuse(err, "%s would be a GGUF file, but the settings ask for another trainer's checkpoint", path);
    request.merged = true;
    ModelRequest without_weights = request;
    without_weights.without_weights = true;
    AUTO(StoredModel) *outline =
        model_source(request.name) == SOURCE_HUB ? stored_model_open(&without_weights, NULL, &(Error){0}) : NULL;
    if (outline && !gguf_file_check(path, outline, err))
        return false;
    AUTO(StoredModel) *stored = open_source(&request, reporter, err);
    if (!stored)
        return false;
    Watched watched = watch(stored, reporter);
    if (!gguf_file_write(path, stored, &watched.tensors, types[settings->dtype].type, err))
        return false;
    AUTO_FREE char *template = json_line(json_get(stored->generation, TEMPLATE_KEY));
    if (json_get(stored->generation, TEMPLATE_KEY))
        report_note(reporter, "llama.cpp does not know the model's template, so write prompts in the form %s",
                    template);
    *result = (ConvertResult){params_elements(&stored->model->params), true, .dtype = types[settings->dtype].name};
    return true;
}

bool convert_model(const Settings *settings, const char *source, const char *destination, Reporter *reporter,
                   ConvertResult *result, Error *err)
{
    ModelRequest request = model_request(settings, source);
    if (ends_with(destination, ".gguf"))
        return convert_to_gguf(settings, request, destination, reporter, result, err);
    request.merged = settings->lora.merge;
    AUTO(StoredModel) *stored = check_written_type(settings, err) ? open_source(&request, reporter, err) : NULL;
    if (!stored)
        return false;
    if (request.merged && !stored->adapter)
        return refuse(err, "lora.merge has no effect, since %s is not a folder of adapters", source);
    if (stored->model->lora.rank > 0 && !adapter_check_config(stored, request.base, err))
        return false;
    if (!write_folder(settings, stored, destination, reporter, err))
        return false;
    if (!stored->tokenizer && !FIND_IMPORTER(is_export_target, settings))
        explain_missing_tokenizer(stored, destination, reporter);
    AUTO_FREE Params written = params_trained(&stored->model->params);
    *result = (ConvertResult){params_elements(&written), stored->tokenizer != NULL, stored->model->lora.rank > 0,
                              settings->dtype == STORE_BF16 ? "bf16" : "fp32"};
    return true;
}

Json *convert_result_json(const ConvertResult *result, const char *destination)
{
    Json *json = json_new_object();
    json_set(json, "folder", json_new_string(destination));
    json_set(json, "parameters", json_new_integer(result->parameters));
    json_set(json, "dtype", json_new_string(result->dtype));
    json_set(json, "tokenizer", json_new_bool(result->has_tokenizer));
    return json;
}
