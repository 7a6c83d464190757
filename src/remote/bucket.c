#include "remote/bucket.h"

#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/platform.h"
#include "base/words.h"

extern char **environ; /* NOLINT(readability-redundant-declaration): only glibc declares it */

enum { SCHEME_LENGTH = sizeof "s3://" - 1 };

static void close_stream(FILE *stream)
{
    fclose(stream);
}
DEFINE_AUTO(FILE, close_stream)

/* A wrong address is not repeated, since it may hold a password. */
bool bucket_check_address(const char *address, Error *err)
{
    if (starts_with(address, "s3://") || starts_with(address, "gs://")) {
        const char *bucket = address + SCHEME_LENGTH;
        size_t length = strspn(bucket, "abcdefghijklmnopqrstuvwxyz0123456789._-");
        if (length > 0 && (!bucket[length] || bucket[length] == '/') && !strpbrk(bucket, "?\n") &&
            !strstr(bucket, ".."))
            return true;
    }
    return refuse(err, "it must be s3://BUCKET/FOLDER or gs://BUCKET/FOLDER, with any credentials in the environment");
}

static char *remote_name(const char *address)
{
    return string_format(":%s:%s", starts_with(address, "s3") ? "s3" : "gcs", address + SCHEME_LENGTH);
}

/* Options go in variables, which the user's own override, and which an older rclone ignores. */
static Strings environment(void)
{
    const char *endpoint = getenv("AWS_ENDPOINT_URL_S3") ? getenv("AWS_ENDPOINT_URL_S3") : getenv("AWS_ENDPOINT_URL");
    const char *const defaults[][2] = {
        {"RCLONE_S3_ENV_AUTH", "true"},
        {"RCLONE_S3_ENDPOINT", endpoint},
        {"RCLONE_S3_PROVIDER", endpoint || getenv("RCLONE_S3_ENDPOINT") ? "Other" : "AWS"},
        {"RCLONE_S3_NO_CHECK_BUCKET", "true"}, /* or a misspelt bucket would be created */
        {"RCLONE_GCS_ENV_AUTH", "true"},
        {"RCLONE_GCS_NO_CHECK_BUCKET", "true"},
        {"RCLONE_GCS_BUCKET_POLICY_ONLY", "true"}, /* new buckets refuse an object's own access list */
        {"RCLONE_LOCAL_NO_CHECK_UPDATED", "true"},
    };
    Strings variables = {0};
    for (char **variable = environ; *variable; variable++)
        ARRAY_PUSH(&variables, string_copy(*variable));
    for (size_t i = 0; i < COUNT_OF(defaults); i++)
        if (defaults[i][1] && !getenv(defaults[i][0]))
            ARRAY_PUSH(&variables, string_format("%s=%s", defaults[i][0], defaults[i][1]));
    ARRAY_PUSH(&variables, NULL);
    return variables;
}

/* Returns waitpid()'s status, or -1 with errno set. */
static int spawn_and_wait(const char *const *words, FILE *const streams[3], bool shielded)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < 3; i++)
        posix_spawn_file_actions_adddup2(&actions, fileno(streams[i]), i);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | (shielded ? POSIX_SPAWN_SETPGROUP : 0));
    AUTO_STRINGS variables = environment();
    pid_t child;
    int status = -1, problem = posix_spawnp(&child, words[0], &actions, &attributes, (char **)words, variables.items);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    errno = problem;
    return problem == 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child ? status : -1;
}

static void read_lines(FILE *stream, Strings *lines)
{
    rewind(stream);
    AUTO_FREE char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stream) > 0;)
        ARRAY_PUSH(lines, string_format("%.*s", (int)strcspn(line, "\n"), line));
}

/* `input` and `output` are lines, and either may be NULL. */
static bool rclone(const char *const *words, const Strings *input, Strings *output, bool shielded, Error *err)
{
    if (input && input->count == 0)
        return true;
    AUTO(FILE) *in = tmpfile();
    AUTO(FILE) *out = tmpfile();
    AUTO(FILE) *log = tmpfile();
    for (int64_t i = 0; in && input && i < input->count; i++)
        fprintf(in, "%s\n", input->items[i]);
    if (!in || !out || !log || fflush(in) != 0 || fseek(in, 0, SEEK_SET) != 0)
        return failure_errno(err, "cannot write a temporary file for rclone");
    int status = spawn_and_wait(words, (FILE *[]){in, out, log}, shielded);
    if (status < 0)
        return errno == ENOENT ? refuse(err, "it needs the program rclone, which is not on the PATH; see rclone.org")
                               : failure_errno(err, "cannot run rclone");
    if (status == 0 && output)
        read_lines(out, output);
    if (status == 0)
        return true;
    AUTO_STRINGS said = {0};
    read_lines(log, &said);
    const char *last = said.count > 0 && WIFEXITED(status) ? said.items[said.count - 1] : "it was interrupted";
    return failure(err, "rclone: %.600s", strstr(last, "Failed to") ? strstr(last, "Failed to") : last);
}

bool bucket_list(const char *address, Strings *files, Error *err)
{
    AUTO_FREE char *remote = remote_name(address);
    const char *words[] = {"rclone", "lsf", "--recursive", "--files-only", remote, NULL};
    return rclone(words, NULL, files, true, err);
}

static bool copy(const char *address, const char *folder, bool up, const Strings *files, Error *err)
{
    /* Without the dot, rclone would take a folder such as "a:b" for a remote. */
    AUTO_FREE char *remote = remote_name(address), *local = string_format(folder[0] == '/' ? "%s" : "./%s", folder);
    const char *words[] = {"rclone",
                           "copy",
                           "--files-from-raw=-",
                           "--no-traverse",
                           "--copy-links",
                           up ? local : remote,
                           up ? remote : local,
                           NULL};
    return rclone(words, files, NULL, up, err);
}

bool bucket_upload(const char *folder, const char *address, const Strings *files, Error *err)
{
    return copy(address, folder, true, files, err);
}

bool bucket_download(const char *address, const char *folder, const Strings *files, Error *err)
{
    return copy(address, folder, false, files, err);
}

bool bucket_delete(const char *address, const Strings *files, Error *err)
{
    AUTO_FREE char *remote = remote_name(address);
    const char *words[] = {"rclone", "delete", "--files-from-raw=-", remote, NULL};
    return rclone(words, files, NULL, true, err);
}
