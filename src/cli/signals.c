#include "cli/signals.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/machine.h"
#include "dist/launch.h"

static const int stopping[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU};

/* timeout(1) sends its signal twice, and so does a hasty finger. Neither means to give up the save. */
static const double SAME_INTERRUPT_SECONDS = 1;

static volatile sig_atomic_t first_signal, has_work_to_lose, is_speaker;

static void say(const char *line)
{
    struct pollfd output = {.fd = STDERR_FILENO, .events = POLLOUT}; /* a full pipe would block */
    if (is_speaker && poll(&output, 1, 0) > 0 && write(STDERR_FILENO, line, strlen(line)) < 0)
        is_speaker = false;
}

/* Exiting at once is never worse than a crash, and a run folder survives those. */
static void on_signal(int number, siginfo_t *details, void *context)
{
    (void)context;
    int saved_errno = errno;
    static double interrupted_at; /* only this handler touches it, with all signals blocked */
    if (!has_work_to_lose) {
        say("pawl: stopped before training began; the same command continues\n");
        _exit(SIGNAL_STATUS + number);
    }
    if (number == SIGINT && interrupted_at == 0) {
        interrupted_at = machine_seconds();
        say("pawl: stopping to save; Ctrl-C again, a second or more from now, quits without saving\n");
    } else if (number == SIGINT && machine_seconds() - interrupted_at >= SAME_INTERRUPT_SECONDS) {
        say("pawl: quit without saving; the same command continues from the last checkpoint\n");
        _exit(SIGNAL_STATUS + number);
    }
    if (number == SIGTERM)
        launcher_pause(details->si_pid);
    if (!first_signal)
        first_signal = number;
    errno = saved_errno;
}

const volatile sig_atomic_t *signals_catch(bool speaks)
{
    is_speaker = speaks;
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART}, inherited;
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

bool signals_are_deferred(void)
{
    return has_work_to_lose;
}

int signals_received(void)
{
    return first_signal;
}

bool signals_include(int number)
{
    for (size_t i = 0; i < COUNT_OF(stopping); i++)
        if (stopping[i] == number)
            return true;
    return false;
}
