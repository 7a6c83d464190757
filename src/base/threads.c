#include "base/threads.h"

#include <errno.h>
#include <signal.h>

#include "base/memory.h"

/* As Linux gives a main thread. Other threads get 512 KiB on macOS, and 2 MiB under `ulimit -s unlimited`. */
enum { STACK_BYTES = 8 * MIB };

_Thread_local void *thread_owner __attribute__((tls_model("initial-exec")));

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

typedef struct {
    void *(*function)(void *);
    void *argument, *owner;
} Start;

static void *run_in_c_locale(void *given)
{
    AUTO_FREE Start *start = given;
    thread_owner = start->owner;
    IN_C_LOCALE;
    return start->function(start->argument);
}

bool thread_start(pthread_t *thread, void *(*function)(void *), void *argument)
{
    Start *start = malloc(sizeof *start);
    if (!start)
        return false;
    *start = (Start){function, argument, thread_owner};
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV); /* blocked, a fault would bypass the process's handler */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int status = pthread_create(thread, &attributes, run_in_c_locale, start);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (status != 0)
        free(start);
    errno = status;
    return status == 0;
}
