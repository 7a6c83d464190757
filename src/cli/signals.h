/* The signals that stop a run after saving it. */
#pragma once

#include <signal.h>

/* Returns where the number of the first will be. Until signals_wait_for_save(), one ends the process at once. */
const volatile sig_atomic_t *signals_catch(void);
void signals_wait_for_save(void);

enum { SIGNAL_STATUS = 128 };
