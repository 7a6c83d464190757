/* One step_N folder of mesh-transformer-jax. Its arrays alone tell the numbers of shards and layers. */
#pragma once

#include "compat/mtj/layout.h"
#include "formats/tensors/npz.h"

typedef enum { MTJ_FIRST_MOMENTS, MTJ_SECOND_MOMENTS, MTJ_PARAMETERS } MtjGroup;

typedef struct {
    char *folder;
    MtjShape shape;
    MtjLeaves leaves;
    bool full;                      /* it has the optimizer's state */
    int64_t updates, schedule_step; /* Adam's count and the schedule's, if so */

    NpzArrays arrays; /* shard after shard */
    Ids files;        /* which of its shard's files holds each */
    int64_t arrays_in_shard;
} MtjShards;

/* Whether `folder` is meant for such a folder, whole or not. */
bool mtj_is_step(const char *folder);

/* Checks that every array of every shard is there, with its shape. */
MtjShards *mtj_shards_open(const char *folder, Error *err);
void mtj_shards_close(MtjShards *shards);
DEFINE_AUTO(MtjShards, mtj_shards_close)

/* An index into `arrays`. */
int64_t mtj_array_of(const MtjShards *shards, MtjGroup group, int64_t leaf, int64_t shard);
bool mtj_read_array(const MtjShards *shards, int64_t array, void *elements, Error *err);
