/* Linked into a copy of the command, this tells how well a training step would spread over more cores than the machine
 * has. `many_cores profile threads=64 ...` cuts the work as for so many threads, runs every piece on one, and deals the
 * pieces' times out as the thread pool would. It knows nothing of the memory's bandwidth, or of the time that waking
 * takes. */
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "backend/cpu/thread_pool.h"
#include "train/train_step.h"

__typeof__(pool_run) imagine_loop __asm__("__wrap_pool_run");
__typeof__(train_step_run) imagine_step __asm__("__wrap_train_step_run"), real_step __asm__("__real_train_step_run");

/* Of the loops that the thread pool would share: the seconds that they take on one core, and on all. */
static double shared_work, shared_span;

static double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void imagine_loop(ThreadPool *pool, int64_t count, int64_t cost, PieceFunction *function, const void *context)
{
    if (!pool_would_share(pool, count, cost)) {
        for (int64_t piece = 0; piece < count; piece++)
            function(context, piece, 0);
        return;
    }
    AUTO_FREE double *busy_until = NEW_ARRAY(double, pool_size(pool));
    double span = 0, start = thread_seconds();
    for (int64_t piece = 0; piece < count; piece++) {
        double *first_free = busy_until;
        for (int member = 1; member < pool_size(pool); member++)
            first_free = busy_until[member] < *first_free ? &busy_until[member] : first_free;
        function(context, piece, 0);
        double seconds = thread_seconds() - start;
        start += seconds;
        shared_work += seconds;
        *first_free += seconds;
        span = fmax(span, *first_free);
    }
    shared_span += span;
}

bool imagine_step(TrainStep *train_step, const Batch *batch, StepSpec spec, Interrupt *interrupt, StepResult *result)
{
    shared_work = shared_span = 0;
    double start = thread_seconds();
    bool done = real_step(train_step, batch, spec, interrupt, result);
    double whole = thread_seconds() - start, serial = whole - shared_work;
    printf("Step of %.2f s: %.2f%% is serial, and the pieces allow a speed-up of %.1f\n", whole, 100 * serial / whole,
           whole / (serial + shared_span));
    return done;
}
