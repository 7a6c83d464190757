/* `pawl inspect` on data: what a file, folder or glob holds, and whether it is sound. */
#pragma once

#include "cli/cli.h"

/* `call` is the whole of inspect's invocation: its key=value words are parsed here. Returns the exit status. */
int inspect_data(const Invocation *call, const char *path, Error *err);
