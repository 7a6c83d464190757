#include "cli/shortage.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/error.h"

static atomic_bool has_work_to_lose;

/* It runs on any thread, and allocates nothing. Exiting is no worse than a crash, which a run folder survives. */
static void on_shortage(const Error *err, bool is_fatal)
{
    if (has_work_to_lose && !is_fatal)
        return;
    flockfile(stderr); /* for good, so that only one thread speaks */
    fprintf(stderr, "%spawl: error: %s%s\n", isatty(STDERR_FILENO) ? "\r\033[K" : "", err->message,
            has_work_to_lose ? "; the same command continues from the last checkpoint" : "");
    _exit(ERROR_FAILURE);
}

static const int CRASHES[] = {SIGSEGV, SIGABRT};
static struct sigaction usual[COUNT_OF(CRASHES)];

/* SentencePiece's trainer and a shared json-c crash after a failed allocation. Any other crash takes its course. */
static void on_crash(int number)
{
    if (errno == ENOMEM)
        out_of_memory();
    sigaction(number, &usual[number == CRASHES[1]], NULL);
    raise(number);
}

void shortage_catch(void)
{
    error_on_shortage = on_shortage;
    for (size_t i = 0; i < COUNT_OF(CRASHES); i++)
        sigaction(CRASHES[i], &(struct sigaction){.sa_handler = on_crash}, &usual[i]);
}

void shortage_wait_for_save(void)
{
    has_work_to_lose = true;
}
