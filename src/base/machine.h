/* What this process may use of the machine. */
#pragma once

#include "base/common.h"

/* The cores that affinity and a container's quota leave to this process. */
int machine_cores(void);

/* Bytes that each of `processes` can still allocate without swapping, within a container's limit and `ulimit -v`. */
int64_t machine_available_memory(int processes);

/* The most memory that this process has held so far. */
int64_t machine_peak_memory(void);

/* Seconds on a monotonic clock. */
double machine_seconds(void);

/* Seconds since 1970. */
double machine_date(void);
