/* The row is cut at a random place: the source is what comes before, and the target what follows. */
#include "base/random.h"
#include "tasks/denoise/objectives.h"

static void add_example(const Objective *self, const int32_t *row, int64_t length, uint64_t key, Batch *batch)
{
    int64_t cut = 1 + (int64_t)random_below(&(Random){.key = key}, length - 1);
    AUTO_FREE Ids source = {0};
    AUTO_FREE Ids target = {0};
    ids_append(&source, row, cut);
    ids_append(&target, row + cut, length - cut);
    ARRAY_PUSH(&source, self->vocabulary->end);
    ARRAY_PUSH(&target, self->vocabulary->end);
    batch_add(batch, source.items, source.count, target.items, target.count);
}

bool prefix_lm(Objective *self, Error *err)
{
    (void)err;
    self->row_length = self->settings->data.input_length;
    self->limits = (ExampleLimits){self->row_length, self->row_length};
    self->add_example = add_example;
    return true;
}
