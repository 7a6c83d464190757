/* hf:// addresses, written as for huggingface_hub's file system. Only the folder before a pattern's first wildcard is
 * listed, since a whole data set can take hundreds of pages. */
#include "remote/dataset.h"

#include "base/checksum.h"
#include "base/files.h"
#include "base/platform.h"
#include "base/words.h"
#include "remote/repo.h"

enum { LISTING_LIMIT = 512 * MIB };

typedef struct {
    char *id, *revision, *pattern;
} Address;

static void address_free(Address *address)
{
    free(address->id);
    free(address->revision);
    free(address->pattern);
}

bool hub_is_url(const char *path)
{
    return starts_with(path, "hf://");
}

/* The length of the first `count` parts of a path. */
static int parts_length(const char *path, int count, const char *stops)
{
    int length = strcspn(path, stops);
    while (--count > 0 && path[length] == '/')
        length += 1 + strcspn(path + length + 1, stops);
    return length;
}

static bool parse_address(const char *url, Address *address, Error *err)
{
    static const char scheme[] = "hf://datasets/";
    const char *at = starts_with(url, scheme) ? url + strlen(scheme) : "";
    address->id = string_format("%.*s", parts_length(at, 2, "/@"), at);
    at += strlen(address->id);
    if (*at == '@') {
        at++;
        bool has_slashes = starts_with(at, "refs/convert/") || starts_with(at, "refs/pr/");
        AUTO_FREE char *encoded = string_format("%.*s", parts_length(at, has_slashes ? 3 : 1, "/"), at);
        address->revision = url_decoded(encoded);
        at += strlen(encoded);
    } else {
        address->revision = string_copy("main");
    }
    address->pattern = string_copy(at + (*at == '/'));
    if (ends_with(address->pattern, "/"))
        address->pattern[strlen(address->pattern) - 1] = '\0';
    if (repo_is_id(address->id) && repo_is_revision(address->revision) &&
        (!*address->pattern || repo_is_path(address->pattern)))
        return true;
    return refuse(err, "%s should be spelt hf://datasets/OWNER/NAME[@REVISION]/FILES", url);
}

static bool resolve(Repo *repo, Error *err)
{
    bool cached = repo_resolve_cached(repo);
    if (cached && repo->offline)
        return true;
    Error problem;
    repo->attempts = cached ? 1 : HUB_ATTEMPTS;
    bool resolved = repo_resolve(repo, &problem);
    repo->attempts = HUB_ATTEMPTS;
    if (resolved)
        repo_remember_commit(repo);
    else if (cached)
        report_warning(repo->reporter, "%s; using the commit in the cache", problem.message);
    else
        *err = problem;
    return resolved || cached;
}

/* A commit never changes, so each folder is asked for once. The listing of a gated data set lacks its
 * checksums until there is a token, and so is not kept. */
static bool list_files(const Repo *repo, const char *folder, bool recursive, HubFiles *files, Error *err)
{
    AUTO_FREE char *name = string_format("listings/%s/%s-%016" PRIx64 "%s.json", repo->name, repo->commit,
                                         checksum_of(folder, strlen(folder)), recursive ? "-all" : "");
    AUTO_FREE char *path = hub_assets_path(name);
    Error absent;
    AUTO(Json) *listing = json_read_object(path, LISTING_LIMIT, &absent);
    if (listing && repo_files(repo, json_get(listing, "entries"), files, &absent))
        return true;
    hub_files_free(files);
    AUTO(Json) *fresh = json_new_object();
    const Json *entries = json_set(fresh, "entries", repo_list(repo, folder, recursive, err));
    if (!entries || !repo_files(repo, entries, files, err))
        return false;
    AUTO_FREE char *text = json_line(fresh);
    hub_remember(path, text);
    return true;
}

static bool list_matches(const Repo *repo, const char *pattern, HubDataset *dataset, Error *err)
{
    const char *slash = memrchr(pattern, '/', strcspn(pattern, "*?[")), *rest = slash ? slash + 1 : pattern;
    dataset->folder = string_format("%.*s", (int)(slash ? slash - pattern : 0), pattern);
    AUTO_HUB_FILES listed = {0};
    if (!list_files(repo, dataset->folder, strchr(rest, '/') || strstr(rest, "**"), &listed, err))
        return false;
    for (int64_t i = 0; i < listed.count; i++) {
        HubFile *file = &listed.items[i];
        if (equal(pattern, file->path) || glob_matches(pattern, file->path)) {
            ARRAY_PUSH(&dataset->files, *file);
            file->path = NULL;
        }
    }
    return true;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const HubFile *)a)->path, ((const HubFile *)b)->path);
}

static bool find_files(const Repo *repo, const char *pattern, HubDataset *dataset, Error *err)
{
    if (*pattern && !list_matches(repo, pattern, dataset, err))
        return false;
    dataset->by_folder = dataset->files.count == 0 && !strpbrk(pattern, "*?[");
    if (dataset->by_folder) {
        free(dataset->folder);
        dataset->folder = string_copy(pattern);
        if (!list_files(repo, pattern, true, &dataset->files, err))
            return false;
    }
    if (dataset->files.count == 0)
        return refuse(err, "no file of the hub's dataset %s matches \"%s\"", repo->id, pattern);
    qsort(dataset->files.items, dataset->files.count, sizeof(HubFile), by_path);
    return true;
}

HubDataset *hub_dataset_open(const char *url, const char *commit, Reporter *reporter, Error *err)
{
    __attribute__((cleanup(address_free))) Address address = {0};
    if (!parse_address(url, &address, err))
        return NULL;
    AUTO(Repo) *repo = repo_new(REPO_DATASET, address.id, commit ? commit : address.revision, reporter);
    if (commit && !*repo->commit) {
        refuse(err, "\"%s\" is not a commit of %s", commit, url);
        return NULL;
    }
    AUTO(HubDataset) *dataset = NEW(HubDataset);
    if (!resolve(repo, err) || !find_files(repo, address.pattern, dataset, err))
        return NULL;
    dataset->id = string_copy(repo->id);
    memcpy(dataset->commit, repo->commit, sizeof dataset->commit);
    return TAKE(dataset);
}

void hub_dataset_close(HubDataset *dataset)
{
    if (!dataset)
        return;
    hub_files_free(&dataset->files);
    free(dataset->folder);
    free(dataset->id);
    free(dataset);
}
