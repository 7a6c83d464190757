/* A LongT5 from the weights of a model whose encoder attends in a simpler way. Only the module's name changes, and
 * transient-global attention has a few tensors more. */
#include "base/words.h"
#include "formats/tensors/view.h"
#include "models/t5/t5.h"

T5Reach t5_stored_reach(const TensorSet *tensors)
{
    T5Reach reach = T5_FULL;
    for (; reach < T5_REACH_COUNT; reach++) {
        AUTO_FREE char *name = string_format("encoder.block.0.layer.0.%s.q.weight", t5_attention_modules[reach]);
        if (tensors_find(tensors, name) >= 0)
            break;
    }
    return reach;
}

static char *renamed(const char *name, T5Reach from, T5Reach to)
{
    const char *module = starts_with(name, "encoder.") ? strstr(name, t5_attention_modules[from]) : NULL;
    if (!module)
        return string_copy(name);
    return string_format("%.*s%s%s", (int)(module - name), name, t5_attention_modules[to],
                         module + strlen(t5_attention_modules[from]));
}

#define GLOBAL_MODULE "encoder.block.%d.layer.0.TransientGlobalSelfAttention."

static void add_global_tensors(TensorSet *view, const Model *model, TensorSet *stored)
{
    /* The same for every seed, so that a model's name stands for one set of weights. */
    TensorSet *fresh = model_initial_weights(model, 0);
    AUTO_FREE char *bias = string_format(GLOBAL_MODULE "global_relative_attention_bias.weight", 0);
    tensor_view_own(view, fresh);
    tensor_view_add(view, bias, fresh, tensors_find(fresh, bias));

    /* A trained norm's weights are far below 1. With ones, the summaries would drown out every token. */
    for (int block = 0; block < ((const T5Shape *)model->shape)->encoder_layers; block++) {
        AUTO_FREE char *of_tokens = string_format("encoder.block.%d.layer.0.layer_norm.weight", block);
        AUTO_FREE char *of_summaries = string_format(GLOBAL_MODULE "global_input_layer_norm.weight", block);
        int index = tensors_find(stored, of_tokens);
        if (index >= 0)
            tensor_view_add(view, of_summaries, stored, index);
    }
}

TensorSet *t5_lengthened(const Model *model, const Import *found)
{
    T5Reach from = t5_stored_reach(found->tensors), to = ((const T5Shape *)model->shape)->reach;
    if (from >= to)
        return NULL;
    TensorSet *view = tensor_view_new();
    for (int i = 0; i < found->tensors->count; i++) {
        AUTO_FREE char *name = renamed(found->tensors->infos[i].name, from, to);
        tensor_view_add(view, name, found->tensors, i);
    }

    if (to == T5_TRANSIENT_GLOBAL)
        add_global_tensors(view, model, found->tensors);
    report_note(found->reporter, "%s: the encoder's %s becomes %s, %s", found->origin, t5_attention_modules[from],
                t5_attention_modules[to],
                to == T5_LOCAL ? "and no tensor starts fresh"
                               : "in which global_relative_attention_bias starts fresh, and each block's "
                                 "global_input_layer_norm as a copy of its layer_norm");
    return view;
}
