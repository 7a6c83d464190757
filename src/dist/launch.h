/* The launcher that started this process, if one did: mpirun, srun or torchrun. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* What the environment says. The children of a rank inherit it. */
typedef struct {
    int rank;
    int ranks;      /* 0 if the launcher does not say */
    bool has_mpi;   /* it tells MPI where the other ranks are */
    bool is_direct; /* this process is itself the rank, and not a command that another MPI program runs */
} Launch;

Launch launch_find(void);

/* Set for the ranks of an mpirun that pawl itself has started. */
#define OWN_MPIRUN_VARIABLE "PAWL_STARTED_MPIRUN"

/* Refuses copies that were started together, but of which only `joined` have found each other. */
bool launch_check(Launch launch, int joined, Error *err);

/* To end a job, Open MPI's mpirun sends each rank SIGTERM, sleeps for a second, and sends SIGKILL. A second is too
 * short for a save, and a rank cannot ask for more. But ranks do not need mpirun to reach each other, so it can be kept
 * asleep.
 *
 * launcher_pause() does that if `sender`, the source of a SIGTERM, is such a launcher. It is for a signal handler. It
 * works only between launcher_allow_pause() and launcher_resume(), which the watchdog calls. */
void launcher_allow_pause(void);
void launcher_pause(pid_t sender);
bool launcher_is_paused(void);
void launcher_resume(void);
