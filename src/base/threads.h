/* The library's own threads. */
#pragma once

#include <pthread.h>

#include "base/common.h"

/* Starts a thread that blocks every signal, so that the program's handlers run on the program's threads. Sets errno on
 * failure. */
bool thread_start(pthread_t *thread, void *(*function)(void *), void *argument);
