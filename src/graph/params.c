#include "graph/params.h"

#include <stdio.h>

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

Param param_state(const Param *param, const char *suffix, bool sharded)
{
    Param state = *param;
    int length = snprintf(state.name, sizeof state.name, "%s.%s", param->name, suffix);
    assert(length < (int)sizeof state.name);
    state.sharded = sharded;
    return state;
}

static bool is_split(const Param *param, Grid grid)
{
    return param->tp != TP_REPLICATED && grid.size[AXIS_TENSOR] > 1;
}

static int64_t group_size(const Param *param)
{
    return (param->tp == TP_ROWS ? param->rows : param->cols) / param->tp_groups;
}

static Division tp_division(const Param *param, Grid grid)
{
    return (Division){group_size(param), param->tp_unit, .parts = grid.size[AXIS_TENSOR]};
}

ParamShard param_shard(const Param *param, Grid grid)
{
    ParamShard shard = {.rows = param->rows, .cols = param->cols};
    if (is_split(param, grid)) {
        shard.tp_range = division_part(tp_division(param, grid), grid.index[AXIS_TENSOR]);
        *(param->tp == TP_ROWS ? &shard.rows : &shard.cols) = param->tp_groups * shard.tp_range.count;
    }
    shard.bands =
        (Division){shard.rows, max64(ceil_div(shard.rows, BANDS), 1), grid.size[AXIS_DATA], param->owner_offset};
    shard.owned = division_part(shard.bands, grid.index[AXIS_DATA]);
    shard.held = param->sharded ? shard.owned : (Range){0, shard.rows};
    return shard;
}

Params params_held(const Params *params, Grid grid)
{
    Params held = {0};
    for (int64_t i = 0; i < params->count; i++) {
        Param param = params->items[i];
        ParamShard shard = param_shard(&param, grid);
        param.rows = shard.held.count;
        param.cols = shard.cols;
        ARRAY_PUSH(&held, param);
    }
    return held;
}

bool param_is_same_copy(const Param *param, Grid a, Grid b)
{
    return (param->sharded || a.index[AXIS_DATA] == b.index[AXIS_DATA]) &&
           (is_split(param, a) || a.index[AXIS_TENSOR] == b.index[AXIS_TENSOR]);
}

/* Adds what `run` of the whole tensor, which the rank holds from `place` on, has in common with `elements`. */
static void add_run(Overlap *overlap, Range elements, Range run, int64_t place)
{
    int64_t first = max64(run.first, elements.first);
    int64_t count = min64(run.first + run.count, elements.first + elements.count) - first;
    if (count <= 0)
        return;
    Range *last = overlap->runs.count > 0 ? &overlap->runs.items[overlap->runs.count - 1] : NULL;
    if (!last)
        overlap->held.first = place + first - run.first;
    overlap->held.count += count;
    if (last && last->first + last->count == first - elements.first)
        last->count += count;
    else
        ARRAY_PUSH(&overlap->runs, (Range){first - elements.first, count});
}

/* The block's number for a row of the whole tensor, or -1. */
static int64_t row_in_block(const Param *param, Range tp_range, int64_t row)
{
    int64_t within = row % group_size(param) - tp_range.first;
    return within >= 0 && within < tp_range.count ? row / group_size(param) * tp_range.count + within : -1;
}

Grid param_owner(const Param *param, Grid grid, int64_t element)
{
    int64_t row = element / param->cols, along = param->tp == TP_ROWS ? row : element % param->cols;
    if (is_split(param, grid))
        grid.index[AXIS_TENSOR] = division_owner(tp_division(param, grid), along % group_size(param));
    ParamShard shard = param_shard(param, grid);
    if (is_split(param, grid) && param->tp == TP_ROWS)
        row = row_in_block(param, shard.tp_range, row);
    grid.index[AXIS_DATA] = division_owner(shard.bands, row);
    return grid;
}

Overlap param_overlap(const Param *param, Grid grid, Range elements)
{
    Overlap overlap = {0};
    ParamShard shard = param_shard(param, grid);
    TpSplit tp = is_split(param, grid) ? param->tp : TP_REPLICATED;
    int groups = tp == TP_COLS ? param->tp_groups : 1;
    Range tp_range = tp == TP_COLS ? shard.tp_range : (Range){0, param->cols};
    for (int64_t row = elements.first / param->cols; row * param->cols < elements.first + elements.count; row++) {
        int64_t held_row = (tp == TP_ROWS ? row_in_block(param, shard.tp_range, row) : row) - shard.held.first;
        for (int group = 0; group < groups && held_row >= 0 && held_row < shard.held.count; group++)
            add_run(&overlap, elements,
                    (Range){row * param->cols + group * (param->cols / groups) + tp_range.first, tp_range.count},
                    held_row * shard.cols + group * tp_range.count);
    }
    return overlap;
}
