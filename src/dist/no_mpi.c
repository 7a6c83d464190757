/* In the place of mpi.c: in a build without MPI, and in a wheel's program for hosts that lack the library. */
#include "dist/mesh.h"

#ifndef PAWL_MPI_ABSENCE
#define PAWL_MPI_ABSENCE "not in this build; install Open MPI (libopenmpi-dev) and build pawl again"
#endif

char *mesh_mpi_version(Error *err)
{
    refuse(err, "%s", PAWL_MPI_ABSENCE);
    return NULL;
}

Mesh *mesh_over_mpi(double timeout_minutes, Error *err)
{
    (void)timeout_minutes;
    refuse(err, "several ranks need MPI: %s", PAWL_MPI_ABSENCE);
    return NULL;
}
