#include "dist/watchdog.h"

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

    /* A timer has these instead. */
    double minutes;
    void (*expire)(double minutes);

    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t stopped;
    bool stops;
};

/* Sleeps for a tick, and returns false as soon as it is told to stop. */
static bool tick(Watchdog *self)
{
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    int64_t nanoseconds = end.tv_nsec + (int64_t)(TICK_SECONDS * 1e9);
    end = (struct timespec){end.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    pthread_mutex_lock(&self->lock);
    while (!self->stops && pthread_cond_timedwait(&self->stopped, &self->lock, &end) == 0) {
    }
    bool goes_on = !self->stops;
    pthread_mutex_unlock(&self->lock);
    return goes_on;
}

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
    while (tick(self)) {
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

static void *count_down(void *context)
{
    Watchdog *self = context;
    for (int64_t ticks = 1; tick(self); ticks++)
        if ((double)ticks * TICK_SECONDS >= self->minutes * 60)
            self->expire(self->minutes);
    return NULL;
}

static void release(Watchdog *self)
{
    pthread_cond_destroy(&self->stopped);
    pthread_mutex_destroy(&self->lock);
    free(self->watched);
    free(self);
}

static Watchdog *start(Watchdog fields, void *(*run)(void *))
{
    Watchdog *self = NEW(Watchdog);
    *self = fields;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->stopped, NULL);
    if (!thread_start(&self->thread, run, self))
        release(TAKE(self));
    return self;
}

Watchdog *watchdog_start(Mesh *mesh, const char *watched)
{
    Watchdog *self = start((Watchdog){.mesh = mesh, .watched = string_copy(watched)}, watch);
    if (self)
        launcher_allow_pause();
    return self;
}

Watchdog *watchdog_start_timer(double minutes, void (*expire)(double minutes))
{
    return minutes > 0 ? start((Watchdog){.minutes = minutes, .expire = expire}, count_down) : NULL;
}

void watchdog_stop(Watchdog *self)
{
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->stops = true;
    pthread_cond_signal(&self->stopped);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    if (self->mesh)
        launcher_resume();
    release(self);
}
