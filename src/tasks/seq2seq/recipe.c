#include "tasks/seq2seq/recipe.h"

#include <math.h>

enum { LEAST_EPOCHS = 2, MOST_EPOCHS = 10, WANTED_STEPS = 160, MOST_WARMUP_STEPS = 500 };
enum { SAMPLED_ELEMENTS = 1 << 14, TUNED_WIDTH = 512 };

/* The learning rate as a fraction of a typical weight, in a model of TUNED_WIDTH. */
static const double RELATIVE_RATE = 1e-3;
/* Adapters start at zero and have few directions to move in, so they need larger steps. */
static const double LORA_FACTOR = 10;

static int64_t batch_size(const Model *model, int64_t examples)
{
    (void)model;
    return examples < 1000 ? 8 : examples < 20000 ? 16 : 32;
}

/* Too many cost only time, since the best step is shipped. */
static int64_t epochs(const Model *model, int64_t steps_per_epoch)
{
    (void)model;
    return min64(max64(ceil_div(WANTED_STEPS, steps_per_epoch), LEAST_EPOCHS), MOST_EPOCHS);
}

static int64_t warmup_steps(const Model *model, int64_t total_steps)
{
    (void)model;
    return min64(total_steps / 20, MOST_WARMUP_STEPS);
}

/* Of a tensor's first elements. One that cannot be read fails with its reason when the weights are loaded. */
static double sampled_rms(TensorSet *weights, int index)
{
    int64_t count = min64(tensor_elements(&weights->infos[index]), SAMPLED_ELEMENTS);
    AUTO_FREE float *values = NEW_ARRAY(float, count);
    double sum = 0;
    if (weights->read(weights, index, 0, count, values, &(Error){0}))
        for (int64_t i = 0; i < count; i++)
            sum += (double)values[i] * values[i];
    return isfinite(sum) ? sqrt(sum / (double)count) : 0;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double round_to_two_digits(double value)
{
    AUTO_FREE char *text = string_format("%.1e", value);
    return strtod(text, NULL);
}

/* Adam moves every weight by about the learning rate, whatever its size, and T5's weights are four times GPT-2's and
 * twenty times a large Llama's. So the rate follows the median size of the hidden matrices, and falls with the width.
 */
static double learning_rate(const Settings *settings, const StoredModel *stored)
{
    const Params *params = &stored->model->params;
    AUTO_FREE ARRAY(double) sizes = {0};
    int64_t width = TUNED_WIDTH;
    for (int i = 0; i < params->count && stored->weights; i++) {
        const Param *param = &params->items[i];
        if (param->hidden && !param->is_adapter)
            ARRAY_PUSH(&sizes, sampled_rms(stored->weights, i));
        if (param->row_is_token && param->rank == 2 && !param->is_adapter)
            width = param->cols;
    }
    if (sizes.count == 0)
        return 0;
    qsort(sizes.items, (size_t)sizes.count, sizeof *sizes.items, compare_doubles);
    bool scales_by_itself = settings->optim.name == OPTIMIZER_ADAMWSCALE || settings->optim.name == OPTIMIZER_ADAFACTOR;
    double size = scales_by_itself ? 1 : sizes.items[sizes.count / 2];
    double rate = RELATIVE_RATE * size * sqrt((double)TUNED_WIDTH / (double)width);
    return round_to_two_digits(stored->model->lora.rank > 0 ? LORA_FACTOR * rate : rate);
}

const TaskRecipe *seq2seq_recipe(const Settings *settings, const Corpus *corpus)
{
    static const TaskRecipe tuned = {
        .defaults = "{\"optim.lr_scheduler\": \"linear\", \"optim.grad_clip\": 1.0}",
        .keeps_dropout = true,
        .batch_size = batch_size,
        .epochs = epochs,
        .warmup_steps = warmup_steps,
        .learning_rate = learning_rate,
    };
    if (settings->resume_from || settings->optim.name == OPTIMIZER_SGD || settings->optim.name == OPTIMIZER_MUON)
        return NULL;
    /* Only the step API trains without a corpus. */
    bool has_pairs = corpus ? !corpus_has_instructions(corpus, SPLIT_TRAIN) : settings->command == COMMAND_TRAIN;
    return has_pairs && !settings->model.random_init ? &tuned : NULL;
}
