/* What started this process, as its environment tells. */
#include <stdlib.h>

#include "dist/mesh.h"

static long number_in(const char *variable)
{
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : 0;
}

static bool launched_for_mpi(void)
{
    return getenv("OMPI_COMM_WORLD_SIZE") || getenv("PMIX_RANK") || getenv("PMI_RANK");
}

Mesh *mesh_open(Error *err)
{
    return launched_for_mpi() ? mesh_over_mpi(err) : mesh_alone();
}

bool mesh_check_launch(Error *err)
{
    if (launched_for_mpi())
        return true;
    long copies = number_in("WORLD_SIZE"), tasks = number_in("SLURM_STEP_NUM_TASKS");
    if (copies > 1 && getenv("LOCAL_RANK"))
        return refuse(err,
                      "torchrun and accelerate start copies of pawl that cannot find each other; in their place, type "
                      "mpirun -np %ld --bind-to none pawl ...",
                      copies);
    return tasks <= 1 ||
           refuse(err, "srun has started %ld copies of pawl that cannot find each other; type srun --mpi=pmix pawl ...",
                  tasks);
}

#ifndef PAWL_HAS_MPI
char *mesh_mpi_version(void)
{
    return NULL;
}

Mesh *mesh_over_mpi(Error *err)
{
    refuse(err, "this build of pawl has no MPI; install Open MPI (libopenmpi-dev) and build it again");
    return NULL;
}
#endif
