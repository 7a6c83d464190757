/* The signals that stop a run after saving it. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* Returns where the number of the first will be. Until signals_wait_for_save(), one ends the process at once. Only a
 * process that `speaks` says what it does about one. */
const volatile sig_atomic_t *signals_catch(bool speaks);
void signals_wait_for_save(void);
bool signals_are_deferred(void); /* whether that has been called */

/* The first that has come, or 0. */
int signals_received(void);

/* Whether `number` is one of them. */
bool signals_include(int number);

enum { SIGNAL_STATUS = 128 };
