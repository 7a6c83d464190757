/* task=ft: any model of text learns to answer each source with its target. */
#include "tasks/seq2seq/predict.h"
#include "tasks/seq2seq/recipe.h"

/* Without an encoder, the source and the target share the model's positions. */
static ExampleLimits limits(const Settings *settings, const Model *model)
{
    int64_t positions = model->max_positions ? model->max_positions : INT32_MAX;
    int64_t target = min64(settings->data.max_target_len, max64(positions / 2, 1));
    return (ExampleLimits){min64(settings->data.max_seq_len, positions + 1 - target), target};
}

/* An open conversation has no one right reply. Data that cannot be read now fails again when it is evaluated, or is
 * mended by then. */
static bool has_answers(Stream *held_out)
{
    AUTO_BATCH first = {0};
    stream_rewind(held_out);
    return !stream_next(held_out, 1, &first, &(Error){0}) ||
           (first.answers.count > 0 && !answer_is_of_conversation(first.answers.items));
}

/* Answers may run to data.max_target_len: stopping them at the longest target would give the model a hint. */
static bool choose_scorer(Scorer *scorer, const Settings *settings, Error *err)
{
    bool by_default = scorer->metrics.automatic && scorer->stored->tokenizer && has_answers(scorer->held_out);
    return scorer_use_generation(scorer, settings, by_default, settings->data.max_target_len, err);
}

const Task seq2seq_task = {
    .name = "ft",
    .data = {.records = RECORDS_PAIRS},
    .fine_tunes = true,
    .source_length_key = "data.max_seq_len",
    .target_length_key = "data.max_target_len",
    .recipe = seq2seq_recipe,
    .limits = limits,
    .choose_scorer = choose_scorer,
    .predict = seq2seq_predict,
};
