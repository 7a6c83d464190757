/* The ranks as a grid, data parallel by tensor parallel, and how a length is divided along one axis. The ranks of a
 * tensor-parallel group communicate the most, so they have consecutive numbers, and tend to share a host. */
#pragma once

#include "base/common.h"

typedef enum { AXIS_DATA, AXIS_TENSOR, AXES } Axis;

typedef struct {
    int size[AXES];
    int index[AXES]; /* of one rank */
} Grid;

#define ONE_PROCESS ((Grid){.size = {1, 1}})

/* How a model is spread over a grid. */
typedef struct {
    Grid grid;
    bool of_weights; /* FSDP: they are sharded over the data axis, as gradients and optimizer state always are */
} Sharding;

#define UNSHARDED ((Sharding){.grid.size = {1, 1}})

static inline int grid_ranks(Grid grid)
{
    return grid.size[AXIS_DATA] * grid.size[AXIS_TENSOR];
}

static inline Grid grid_at(Grid grid, int rank)
{
    grid.index[AXIS_DATA] = rank / grid.size[AXIS_TENSOR];
    grid.index[AXIS_TENSOR] = rank % grid.size[AXIS_TENSOR];
    return grid;
}

static inline int grid_rank(Grid grid)
{
    return grid.index[AXIS_DATA] * grid.size[AXIS_TENSOR] + grid.index[AXIS_TENSOR];
}

typedef struct {
    int64_t first, count;
} Range;

/* `size` in `parts` that are whole multiples of `unit`, as even as possible; only the last unit may be short. Rank i
 * gets part (i + rotation) % parts, so that the larger parts of different tensors fall to different ranks. */
typedef struct {
    int64_t size, unit;
    int parts, rotation;
} Division;

static inline Range division_part(Division d, int index)
{
    int64_t units = ceil_div(d.size, d.unit), place = (index + d.rotation) % d.parts;
    int64_t first = min64(ceil_div(units * place, d.parts) * d.unit, d.size);
    return (Range){first, min64(ceil_div(units * (place + 1), d.parts) * d.unit, d.size) - first};
}

/* The index whose part includes `position`. */
static inline int division_owner(Division d, int64_t position)
{
    int64_t place = position / d.unit * d.parts / ceil_div(d.size, d.unit);
    return (int)((place + d.parts - d.rotation % d.parts) % d.parts);
}
