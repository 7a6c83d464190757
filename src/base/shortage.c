#include "base/shortage.h"

#include <errno.h>
#include <fcntl.h>

bool shortage_check(void)
{
    if (shortage_met)
        errno = shortage_met;
    return !shortage_met;
}

void shortage_note(const char *path)
{
    failure_errno(&(Error){0}, "cannot open %s", path);
}

int open_optional(const char *path, int flags, int mode)
{
    int descriptor = open(path, flags | O_CLOEXEC, mode);
    if (descriptor < 0)
        shortage_note(path);
    return descriptor;
}
