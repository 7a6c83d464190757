#include "models/gguf.h"

#include <stdio.h>

#include "base/words.h"

bool gguf_model_describe(GgufModel *gguf, const Model *model, Error *err)
{
    ConfigReader reader = {.config = model->config, .err = err};
    if (!model->family->describe_gguf)
        return refuse(err, "its model_type is %s", json_as_string(json_get(model->config, "model_type"), ""));
    model->family->describe_gguf(gguf, model, &reader);
    return !reader.failed;
}

void gguf_model_free(GgufModel *gguf)
{
    json_free(gguf->hyperparameters);
    free(gguf->tensors);
    free(gguf->rope_divisors.items);
}

static char *with_layer(const char *pattern, long layer)
{
    const char *place = strstr(pattern, "%d");
    return place ? string_format("%.*s%ld%s", (int)(place - pattern), pattern, layer, place + 2) : string_copy(pattern);
}

static void name_tensor(GgufTensor *tensor, const char *parameter, const GgufName *names)
{
    long layer = strtol(parameter + strcspn(parameter, "0123456789"), NULL, 10);
    for (const GgufName *name = names; name->ours && !*tensor->name; name++) {
        AUTO_FREE char *ours = with_layer(name->ours, layer), *theirs = with_layer(name->theirs, layer);
        if (starts_with(parameter, ours) && parameter[strlen(ours)] == '.')
            snprintf(tensor->name, sizeof tensor->name, "%s%s", theirs, parameter + strlen(ours));
    }
}

void gguf_model_begin(GgufModel *gguf, const Model *model, const char *architecture, const GgufName *names,
                      GgufSizes sizes)
{
    *gguf = (GgufModel){architecture, json_new_object(), .tensors = NEW_ARRAY(GgufTensor, model->params.count)};
    for (int64_t p = 0; p < model->params.count; p++) {
        gguf->tensors[p].scale = 1;
        name_tensor(&gguf->tensors[p], model->params.items[p].name, names);
    }
    Json *keys = gguf->hyperparameters;
    json_set(keys, "vocab_size", json_new_integer(model->vocabulary));
    json_set(keys, "context_length", json_new_integer(sizes.context));
    json_set(keys, "embedding_length", json_new_integer(sizes.width));
    json_set(keys, "feed_forward_length", json_new_integer(sizes.inner_width));
    json_set(keys, "block_count", json_new_integer(sizes.layers));
    json_set(keys, "attention.head_count", json_new_integer(sizes.heads));
    json_set(keys, "attention.head_count_kv", json_new_integer(sizes.kv_heads));
    json_set(keys, "attention.key_length", json_new_integer(sizes.head_dim));
    json_set(keys, "attention.value_length", json_new_integer(sizes.head_dim));
}

typedef struct {
    TensorSet set;
    const GgufModel *gguf;
    TensorSet *weights;
    float *held; /* a tensor whose elements move is read whole */
    int held_index;
} GgufTensors;

/* Where an element of a tensor whose elements move lies in the model's own. */
static int64_t source_of(const GgufTensor *tensor, const TensorInfo *info, int64_t element)
{
    int64_t cols = info->rank == 2 ? info->shape[1] : 1, row = element / cols, col = element % cols;
    if (tensor->transposed)
        return col * info->shape[0] + row;
    int64_t within = row % tensor->interleaved_rows;
    return (row - within + within % 2 * (tensor->interleaved_rows / 2) + within / 2) * cols + col;
}

static bool hold(GgufTensors *view, int index, Error *err)
{
    if (view->held_index == index)
        return true;
    int64_t elements = tensor_elements(&view->set.infos[index]);
    view->held = reallocate(view->held, elements, sizeof *view->held);
    view->held_index = view->weights->read(view->weights, index, 0, elements, view->held, err) ? index : -1;
    return view->held_index == index;
}

static bool read_tensor(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    GgufTensors *view = (GgufTensors *)self;
    if (index == view->weights->count) {
        memcpy(out, view->gguf->rope_divisors.items + first, count * sizeof *out);
        return true;
    }
    const GgufTensor *tensor = &view->gguf->tensors[index];
    bool moves = tensor->transposed || tensor->interleaved_rows > 0;
    if (!(moves ? hold(view, index, err) : view->weights->read(view->weights, index, first, count, out, err)))
        return false;
    for (int64_t i = 0; i < count && moves; i++)
        out[i] = view->held[source_of(tensor, &self->infos[index], first + i)];
    for (int64_t i = 0; i < count && (tensor->shift != 0 || tensor->scale != 1); i++)
        out[i] = (out[i] + tensor->shift) * tensor->scale;
    return true;
}

static void close_tensors(TensorSet *self)
{
    free(((GgufTensors *)self)->held);
    free((void *)self->infos);
    free(self);
}

TensorSet *gguf_model_tensors(const GgufModel *gguf, TensorSet *weights, DType type)
{
    TensorInfo *infos = NEW_ARRAY(TensorInfo, weights->count + 1);
    for (int i = 0; i < weights->count; i++) {
        const GgufTensor *tensor = &gguf->tensors[i];
        const int64_t *shape = weights->infos[i].shape;
        assert(*tensor->name);
        infos[i] = (TensorInfo){
            tensor->name, weights->infos[i].rank, {shape[tensor->transposed], shape[!tensor->transposed]}, TYPE_F32};
        if (infos[i].rank == 2 && !tensor->stays_f32)
            infos[i].stored_type = type == TYPE_Q8_0 && infos[i].shape[1] % Q8_BLOCK ? TYPE_F16 : type;
    }
    infos[weights->count] = (TensorInfo){"rope_freqs.weight", 1, {gguf->rope_divisors.count}, TYPE_F32};
    GgufTensors *view = NEW(GgufTensors);
    *view = (GgufTensors){{weights->count + (gguf->rope_divisors.count > 0), infos, read_tensor, close_tensors},
                          gguf,
                          weights,
                          .held_index = -1};
    return &view->set;
}
