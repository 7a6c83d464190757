/* Where and how the arithmetic is done: the keys device, precision and threads. */
#pragma once

#include "backend/backend.h"
#include "config/settings.h"
#include "dist/mesh.h"

/* For evaluating and decoding, which never use bf16. Replaces `auto` and the like in `settings` with what it chose. */
Backend *placement_open(Settings *settings, Reporter *reporter, Error *err);

/* The same in parts, for training. The leader chooses, and the other ranks open what it chose. `mesh` may be NULL, and
 * 0 threads are this process's share of the cores. */
Backend *placement_choose(Settings *settings, const Mesh *mesh, Reporter *reporter, Error *err);
bool placement_settle_precision(Settings *settings, Backend *backend, Reporter *reporter, Error *err);
Backend *placement_backend(Device device, int64_t threads, const Mesh *mesh, Error *err);

/* What a plan may take of the device's free memory. The rest is for data, saves and the machine. */
int64_t placement_room(Backend *backend);
int64_t placement_room_in(int64_t memory);
