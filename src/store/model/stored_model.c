#include "store/model/stored_model.h"

#include "models/import.h"
#include "store/checkpoint/tensor_files.h"
#include "store/model/generation_config.h"
#include "store/model/name.h"

void adapter_info_free(AdapterInfo *info)
{
    json_free(info->config);
    json_free(info->base_config);
    json_free(info->checksums);
    free(info->base_origin);
    free(info);
}

void stored_model_close(StoredModel *stored)
{
    RELEASE(tensors_close, stored->weights);
    RELEASE(adapter_info_free, stored->adapter);
    RELEASE(tokenizer_free, stored->tokenizer);
    RELEASE(model_free, stored->model);
    json_free(stored->generation);
    json_free(stored->notices);
    free(stored->folder);
    free(stored->tokenizer_hint);
    free(stored);
}

/* Versions 5 and 4 of transformers each have their own key. */
static void record_type(Json *config, DType type)
{
    json_set(config, "dtype", json_new_string(type == TYPE_BF16 ? "bfloat16" : "float32"));
    json_set(config, "torch_dtype", json_clone(json_get(config, "dtype")));
}

bool model_folder_write_tokenizer(Staging *staging, const Tokenizer *tokenizer, Error *err)
{
    int count = 0;
    const TokenizerFile *files = tokenizer_files(tokenizer, &count);
    for (int i = 0; i < count; i++)
        if (!staging_add_file(staging, files[i].name, files[i].contents.items, files[i].contents.count, err))
            return false;
    return true;
}

bool model_folder_write(Staging *staging, const Model *model, const Tokenizer *tokenizer, const Json *generation,
                        TensorSet *weights, DType type, Error *err)
{
    assert(model->lora.rank == 0);
    AUTO(Json) *config = NULL;
    AUTO(TensorSet) *tensors = export_weights(model, weights, &config);
    record_type(config, type);
    if (!add_json_file(staging, MODEL_CONFIG, config, err) ||
        !generation_config_write(staging, config, generation, err))
        return false;
    if (tokenizer && !model_folder_write_tokenizer(staging, tokenizer, err))
        return false;
    return tensor_files_write(staging, "model", tensors, type, err);
}
