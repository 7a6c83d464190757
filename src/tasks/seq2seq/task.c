/* task=ft: any model of text learns to answer each source with its target. */
#include "tasks/task.h"

/* Without an encoder, the source and the target share the model's positions. */
static ExampleLimits limits(const Settings *settings, const Model *model)
{
    int64_t longest = model->longest ? model->longest : INT32_MAX;
    int64_t target = min64(settings->data.max_target_len, max64(longest / 2, 1));
    return (ExampleLimits){min64(settings->data.max_seq_len, longest + 1 - target), target};
}

const Task seq2seq_task = {
    .fine_tunes = true,
    .reads_pairs = true,
    .source_length_key = "data.max_seq_len",
    .target_length_key = "data.max_target_len",
    .limits = limits,
};
