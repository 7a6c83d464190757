#include "graph/params.h"

#include "base/words.h"

int64_t params_elements(const Params *params)
{
    int64_t elements = 0;
    for (int64_t i = 0; i < params->count; i++)
        elements += params->items[i].rows * params->items[i].cols;
    return elements;
}

Params params_trained(const Params *params)
{
    Params trained = {0};
    for (int64_t i = 0; i < params->count; i++)
        if (!params->items[i].frozen)
            ARRAY_PUSH(&trained, params->items[i]);
    return trained;
}

int64_t params_find(const Params *params, const char *name)
{
    /* From the end: a name is most often sought just after it was declared. */
    for (int64_t i = params->count - 1; i >= 0; i--)
        if (equal(params->items[i].name, name))
            return i;
    return -1;
}
