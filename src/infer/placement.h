/* Where and how the arithmetic is done: the keys device, precision and threads. */
#pragma once

#include "backend/backend.h"
#include "base/settings.h"

/* Replaces `auto` and the like in `settings` with what it chose. */
Backend *placement_open(Settings *settings, Reporter *reporter, Error *err);

/* What a plan may take of the device's free memory. The rest is for data, saves and the machine. */
int64_t placement_room(Backend *backend);
