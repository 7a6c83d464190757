/* One repository on the hub: where it and its cache are, what it lists, and downloads from it. */
#pragma once

#include <stdatomic.h>

#include "base/json.h"
#include "remote/dataset.h"
#include "remote/http.h"

typedef enum { REPO_MODEL, REPO_DATASET } RepoKind;

enum { HUB_ATTEMPTS = 5 }; /* about four seconds */

typedef struct {
    RepoKind kind;
    char *id, *revision;
    char commit[41]; /* empty until resolved, unless the revision is one */

    char *endpoint, *token;
    bool offline;
    char *name;   /* "models--owner--name" */
    char *cache;  /* huggingface_hub's cache, which holds a folder of that name */
    int attempts; /* for each request */
    Reporter *reporter;
} Repo;

bool repo_is_id(const char *id);
bool repo_is_revision(const char *revision);

/* Whether `path` stays inside the folder that it is joined to, and can be printed. */
bool repo_is_path(const char *path);

/* Reads the environment as huggingface_hub does. */
Repo *repo_new(RepoKind kind, const char *id, const char *revision, Reporter *reporter);
void repo_free(Repo *repo);
DEFINE_AUTO(Repo, repo_free)

/* The folder that huggingface_hub sets aside for pawl's own files, joined with `name`. */
char *hub_assets_path(const char *name);

/* `path` among the commit's files in the cache. */
char *repo_snapshot_path(const Repo *repo, const char *path);

/* http_get() with the repo's token and attempts, and with helpful messages for the hub's HTTP errors. */
bool repo_get(const Repo *repo, HttpGet *get, Error *err);

/* The revision's commit: from the hub, or as the cache last saw it. */
bool repo_resolve(Repo *repo, Error *err);
bool repo_resolve_cached(Repo *repo);
void repo_remember_commit(const Repo *repo);

/* Replaces a small file of the cache atomically. Nothing depends on it: the cache may be read-only. */
void hub_remember(const char *path, const char *text);

/* The entries of a folder at the commit, as the hub's array. */
Json *repo_list(const Repo *repo, const char *folder, bool recursive, Error *err);

/* Adds the files among such entries to `files`, checking every name and hash. */
bool repo_files(const Repo *repo, const Json *entries, HubFiles *files, Error *err);
void hub_files_free(HubFiles *files);
#define AUTO_HUB_FILES __attribute__((cleanup(hub_files_free))) HubFiles

bool has_size(const char *path, int64_t size);

/* Downloads `file` to `path`, atomically and with its checksum verified, unless it is there. Whoever holds `lock_path`
 * does the work while others wait; what an earlier attempt left is kept. Setting `*cancel`, if
 * given, makes it fail within a second. */
bool repo_download(const Repo *repo, const HubFile *file, const char *path, const char *lock_path,
                   const atomic_bool *cancel, Error *err);
