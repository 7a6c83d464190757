/* The objective of task=lm. A row is one token longer than what the model reads: its first token is only read, and its
 * last only predicted. */
#include "tasks/denoise/objective.h"

static void add_example(const Objective *self, const int32_t *row, int64_t length, uint64_t key, Batch *batch)
{
    (void)self, (void)key;
    batch_add(batch, row, 1, row + 1, length - 1);
}

bool next_token(Objective *self, Error *err)
{
    (void)err;
    self->row_length = self->settings->data.input_length + 1;
    self->limits = (ExampleLimits){1, self->row_length - 1};
    self->add_example = add_example;
    return true;
}
