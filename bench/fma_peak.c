/* `fma_peak THREADS` prints this machine's fp32 multiply-add peak on that many threads, in GFLOP/s: the best of several
 * short runs of arithmetic that touches no memory, in the best instruction set that the CPU back end can use. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/cpu/kernel_set.h"
#include "base/machine.h"

enum { MOST_THREADS = 4096, TRIES = 20, PIECES_PER_THREAD = 100, ROUNDS = 20000 };

static void saturate(const void *kernels, int64_t piece, int member)
{
    (void)piece;
    (void)member;
    ((const KernelSet *)kernels)->saturate(ROUNDS);
}

int main(int argc, char **argv)
{
    char *end = "";
    long threads = argc == 2 ? strtol(argv[1], &end, 10) : 0;
    if (*end || threads < 1 || threads > MOST_THREADS) {
        fprintf(stderr, "usage: fma_peak THREADS\n");
        return ERROR_INPUT;
    }
    Error err;
    const KernelSet *kernels = instruction_set_find(NULL, &err)->kernels;
    ThreadPool *pool = pool_start((int)threads, &err);
    if (!pool) {
        fprintf(stderr, "fma_peak: %s\n", err.message);
        return err.kind;
    }
    int64_t pieces = threads * PIECES_PER_THREAD, operations = pieces * kernels->saturate(ROUNDS);
    double best = 0;
    for (int i = 0; i < TRIES; i++) {
        double start = machine_seconds();
        pool_run(pool, pieces, operations, saturate, kernels);
        best = fmax(best, operations / (machine_seconds() - start));
    }
    pool_stop(pool);
    printf("%.1f\n", best / 1e9);
    return 0;
}
