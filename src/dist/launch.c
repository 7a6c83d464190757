#include "dist/launch.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

/* `otherwise` if the variable is not set. */
static int number_in(const char *variable, int otherwise)
{
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : otherwise;
}

Launch launch_find(void)
{
    int rank = number_in("OMPI_COMM_WORLD_RANK", number_in("PMIX_RANK", number_in("PMI_RANK", -1)));
    int ranks = number_in("OMPI_COMM_WORLD_SIZE", number_in("PMI_SIZE", number_in("SLURM_STEP_NUM_TASKS", 0)));
    /* srun says which process it has started, and mpirun makes that one the leader of a process group. */
    bool is_direct = getpid() == number_in("SLURM_TASK_PID", 0) || getpid() == getpgrp();
    return (Launch){rank < 0 ? 0 : rank, ranks, .has_mpi = rank >= 0, .is_direct = rank >= 0 && is_direct};
}

bool launch_check(Launch launch, int joined, Error *err)
{
    int copies = getenv("LOCAL_RANK") ? number_in("WORLD_SIZE", 0) : 0;
    if (joined == 1 && copies > 1)
        return refuse(err,
                      "torchrun and accelerate start copies of pawl that cannot find each other; leave them out, and "
                      "give mesh.data=%d",
                      copies);
    if (joined >= launch.ranks)
        return true;
    refuse(err, "%d copies of pawl were started, but they cannot find each other; ", launch.ranks);
    error_append(err, getenv("SLURM_STEP_NUM_TASKS") ? "type srun --mpi=pmix pawl ..."
                                                     : "use the mpirun of the MPI that pawl --version names");
    return false;
}

enum { CANNOT_PAUSE, RUNNING, PAUSED };
static atomic_int launcher_state;
static pid_t launcher;

void launcher_allow_pause(void)
{
    launcher = getppid();
    /* srun waits by itself, and pawl's own mpirun sends SIGTERM only once a rank has died. */
    if (getenv("OMPI_COMM_WORLD_SIZE") && !getenv(OWN_MPIRUN_VARIABLE))
        launcher_state = RUNNING;
}

void launcher_pause(pid_t sender)
{
    if (sender != launcher || !atomic_compare_exchange_strong(&launcher_state, &(int){RUNNING}, PAUSED))
        return;
    kill(launcher, SIGSTOP);
    if (launcher_state != PAUSED) /* another thread has just resumed it, too early */
        kill(launcher, SIGCONT);
}

bool launcher_is_paused(void)
{
    return launcher_state == PAUSED;
}

void launcher_resume(void)
{
    if (atomic_exchange(&launcher_state, CANNOT_PAUSE) == PAUSED)
        kill(launcher, SIGCONT);
}
