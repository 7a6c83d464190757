#include "base/threads.h"

#include <errno.h>
#include <signal.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/memory.h"

/* As Linux gives a main thread. Other threads get 512 KiB on macOS, and 2 MiB under `ulimit -s unlimited`. */
enum { STACK_BYTES = 8 * MIB };

_Thread_local ThreadGroup *thread_group __attribute__((tls_model("initial-exec")));

locale_t locale_enter(void)
{
    locale_t c = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!c)
        out_of_memory();
    return uselocale(c);
}

void locale_leave(const locale_t *before)
{
    freelocale(uselocale(*before));
}

/* ---- Starting and waiting ---- */

/* Returns whether the group is abandoned. */
static bool count_running(int change)
{
    ThreadGroup *group = thread_group;
    if (!group)
        return false;
    pthread_mutex_lock(&group->lock);
    bool is_abandoned = group->is_abandoned;
    if ((group->running += change) == 0)
        pthread_cond_broadcast(&group->stopped);
    pthread_mutex_unlock(&group->lock);
    return is_abandoned;
}

__attribute__((noreturn)) static void sleep_for_ever(void)
{
    count_running(-1);
    for (;;)
        pause();
}

static void begin_wait(void)
{
    count_running(-1);
}

/* `mutex` is the one that the wait has taken, or NULL. */
static void end_wait(pthread_mutex_t *mutex)
{
    if (!count_running(1))
        return;
    if (mutex)
        pthread_mutex_unlock(mutex);
    sleep_for_ever();
}

void thread_join(pthread_t thread)
{
    begin_wait();
    pthread_join(thread, NULL);
    end_wait(NULL);
}

void thread_lock(pthread_mutex_t *mutex)
{
    begin_wait();
    pthread_mutex_lock(mutex);
    end_wait(mutex);
}

void thread_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *deadline)
{
    begin_wait();
    if (deadline)
        pthread_cond_timedwait(condition, mutex, deadline);
    else
        pthread_cond_wait(condition, mutex);
    end_wait(mutex);
}

void thread_group_leave(void)
{
    count_running(-1);
    thread_group = NULL;
}

typedef struct {
    void *(*function)(void *);
    void *argument;
    ThreadGroup *group;
} Start;

static void *run_in_c_locale(void *given)
{
    AUTO_FREE Start *start = given;
    thread_group = start->group;
    IN_C_LOCALE;
    void *result = start->function(start->argument);
    thread_group_leave();
    return result;
}

bool thread_start(pthread_t *thread, void *(*function)(void *), void *argument)
{
    Start *start = malloc(sizeof *start);
    if (!start)
        return false;
    *start = (Start){function, argument, thread_group};
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV); /* blocked, a fault would bypass the process's handler */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    count_running(1);
    int status = pthread_create(thread, &attributes, run_in_c_locale, start);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (status != 0) {
        count_running(-1);
        free(start);
    }
    errno = status;
    return status == 0;
}

/* ---- What a group holds ---- */

typedef struct Holding {
    void (*release)(void *);
    void *thing;
    struct Holding *older;
} Holding;

void thread_group_hold(void (*release)(void *), void *thing)
{
    ThreadGroup *group = thread_group;
    if (!group)
        return;
    Holding *holding = malloc(sizeof *holding);
    if (!holding) {
        release(thing);
        out_of_memory();
    }
    pthread_mutex_lock(&group->lock);
    *holding = (Holding){release, thing, group->holdings};
    group->holdings = holding;
    pthread_mutex_unlock(&group->lock);
}

/* The link that leads to its holding, or to NULL. With the lock held. */
static Holding **find_holding(ThreadGroup *group, const void *thing)
{
    Holding **link = &group->holdings;
    while (*link && (*link)->thing != thing)
        link = &(*link)->older;
    return link;
}

void thread_group_forget(const void *thing)
{
    ThreadGroup *group = thread_group;
    if (!group)
        return;
    pthread_mutex_lock(&group->lock);
    Holding **link = find_holding(group, thing), *holding = *link;
    if (holding)
        *link = holding->older;
    pthread_mutex_unlock(&group->lock);
    free(holding);
}

/* An odd number, which is the address of nothing that is held. */
static void *descriptor_as_thing(int descriptor)
{
    return (void *)(2 * (intptr_t)descriptor + 1); // NOLINT(performance-no-int-to-ptr)
}

static void close_descriptor(void *thing)
{
    int descriptor = (int)((intptr_t)thing / 2);
    flock(descriptor, LOCK_UN);
    close(descriptor);
}

static bool is_held(const void *thing)
{
    pthread_mutex_lock(&thread_group->lock);
    bool found = *find_holding(thread_group, thing);
    pthread_mutex_unlock(&thread_group->lock);
    return found;
}

int thread_group_flock(int descriptor, int operation)
{
    enum { POLL_MICROSECONDS = 1000 };
    if (!thread_group)
        return flock(descriptor, operation);
    if (!is_held(descriptor_as_thing(descriptor)))
        thread_group_hold(close_descriptor, descriptor_as_thing(descriptor));
    /* It must not block, since the lock may be that of a thread which sleeps for ever. */
    for (; !count_running(0); usleep(POLL_MICROSECONDS)) {
        int status = flock(descriptor, operation | LOCK_NB);
        if (status == 0 || errno != EWOULDBLOCK || (operation & LOCK_NB))
            return status;
    }
    sleep_for_ever();
}

/* Closing it would leave the lock with any process that the program has forked, such as a DataLoader's worker. */
void thread_group_unlock(int descriptor)
{
    if (!thread_group || !is_held(descriptor_as_thing(descriptor)))
        return;
    flock(descriptor, LOCK_UN);
    thread_group_forget(descriptor_as_thing(descriptor));
}

void thread_group_abandon(void)
{
    pthread_mutex_lock(&thread_group->lock);
    thread_group->is_abandoned = true;
    pthread_mutex_unlock(&thread_group->lock);
    sleep_for_ever();
}

void thread_group_reclaim(ThreadGroup *group)
{
    pthread_mutex_lock(&group->lock);
    group->is_abandoned = true;
    while (group->running > 0)
        pthread_cond_wait(&group->stopped, &group->lock);
    Holding *holdings = TAKE(group->holdings);
    pthread_mutex_unlock(&group->lock);
    while (holdings) {
        AUTO_FREE Holding *holding = holdings;
        holdings = holding->older;
        holding->release(holding->thing);
    }
}
