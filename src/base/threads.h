/* The library's own threads, and how their work is given up after a failed allocation.
 *
 * Unwinding would free half-built objects under the threads that still use them. Instead, a thread of an abandoned
 * group sleeps for ever at its next wait, with its stack intact. Once none of them runs, what the group holds can be
 * released from outside: its tensors, its thread pools and its file locks. To a run folder that is a crash, which it
 * survives. */
#pragma once

#include <pthread.h>

#include "base/platform.h"

/* A host program may set a locale with a decimal comma, which our files and settings never use. This
 * gives the thread the C locale until the scope ends. */
#define IN_C_LOCALE __attribute__((cleanup(locale_leave), unused)) locale_t locale_before = locale_enter()
locale_t locale_enter(void);
void locale_leave(const locale_t *before);

/* Starts a thread in the C locale that blocks every signal, so that the program's handlers run on the program's
 * threads. Sets errno on failure. */
bool thread_start(pthread_t *thread, void *(*function)(void *), void *argument);

/* pthread_join(), pthread_mutex_lock() and pthread_cond_timedwait(), whose `deadline` may be NULL here. A thread that
 * waits for another in any other way would keep thread_group_reclaim() waiting too. */
void thread_join(pthread_t thread);
void thread_lock(pthread_mutex_t *mutex);
void thread_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *deadline);

/* ---- The threads that work for one handle of pawl.h ---- */

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t stopped;
    int running; /* threads that are not waiting */
    bool is_abandoned;
    struct Holding *holdings; /* the newest first */
} ThreadGroup;
#define THREAD_GROUP_INITIALIZER                                               \
    {                                                                          \
        .lock = PTHREAD_MUTEX_INITIALIZER, .stopped = PTHREAD_COND_INITIALIZER \
    }

/* This thread's, which the threads that it starts inherit. In the command it is NULL, and nothing is tracked. Under any
 * other TLS model, its first use would allocate, and abort if it could not. */
extern _Thread_local ThreadGroup *thread_group __attribute__((tls_model("initial-exec")));

/* For a thread that allocates nothing, and works only while a thread of the group is running. */
void thread_group_leave(void);

/* Until thread_group_forget(), reclaiming calls `release(thing)`, which must not allocate. */
void thread_group_hold(void (*release)(void *), void *thing);
void thread_group_forget(const void *thing);

/* flock() on a descriptor that the group then holds, until thread_group_unlock(), which auto_close() calls. */
int thread_group_flock(int descriptor, int operation);
void thread_group_unlock(int descriptor);

/* Abandons this thread's group, and sleeps for ever. */
__attribute__((noreturn)) void thread_group_abandon(void);

/* For a thread outside the group: stops its threads, and releases what it still holds. */
void thread_group_reclaim(ThreadGroup *group);
