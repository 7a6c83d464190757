#include "tasks/lm/synthetic.h"

bool synthetic_check(const Settings *settings, ExampleLimits *limits, Error *err)
{
    if (settings->task != TASK_LM)
        return refuse(err, "data.train=synthetic is for task=lm; a file of that name is ./synthetic");
    if (settings->optim.epochs > 0)
        return refuse(err, "data.train=synthetic has no end for optim.epochs to count; give optim.total_steps");
    *limits = (ExampleLimits){1, settings->data.input_length};
    return true;
}

void synthetic_fill(Batch *batch, int64_t examples, ExampleLimits limits, const Tokenizer *tokenizer)
{
    /* A row of end tokens would be as many documents, and leave attention nothing to do. */
    int32_t id = tokenizer && tokenizer_vocabulary(tokenizer)->end == 1 ? 2 : 1;
    AUTO_FREE Ids row = {0};
    while (row.count < limits.target)
        ARRAY_PUSH(&row, id);
    while (batch->examples < examples)
        batch_add(batch, row.items, 1, row.items, row.count);
}
