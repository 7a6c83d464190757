#include "data/objective.h"

#include "base/random.h"
#include "data/task_data.h"

bool objective_mix_add(ObjectiveMix *mix, Objective common, ObjectiveOpener *open, double share, Error *err)
{
    Objective part = common;
    if (!open(&part, err))
        return false;
    mix->row_length = mix->count ? min64(mix->row_length, part.row_length) : part.row_length;
    mix->limits.source = max64(mix->limits.source, part.limits.source);
    mix->limits.target = max64(mix->limits.target, part.limits.target);
    mix->shares[mix->count] = share;
    mix->parts[mix->count++] = part;
    return true;
}

bool objective_mix(const Settings *settings, const Tokenizer *tokenizer, ObjectiveMix *mix, Error *err)
{
    *mix = (ObjectiveMix){0};
    Objective common = {settings, tokenizer, .vocabulary = tokenizer ? tokenizer_vocabulary(tokenizer) : NULL};
    if (tokenizer && common.vocabulary->end < 0) /* TFRecords need none */
        return refuse(err, "training on text needs an end token, and the tokenizer has none");
    return task_data(settings)->add_objectives(mix, common, err);
}

/* Lingvo's input for measuring speed: every example is one document, and every id in it is 1. If that is the end token
 * it is 2, since so many documents would leave attention nothing to do. */
static void add_synthetic(const Objective *self, const int32_t *row, int64_t length, uint64_t key, Batch *batch)
{
    (void)row, (void)length, (void)key;
    AUTO_FREE Ids ids = {0};
    while (ids.count < self->limits.target)
        ARRAY_PUSH(&ids, self->vocabulary && self->vocabulary->end == 1 ? 2 : 1);
    batch_add(batch, ids.items, 1, ids.items, ids.count);
}

ObjectiveMix objective_synthetic(const Settings *settings, const Tokenizer *tokenizer)
{
    Objective only = {settings, tokenizer, tokenizer ? tokenizer_vocabulary(tokenizer) : NULL,
                      .limits = {1, settings->data.input_length}, .add_example = add_synthetic};
    return (ObjectiveMix){{only}, {1}, .count = 1, .limits = only.limits};
}

void objective_add_example(const ObjectiveMix *mix, const int32_t *row, int64_t length, uint64_t key, Batch *batch)
{
    double draw = random_uniform(&(Random){.key = random_fold_name(key, "objective")});
    int part = 0;
    while (part < mix->count - 1 && draw >= mix->shares[part])
        draw -= mix->shares[part++];
    mix->parts[part].add_example(&mix->parts[part], row, length, key, batch);
}
