/* Ends the job when a rank hangs. The ranks form a ring, in which a thread of each sends heartbeats to the next.
 *
 * A rank hangs if it sends none, as when it is frozen or its host is cut off, or if it neither communicates nor works.
 * Within a step every rank communicates at each layer, so only that counts, and a thread that spins on a dead GPU does
 * not. Between steps a rank may index or download alone for hours, so using the processor counts too.
 *
 * Time is counted in the watchdog's own ticks, so it stands still while the job is suspended. */
#pragma once

#include "dist/mesh.h"

typedef struct Watchdog Watchdog;

/* `watched` names the previous rank. Returns NULL if no thread can be started. */
Watchdog *watchdog_start(Mesh *mesh, const char *watched);

/* For the start and the end of MPI, when no heartbeat can travel: calls `expire`, which must not return, unless it is
 * stopped within `minutes`. Returns NULL if those are 0. */
Watchdog *watchdog_start_timer(double minutes, void (*expire)(double minutes));

void watchdog_stop(Watchdog *self);
