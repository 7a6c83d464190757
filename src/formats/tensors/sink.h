/* Where a writer sends a file's bytes, in order. */
#pragma once

#include "base/error.h"

typedef struct {
    bool (*write)(void *context, const void *bytes, int64_t count, Error *err);
    void *context;
} ByteSink;
