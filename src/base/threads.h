/* The library's own threads. */
#pragma once

#include <pthread.h>

#include "base/platform.h"

/* A host program may set a locale with a decimal comma, which our files and settings never use. This
 * gives the thread the C locale until the scope ends. */
#define IN_C_LOCALE __attribute__((cleanup(locale_leave), unused)) locale_t locale_before = locale_enter()
locale_t locale_enter(void);
void locale_leave(const locale_t *before);

/* Whom this thread works for: a handle of pawl.h, or NULL. The threads that it starts inherit that. Under any
 * other TLS model, its first use would allocate, and abort if it could not. */
extern _Thread_local void *thread_owner __attribute__((tls_model("initial-exec")));

/* Starts a thread in the C locale that blocks every signal, so that the program's handlers run on the program's
 * threads. Sets errno on failure. */
bool thread_start(pthread_t *thread, void *(*function)(void *), void *argument);
