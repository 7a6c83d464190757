#include "backend/gpu.h"
#include "cli/help.h"
#include "formats/records/duckdb.h"
#include "graph/self_test.h"
#include "pawl.h"

static void print_gpu(FILE *out)
{
    Error problem;
    AUTO_FREE char *plug_in = gpu_plug_in_path();
    AUTO(Backend) *gpu = plug_in ? gpu_backend_open((GpuRequest){0}, &problem) : NULL;
    if (gpu && self_test_device(gpu, &problem))
        fprintf(out, "GPU: %d of %s; it passes the self-test\n", gpu->gpu_count, gpu->instruction_set);
    else if (plug_in)
        fprintf(out, "GPU: in this build, but %s\n", problem.message);
    else
        fputs("GPU: not in this build\n", out);
}

bool print_version(FILE *out, Error *err)
{
    AUTO(Backend) *cpu = cpu_backend_open(1, getenv("PAWL_INSTRUCTION_SET"), err);
    if (!cpu)
        return false;
    fprintf(out, "pawl %s\ninstruction set: %s\n", pawl_version(), cpu->instruction_set);

    Error problem;
    AUTO_FREE char *mpi = mesh_mpi_version(&problem);
    fprintf(out, "MPI: %s\n", mpi ? mpi : problem.message);

    Duck duck;
    if (duck_load(&duck, &(Error){0}))
        fprintf(out, "Parquet: DuckDB %s\n", duck.library_version());
    else
        fputs("Parquet: no DuckDB library was found\n", out);
    print_gpu(out);
    return true;
}
