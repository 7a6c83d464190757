/* A mesh whose ranks are threads, so that they can share one simulated disk, and start in microseconds. */
#pragma once

#include "dist/mesh.h"

/* Calls `program` on every rank, with rank 0 on this thread, and returns when all have. */
void run_on_thread_mesh(int ranks, void (*program)(Mesh *mesh, void *context), void *context);
