/* `pawl train mesh.data=4` without a launcher: pawl runs itself under mpirun, and stays to pass signals on. */
#pragma once

#include "cli/cli.h"

/* The ranks that the settings or the run in `out` ask for and that pawl should start, or 0. */
int mpirun_ranks_wanted(const Settings *settings, const Mesh *mesh);

/* Runs the same train command on so many ranks, and returns its exit status. Call signals_catch() first. */
int mpirun_train(const Invocation *call, int ranks, Error *err);
