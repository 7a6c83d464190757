/* What the CPU back end asks of the operating system and of the floating-point unit. */
#pragma once

#include "base/common.h"

enum { HUGE_PAGE = 1 << 21 };

/* Zeroed pages, which cost nothing until they are touched, and are huge where the system allows. NULL if there is no
 * room. */
void *pages_map(int64_t bytes);
void pages_unmap(void *pages, int64_t bytes);

/* The size of the largest cache that a core has to itself. */
int64_t core_cache_bytes(void);

/* Makes this thread round to nearest and treat subnormal numbers as 0, and returns the mode it was in. A softmax gives
 * many subnormals, and some processors take a hundred times longer over each. */
uint64_t float_mode_enter(void);
void float_mode_leave(uint64_t before);
