/* A draft is PATH.HOST-PID-THREAD-TIME.incomplete while it has a writer, and PATH.incomplete once it is abandoned. */
#include "remote/draft.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/files.h"
#include "base/machine.h"
#include "base/platform.h"
#include "base/words.h"

#define SUFFIX ".incomplete"
enum { SILENT_SECONDS = 30 * 60 }; /* after which a writer on another machine is taken to have gone */

static char *host_prefix(const char *path)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    return string_format("%s.%08" PRIx32 "-", path, (uint32_t)checksum_of(host, sizeof host));
}

/* Each is `path` and an ending. */
static Strings drafts_of(const char *path)
{
    AUTO_FREE char *folder = path_parent(path), *name = path_name(path), *start = string_format("%s.", name);
    AUTO_STRINGS names = {0};
    list_folder(folder, &names, &(Error){0});
    Strings drafts = {0};
    for (int64_t i = 0; i < names.count; i++) {
        const char *ending = starts_with(names.items[i], start) ? names.items[i] + strlen(name) : "";
        if (equal(ending, SUFFIX) || (*ending && equal(ending + 1 + strspn(ending + 1, "0123456789abcdef-"), SUFFIX)))
            ARRAY_PUSH(&drafts, string_format("%s%s", path, ending));
    }
    return drafts;
}

static bool writer_has_gone(const char *path, const char *draft)
{
    AUTO_FREE char *here = host_prefix(path);
    struct stat status;
    return equal(draft + strlen(path), SUFFIX) ||
           (starts_with(draft, here) && kill((pid_t)strtol(draft + strlen(here), NULL, 10), 0) != 0 &&
            errno == ESRCH) ||
           (stat(draft, &status) == 0 && machine_date() - (double)platform_modified(&status).tv_sec > SILENT_SECONDS);
}

char *draft_claim(const char *path, bool resume)
{
    AUTO_FREE char *here = host_prefix(path);
    char *own = string_format("%s%d-%" PRIx64 "-%" PRIx64 SUFFIX, here, (int)getpid(), platform_thread_number(),
                              (uint64_t)(machine_date() * 1e6));
    AUTO_STRINGS drafts = drafts_of(path);
    for (int64_t i = 0; i < drafts.count; i++) {
        const char *draft = drafts.items[i];
        if (writer_has_gone(path, draft) && !(resume && path_size(draft) > path_size(own) && rename(draft, own) == 0))
            unlink(draft);
    }
    return own;
}

void draft_abandon(const char *path, const char *draft)
{
    AUTO_FREE char *ownerless = string_format("%s" SUFFIX, path);
    if (path_size(draft) <= 0 || rename(draft, ownerless) != 0)
        unlink(draft);
}

int64_t draft_progress(const char *path)
{
    AUTO_STRINGS drafts = drafts_of(path);
    int64_t most = 0;
    for (int64_t i = 0; i < drafts.count; i++)
        most = max64(most, path_size(drafts.items[i]));
    return most;
}

void drafts_remove(const char *path)
{
    AUTO_STRINGS drafts = drafts_of(path);
    for (int64_t i = 0; i < drafts.count; i++)
        unlink(drafts.items[i]);
}
