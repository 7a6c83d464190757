/* Where the arithmetic is done, and in which number format: the keys device, threads, precision and mesh.*. */
#pragma once

#include "backend/backend.h"
#include "config/settings.h"
#include "dist/mesh.h"

/* For evaluation and generation, which never use bf16. */
Backend *placement_open(const Settings *settings, Reporter *reporter, Error *err);

/* Rank 0's back end. `*precision` is what the steps will really use: "fp32", "tf32", "bf16" or "int16". */
Backend *placement_for_training(const Settings *settings, const Mesh *mesh, const char **precision, Reporter *reporter,
                                Error *err);
/* The other ranks open what rank 0 chose. `mesh` may be NULL, and 0 threads are this process's share of the cores. */
Backend *placement_backend(Device device, int64_t threads, const Mesh *mesh, Error *err);

/* Refuses a mesh.data and a mesh.tensor whose product is not `ranks`. */
bool placement_check_mesh(const Settings *settings, int ranks, Error *err);
/* For a dry run: plan.devices, or else the ranks that were launched, or else those that mesh.* ask for. */
bool placement_ranks_to_plan(const Settings *settings, const Mesh *mesh, int *ranks, Error *err);

/* How much of the device's free memory a plan may take. pawl reserves 10% for data, saves and other programs. */
int64_t placement_room(Backend *backend);
int64_t placement_room_in(int64_t memory);
