#include "cli/signals.h"

#include <unistd.h>

#include "base/common.h"

static volatile sig_atomic_t first_signal, interrupts, has_work_to_lose;

/* Exiting at once is never worse than a crash, and a run folder survives those. */
static void on_signal(int number)
{
    static const char early[] = "pawl: stopped before training began; the same command continues\n";
    if (!has_work_to_lose && write(STDERR_FILENO, early, sizeof early - 1) < 0)
        _exit(SIGNAL_STATUS + number);
    if (!has_work_to_lose || (number == SIGINT && interrupts++ > 0))
        _exit(SIGNAL_STATUS + number);
    if (!first_signal)
        first_signal = number;
}

const volatile sig_atomic_t *signals_catch(void)
{
    static const int stopping[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART}, inherited;
    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < COUNT_OF(stopping); i++)
        if (sigaction(stopping[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
            sigaction(stopping[i], &action, NULL);
    /* Ctrl-C also ends the `tee` that we print to, and that must not end the save. */
    signal(SIGPIPE, SIG_IGN);
    return &first_signal;
}

void signals_wait_for_save(void)
{
    has_work_to_lose = true;
}
