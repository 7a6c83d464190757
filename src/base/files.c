#include "base/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/threads.h"
#include "base/words.h"

void auto_close(const int *descriptor)
{
    if (*descriptor < 0)
        return;
    thread_group_unlock(*descriptor);
    close(*descriptor);
}

char *path_join(const char *folder, const char *name)
{
    return string_format("%s%s%s", folder, ends_with(folder, "/") ? "" : "/", name);
}

char *path_with_home(const char *path)
{
    const char *home = getenv("HOME");
    return home && starts_with(path, "~/") ? path_join(home, path + 2) : string_copy(path);
}

char *path_name(const char *path)
{
    AUTO_FREE char *copy = string_copy(path);
    return string_copy(basename(copy));
}

char *path_parent(const char *path)
{
    AUTO_FREE char *copy = string_copy(path);
    return string_copy(dirname(copy));
}

char *path_between(const char *from, const char *to)
{
    AUTO_FREE char *start = string_format("%s/", equal(from, "/") ? "" : from);
    AUTO_FREE char *end = string_format("%s/", equal(to, "/") ? "" : to);
    size_t shared = 0;
    for (size_t i = 0; start[i] && start[i] == end[i]; i++)
        shared = start[i] == '/' ? i + 1 : shared;
    Buffer path = {0};
    for (const char *rest = start + shared; *rest; rest++)
        buffer_printf(&path, "%s", *rest == '/' ? "../" : "");
    buffer_printf(&path, "%s", end + shared);
    return path.items;
}

/* What follows the first part of a path; NULL after the last. */
static const char *next_part(const char *path)
{
    const char *slash = strchr(path, '/');
    return slash ? slash + 1 : NULL;
}

static bool part_matches(const char *pattern, const char *path)
{
    AUTO_FREE char *wanted = string_format("%.*s", (int)strcspn(pattern, "/"), pattern);
    AUTO_FREE char *part = string_format("%.*s", (int)strcspn(path, "/"), path);
    return fnmatch(wanted, part, FNM_PERIOD) == 0;
}

/* After a mismatch only the latest ** takes another folder, which keeps the time from growing with their number. */
bool glob_matches(const char *pattern, const char *path)
{
    const char *retry_pattern = NULL, *retry_path = NULL;
    while (path) {
        if (pattern && equal(pattern, "**"))
            return true;
        if (pattern && starts_with(pattern, "**/")) {
            pattern = retry_pattern = next_part(pattern);
            retry_path = path;
        } else if (pattern && part_matches(pattern, path)) {
            pattern = next_part(pattern);
            path = next_part(path);
        } else if (retry_path) {
            pattern = retry_pattern;
            path = retry_path = next_part(retry_path);
        } else {
            return false;
        }
    }
    return !pattern;
}

bool path_exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

bool is_link(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool is_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool folder_has(const char *folder, const char *name)
{
    AUTO_FREE char *path = path_join(folder, name);
    return access(path, F_OK) == 0;
}

int64_t path_size(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status.st_size : -1;
}

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

bool list_folder(const char *path, Strings *names, Error *err)
{
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(path, &entries, NULL, by_bytes);
    if (count < 0)
        return refuse_errno(err, "cannot list %s", path);
    for (int i = 0; i < count; i++) {
        if (!equal(entries[i]->d_name, ".") && !equal(entries[i]->d_name, ".."))
            ARRAY_PUSH(names, string_copy(entries[i]->d_name));
        free(entries[i]);
    }
    return true;
}

bool remove_all(const char *path)
{
    if (unlink(path) == 0 || errno == ENOENT)
        return true;
    AUTO_STRINGS names = {0};
    Error ignored;
    if (is_link(path) || !list_folder(path, &names, &ignored))
        return false;
    for (int64_t i = 0; i < names.count; i++) {
        AUTO_FREE char *inner = path_join(path, names.items[i]);
        remove_all(inner);
    }
    return rmdir(path) == 0;
}

bool read_file(const char *path, int64_t limit, Buffer *contents, Error *err)
{
    if (is_bucket_path(path))
        return refuse_bucket_path(path, ".", err);
    AUTO_CLOSE int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        return refuse_errno(err, "cannot open %s", path);
    /* A pipe has no size to check beforehand. */
    for (int64_t total = 0; max64(total, status.st_size) <= limit;) {
        char block[64 * KIB];
        ssize_t count = read(descriptor, block, sizeof block);
        if (count < 0 && errno != EINTR)
            return refuse_errno(err, "cannot read %s", path);
        buffer_append(contents, block, max64(count, 0));
        if (count == 0)
            return true;
        total += max64(count, 0);
    }
    return refuse(err, "%s is larger than %s, the limit for this kind of file", path, human_bytes(limit).text);
}

bool read_at(int descriptor, const char *path, int64_t offset, void *out, int64_t count, Error *err)
{
    for (int64_t done = 0; done < count;) {
        ssize_t got = pread(descriptor, (char *)out + done, count - done, offset + done);
        if (got == 0)
            return refuse(err, "%s is cut short at byte %" PRId64, path, offset + done);
        if (got < 0 && errno != EINTR)
            return failure_errno(err, "cannot read %s", path);
        done += max64(got, 0);
    }
    return true;
}

bool is_bucket_path(const char *path)
{
    return starts_with(path, "gs://");
}

bool refuse_bucket_path(const char *path, const char *folder, Error *err)
{
    refuse(err, "%s is in Google Cloud Storage; copy it here first", path);
    error_hint(err, ", with `", HINT(HINT_WORDS, "gcloud", "storage", "cp", "-r", path, folder));
    error_append(err, "`");
    return false;
}

bool check_local_destination(const char *path, Error *err)
{
    size_t scheme = strcspn(path, ":/");
    return !starts_with(path + scheme, "://") ||
           refuse(err, "pawl writes only to this machine's folders, and %s is none; copy the result there afterwards",
                  path);
}
