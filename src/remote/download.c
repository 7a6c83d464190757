/* The only file that includes Nettle. The hub names a large file by the SHA-256 of its contents, and a small one as git
 * does: by the SHA-1 of "blob SIZE", a NUL, and the contents. */
#include "remote/repo.h"

#include <errno.h>
#include <fcntl.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha2.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/disk.h"
#include "base/files.h"
#include "base/machine.h"
#include "base/shortage.h"
#include "base/threads.h"
#include "base/words.h"
#include "remote/draft.h"

enum { SHOWN_FROM = 4 * MIB };                   /* smaller files get no progress bar */
static const int64_t LARGEST_FILE = 50000000000; /* the hub serves larger ones only through its Xet protocol */

typedef struct {
    HttpGet get;
    const Repo *repo;
    const HubFile *file;
    const atomic_bool *cancel;
    const char *path, *partial_path;
    DiskFile *partial;
    double started, shown;
    int64_t resumed_at;
} Download;

bool has_size(const char *path, int64_t size)
{
    return path_size(path) == size;
}

static void show_progress(Download *self, int64_t done)
{
    int64_t size = self->file->size;
    if (size < SHOWN_FROM)
        return;
    self->shown = machine_seconds();
    double rate = max64(done - self->resumed_at, 0) / (self->shown - self->started + 1e-3);
    AUTO_FREE char *detail =
        string_format("%s of %s, %s/s", human_bytes(done).text, human_bytes(size).text, human_bytes(rate).text);
    report_progress(self->repo->reporter, (Progress){self->file->path, done, size, detail});
}

/* Progress is read from the disk, so that it also shows while another thread or process fetches. */
static bool keep_going(HttpGet *get)
{
    Download *self = (Download *)get;
    if (self->file->size >= SHOWN_FROM && machine_seconds() - self->shown > 0.2)
        show_progress(self, min64(draft_progress(self->path), self->file->size - 1));
    return !(self->cancel && *self->cancel) && report_goes_on(self->repo->reporter, &(Error){0});
}

static bool receive(HttpGet *get, const void *bytes, int64_t count, Error *err)
{
    Download *self = (Download *)get;
    if (get->received + count > self->file->size)
        return failure(err, "the hub sent more of %s than the %" PRId64 " bytes it listed", get->what,
                       self->file->size);
    return disk_write(self->partial, get->received, bytes, count, err);
}

static bool hash_matches(const char *path, const HubFile *file)
{
    const struct nettle_hash *hash = strlen(file->hash) == 2 * SHA256_DIGEST_SIZE ? &nettle_sha256 : &nettle_sha1;
    AUTO_FREE void *state = allocate(1, hash->context_size);
    hash->init(state);
    if (hash == &nettle_sha1) {
        AUTO_FREE char *header = string_format("blob %" PRId64, file->size);
        hash->update(state, strlen(header) + 1, (const uint8_t *)header);
    }
    AUTO_CLOSE int descriptor = open_optional(path, O_RDONLY, 0);
    AUTO_FREE uint8_t *block = allocate(MIB, 1);
    for (int64_t at = 0; at < file->size; at += MIB) {
        Error unreadable;
        int64_t count = min64(MIB, file->size - at);
        if (!read_at(descriptor, path, at, block, count, &unreadable))
            return false;
        hash->update(state, count, block);
    }
    char hex[sizeof file->hash] = "";
    hash->digest(state, hash->digest_size, block);
    base16_encode_update(hex, hash->digest_size, block);
    return equal(hex, file->hash);
}

static bool fetch_rest(Download *self, Error *err)
{
    HttpGet *get = &self->get;
    int64_t size = self->file->size, available = disk_free_bytes(disk_system(), self->partial_path);
    if (size - get->received > available)
        return failure(err, "%s needs %s, but only %s is free at %s; HF_HOME moves the cache", get->what,
                       human_bytes(size - get->received).text, human_bytes(available).text, self->partial_path);
    AUTO(DiskFile) *partial = self->partial = disk_open(disk_system(), self->partial_path, err);
    bool fetched = partial && (get->received == size || repo_get(self->repo, get, err));
    free(TAKE(get->next_page));
    return fetched && disk_sync(partial, err);
}

/* A wrong checksum gets one more try from the start: the kept part may be what a power cut left. */
static bool fetch_verified(Download *self, Error *err)
{
    for (int tries = 0; tries < 2; tries++) {
        if (path_size(self->partial_path) > self->file->size)
            unlink(self->partial_path);
        self->get.received = max64(path_size(self->partial_path), 0);
        if (!fetch_rest(self, err))
            return false;
        if (hash_matches(self->partial_path, self->file))
            return disk_rename(disk_system(), self->partial_path, self->path, err);
        unlink(self->partial_path);
        if (has_size(self->path, self->file->size)) /* the lock excluded nobody, and the winner removed our draft */
            return true;
    }
    return failure(err, "%s arrived twice with the wrong checksum, and was not kept", self->get.what);
}

static bool fetch(Download *self, Error *err)
{
    if (self->file->size >= SHOWN_FROM)
        report_note(self->repo->reporter, "fetching %s (%s)", self->get.what, human_bytes(self->file->size).text);
    AUTO_FREE char *draft = draft_claim(self->path, true);
    self->partial_path = draft;
    Error problem;
    if (fetch_verified(self, &problem) || has_size(self->path, self->file->size)) {
        drafts_remove(self->path);
        return true;
    }
    draft_abandon(self->path, draft);
    *err = problem;
    return false;
}

static bool wait_for_lock(Download *self, int lock, Error *err)
{
    for (; thread_group_flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; usleep(20000))
        if (!keep_going(&self->get))
            return failure(err, "the fetching of %s was cancelled", self->get.what);
    return true;
}

static bool make_parent(const char *path, Error *err)
{
    AUTO_FREE char *parent = path_parent(path);
    return disk_make_path(disk_system(), parent, err);
}

bool repo_download(const Repo *repo, const HubFile *file, const char *path, const char *lock_path,
                   const atomic_bool *cancel, Error *err)
{
    if (has_size(path, file->size))
        return true;
    AUTO_FREE char *encoded = url_encoded(file->path, "/");
    AUTO_FREE char *url = string_format("%s/%s%s/resolve/%s/%s", repo->endpoint,
                                        repo->kind == REPO_DATASET ? "datasets/" : "", repo->id, repo->commit, encoded);
    AUTO_FREE char *what = string_format("%s of %s", file->path, repo->id);
    if (file->size > LARGEST_FILE)
        return refuse(err,
                      "%s is over 50 GB, which the hub serves only through Xet; fetch it with `hf download`, "
                      "whose cache pawl reads",
                      what);
    Download download = {
        .get = {.url = url, .what = what, .receive = receive, .keep_going = keep_going},
        .repo = repo,
        .file = file,
        .cancel = cancel,
        .path = path,
        .started = machine_seconds(),
        .resumed_at = draft_progress(path),
    };
    if (!make_parent(path, err) || !make_parent(lock_path, err))
        return false;
    AUTO_CLOSE int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (lock < 0)
        return failure_errno(err, "cannot open %s", lock_path);
    bool done = wait_for_lock(&download, lock, err) && (has_size(path, file->size) || fetch(&download, err));
    if (done)
        show_progress(&download, file->size);
    return done;
}
