/* A want of file descriptors or memory makes a file look absent to a caller that can do without it. Whatever such a
 * caller decides may be wrong, so a thread that has met a shortage changes nothing through base/disk.h that it could
 * not undo: it renames and shortens no file, until it begins new work. */
#pragma once

#include "base/error.h"

/* The errno of this thread's last shortage, or 0. error_set_errno() sets it, whether or not the caller heeds the error.
 * Under any other TLS model, its first use would allocate. */
extern _Thread_local int shortage_met __attribute__((tls_model("initial-exec")));

/* For work that relies on nothing that this thread has failed to read before. */
static inline void shortage_forget(void)
{
    shortage_met = 0;
}

/* Fails with errno set if a shortage has been met. */
bool shortage_check(void);

/* As open() with O_CLOEXEC, for a caller that does not report a failure. */
int open_optional(const char *path, int flags, int mode);
/* The same for any other call that has just failed and set errno. */
void shortage_note(const char *path);
