/* pawl convert: any checkpoint that we read becomes a transformers folder, or mesh-transformer-jax's shards, a piece at
 * a time. */
#include "base/words.h"
#include "cli/cli.h"
#include "models/family.h"
#include "store/model/adapter.h"
#include "store/model/importer.h"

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
    return watched->source->read(watched->source, index, first, count, out, err);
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
        return adapter_write(staging, stored->adapter, model, stored->tokenizer, stored->weights, type, err);
    return model_folder_write(staging, model, stored->tokenizer, weights, type, err);
}

static bool write_folder(const Settings *settings, const StoredModel *stored, const char *destination,
                         Reporter *reporter, Error *err)
{
    Watched watched = {
        .tensors = {.count = stored->weights->count, .infos = stored->weights->infos, .read = read_watched},
        .source = stored->weights,
        .reporter = reporter,
        .progress = {.label = "converting", .total = params_elements(&stored->model->params)},
    };
    AUTO(Staging) *staging = staging_begin(disk_system(), destination, err);
    return staging && write_files(staging, settings, stored, &watched.tensors, err) && staging_publish(staging, err);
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

static void print_result(const Invocation *call, const StoredModel *stored, const char *destination, const char *type)
{
    AUTO_FREE Params written = params_trained(&stored->model->params);
    int64_t parameters = params_elements(&written);
    AUTO(Json) *result = json_new_object();
    json_set(result, "folder", json_new_string(destination));
    json_set(result, "parameters", json_new_integer(parameters));
    json_set(result, "dtype", json_new_string(type));
    json_set(result, "tokenizer", json_new_bool(stored->tokenizer != NULL));
    AUTO_FREE char *text =
        string_format("wrote %s: %s parameters in %s, %s a tokenizer%s", destination, human_count(parameters).text,
                      type, stored->tokenizer ? "with" : "without",
                      stored->model->lora.rank > 0 ? " (only the adapters; lora.merge=true writes a whole model)" : "");
    cli_result(call, result, text);
}

static bool convert(const Invocation *call, Error *err)
{
    const char *operands[2];
    AUTO(Settings) *settings = cli_parse(&convert_subcommand, call, operands, 2, 2, err);
    if (!settings)
        return false;
    const char *source = operands[0], *destination = operands[1];
    ModelRequest request = model_request(settings, source);
    request.merged = settings->lora.merge;
    AUTO(StoredModel) *stored = stored_model_open(&request, call->reporter, err);
    if (!stored)
        return false;
    if (!stored->weights)
        return refuse(err, "%s has no weights to convert%s", source, stored->folder ? "" : ": it is a preset");
    if (request.merged && !stored->adapter)
        return refuse(err, "lora.merge has no effect, since %s is not a folder of adapters", source);
    bool bf16 = settings->dtype == STORE_BF16;
    if (!write_folder(settings, stored, destination, call->reporter, err))
        return false;
    if (!stored->tokenizer && !FIND_IMPORTER(is_export_target, settings))
        explain_missing_tokenizer(stored, destination, call->reporter);
    print_result(call, stored, destination, bf16 ? "bf16" : "fp32");
    return true;
}

static int run(const Invocation *call, Error *err)
{
    return convert(call, err) ? 0 : (int)err->kind;
}

const Subcommand convert_subcommand = {
    .name = "convert",
    .usage = "convert SRC DST [key=value...]",
    .summary = "convert a checkpoint to a transformers folder, change its dtype, or merge LoRA adapters",
    .examples = "pawl convert google/t5-v1_1-base t5-base-bf16 dtype=bf16\n"
                "pawl convert logs/run/checkpoint-pt-65537 my-t5 model.tokenizer=google/t5-v1_1-base\n"
                "pawl convert tapas_sqa_base/model.ckpt tapas-sqa\n"
                "pawl convert runs/books books-model\n"
                "pawl convert step_383500 gpt-j-6b dtype=bf16\n"
                "pawl convert gpt-j-6b step_0 cores_per_replica=8 dtype=bf16",
    .keys = COMMAND_CONVERT,
    .run = run,
};
