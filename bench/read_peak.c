/* `read_peak THREADS MIB` prints this machine's memory bandwidth on that many threads, in GB/s: the best of several
 * passes that only read so many MiB. Each thread reads a few streams at once, which memory serves faster than one. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "backend/cpu/host.h"
#include "backend/cpu/thread_pool.h"
#include "base/machine.h"

enum { MOST_THREADS = 4096, MOST_MIB = 1 << 16, TRIES = 20, STREAMS = 4, LINE_WORDS = 8 };

typedef struct {
    const uint64_t *words;
    int64_t stream_words;
} Memory;

/* One word brings in its whole cache line. */
static void read_streams(const void *context, int64_t piece, int worker)
{
    (void)worker;
    const Memory *memory = context;
    const volatile uint64_t *words = memory->words + piece * STREAMS * memory->stream_words;
    for (int64_t i = 0; i < memory->stream_words; i += LINE_WORDS)
        for (int stream = 0; stream < STREAMS; stream++)
            (void)words[stream * memory->stream_words + i];
}

static long number_in(const char *text, long most)
{
    char *end;
    long number = strtol(text, &end, 10);
    return *end || number > most ? 0 : number;
}

int main(int argc, char **argv)
{
    int64_t threads = argc == 3 ? number_in(argv[1], MOST_THREADS) : 0;
    int64_t bytes = argc == 3 ? number_in(argv[2], MOST_MIB) * MIB : 0;
    if (threads < 1 || bytes < 1) {
        fprintf(stderr, "usage: read_peak THREADS MIB\n");
        return ERROR_INPUT;
    }
    Error err;
    void *pages = pages_map(bytes);
    ThreadPool *pool = pages ? pool_start((int)threads, &err) : NULL;
    if (!pool) {
        fprintf(stderr, "read_peak: %s\n", pages ? err.message : "there is not enough memory");
        return EXIT_FAILURE;
    }
    Memory memory = {memset(pages, 1, bytes), bytes / (int64_t)sizeof(uint64_t) / threads / STREAMS};
    double best = 0;
    for (int i = 0; i < TRIES; i++) {
        double start = machine_seconds();
        pool_run(pool, threads, bytes, read_streams, &memory);
        best = fmax(best, (double)bytes / (machine_seconds() - start));
    }
    pool_stop(pool);
    printf("%.1f\n", best / 1e9);
    return 0;
}
