#include "base/threads.h"

#include <errno.h>
#include <signal.h>

#include "base/memory.h"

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
    void *argument;
} Start;

static void *run_in_c_locale(void *given)
{
    AUTO_FREE Start *start = given;
    IN_C_LOCALE;
    return start->function(start->argument);
}

bool thread_start(pthread_t *thread, void *(*function)(void *), void *argument)
{
    Start *start = NEW(Start);
    *start = (Start){function, argument};
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV); /* blocked, a fault would bypass the process's handler */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int status = pthread_create(thread, NULL, run_in_c_locale, start);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (status != 0)
        free(start);
    errno = status;
    return status == 0;
}
