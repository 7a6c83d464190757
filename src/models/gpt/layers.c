#include "models/gpt/gpt.h"

static Value declare(Graph *g, const char *module, const char *part, Param param)
{
    AUTO_FREE char *name = string_format("%s.%s", module, part);
    return parameter(g, name, param);
}

Value gpt_matrix(Graph *g, const char *module, int64_t rows, int64_t cols, float std, TpSplit tp)
{
    Param matrix = {.rank = 2, .rows = rows, .cols = cols, .init.std = std, .tp = tp, .decays = true, .hidden = true};
    return declare(g, module, "weight", matrix);
}

Value gpt_bias(Graph *g, const char *module, int64_t width, TpSplit tp)
{
    return declare(g, module, "bias", (Param){.rank = 1, .rows = 1, .cols = width, .tp = tp});
}

Value gpt_token_table(Graph *g, const GptShape *c, const char *module)
{
    Param table = {.rank = 2,
                   .rows = c->vocab_size,
                   .cols = c->width,
                   .init.std = c->init_std,
                   .tp = TP_ROWS,
                   .decays = true,
                   .row_is_token = true};
    return declare(g, module, "weight", table);
}

Value gpt_position_table(Graph *g, const GptShape *c, const char *module)
{
    Param table = {.rank = 2, .rows = c->positions, .cols = c->width, .init.std = c->init_std, .decays = true};
    return declare(g, module, "weight", table);
}

Value gpt_norm(Graph *g, const GptShape *c, Value x, const char *module)
{
    Value weight = declare(g, module, "weight", (Param){.rank = 1, .rows = 1, .cols = c->width, .init.mean = 1});
    return layer_norm(g, x, weight, gpt_bias(g, module, c->width, TP_REPLICATED), c->epsilon);
}

Head gpt_head(Graph *g, const GptShape *c, Value x, Value token_table)
{
    enter_scope(g, "transformer");
    Value hidden = hook(g, HOOK_DECODER_STATES, gpt_norm(g, c, x, "ln_f"));
    leave_scope(g);
    return (Head){hidden, .weight = c->tied ? token_table : gpt_token_table(g, c, "lm_head")};
}
