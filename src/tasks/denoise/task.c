/* task=pt: an encoder-decoder learns to restore corrupted text, as T5 was pre-trained. */
#include "tasks/task.h"

#include "models/family.h"
#include "tasks/denoise/sentinels.h"
#include "tasks/denoise/spans.h"

static bool check_model(const Model *model, const char *name, Error *err)
{
    return model->family->has_encoder ||
           refuse(err, "task=pt needs an encoder, and %s has none; it learns from text under task=lm", name);
}

static ExampleLimits limits(const Settings *settings, const Model *model)
{
    (void)model;
    return span_layout(settings, span_row_length(settings)).lengths;
}

const Task denoise_task = {
    .name = "pt",
    .data = {RECORDS_TEXT, .add_objectives = add_denoising_objectives},
    .usually_from_scratch = true,
    .source_length_key = "data.input_length",
    .check_model = check_model,
    .count_sentinels = sentinels_count,
    .add_sentinels = sentinels_extend,
    .limits = limits,
};
