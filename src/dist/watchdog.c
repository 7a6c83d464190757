#include "dist/watchdog.h"

#include <stdatomic.h>
#include <sys/wait.h>
#include <time.h>

#include "base/threads.h"
#include "base/words.h"
#include "dist/launch.h"

static const double TICK_SECONDS = 0.1;
static const double LEAST_WORK_SECONDS = 1e-3; /* in a tick; more than a library's polling thread takes */
/* Ranks that wait on the GPU for a frozen one look stuck too. They get this much longer, so that it is named first. */
static const double GRACE = 1.1;
/* mpirun also sends SIGTERM when a rank has died. Then no save can come, and it must not stay paused. */
static const double SILENCE_OF_THE_DEAD_SECONDS = 5;

struct Watchdog {
    Mesh *mesh;
    char *watched;
    pthread_t thread;
    atomic_bool stops;
};

/* The processor time that the rest of this process has used. */
static double other_threads_seconds(void)
{
    struct timespec own, all;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &own);
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &all);
    return (double)(all.tv_sec - own.tv_sec) + (double)(all.tv_nsec - own.tv_nsec) * 1e-9;
}

/* A transfer to or from a bucket is another process, which has time limits of its own. */
static bool has_child(void)
{
    return waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT) == 0;
}

static void *watch(void *context)
{
    Watchdog *self = context;
    Mesh *mesh = self->mesh;
    double own_work = 0, silent_for = 0, idle_for = 0;
    for (; !self->stops; usleep((useconds_t)(TICK_SECONDS * 1e6))) {
        double work = other_threads_seconds();
        bool has_worked = !mesh->in_step && (work - own_work >= LEAST_WORK_SECONDS || has_child());
        own_work = work;
        Heartbeat heard = mesh->heartbeat(mesh, has_worked ? HEARTBEAT_BUSY : HEARTBEAT_IDLE);
        silent_for = heard != HEARTBEAT_NONE ? 0 : silent_for + TICK_SECONDS;
        idle_for = heard == HEARTBEAT_BUSY ? 0 : idle_for + TICK_SECONDS;

        if (silent_for >= SILENCE_OF_THE_DEAD_SECONDS && launcher_is_paused())
            launcher_resume();
        double limit = mesh->timeout_minutes * 60;
        if (limit > 0 && (silent_for >= limit || idle_for >= GRACE * limit)) {
            Error hang;
            failure(&hang, "%s hangs: it has made no progress for %s (mesh.timeout_minutes)", self->watched,
                    human_duration(limit).text);
            mesh->abort(mesh, &hang);
            break;
        }
    }
    return NULL;
}

Watchdog *watchdog_start(Mesh *mesh, const char *watched)
{
    Watchdog *self = NEW(Watchdog);
    *self = (Watchdog){.mesh = mesh, .watched = string_copy(watched)};
    if (thread_start(&self->thread, watch, self)) {
        launcher_allow_pause();
        return self;
    }
    free(self->watched);
    free(self);
    return NULL;
}

void watchdog_stop(Watchdog *self)
{
    if (!self)
        return;
    self->stops = true;
    pthread_join(self->thread, NULL);
    launcher_resume();
    free(self->watched);
    free(self);
}
