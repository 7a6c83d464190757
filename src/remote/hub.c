/* Which of a model's files pawl needs, and when the cache can stand in for the hub. */
#include "remote/hub.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/disk.h"
#include "base/files.h"
#include "base/words.h"
#include "remote/draft.h"
#include "remote/repo.h"

enum { INDEX_LIMIT = 64 * MIB, SMALL_FILE_LIMIT = 4 * MIB };

#define CHAT_TEMPLATES "additional_chat_templates"

static const char *const descriptions[] = {
    "spiece.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
    "tokenizer.json",
    "vocab.json",
    "merges.txt",
    "vocab.txt",
    "added_tokens.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "generation_config.json",
    "config.json",
    "adapter_config.json",
    "pawl-base.json",
};

/* In order of preference. */
static const char *const weights[] = {"model.safetensors",         "model.safetensors.index.json",
                                      "pytorch_model.bin",         "pytorch_model.bin.index.json",
                                      "adapter_model.safetensors", "adapter_model.bin"};

/* Cuts `name` at its '@', and returns the revision. */
static const char *split_revision(char *name)
{
    char *at = strchr(name, '@');
    if (!at)
        return "main";
    *at = '\0';
    return at + 1;
}

bool hub_is_id(const char *name)
{
    AUTO_FREE char *id = string_copy(name);
    const char *revision = split_revision(id);
    return repo_is_id(id) && repo_is_revision(revision);
}

/* A model's folder may hold its owner's data too, so license_plates.txt must not pass. */
bool hub_is_notice(const char *name)
{
    size_t stem = strlen(name) - (ends_with(name, ".txt") ? 4 : ends_with(name, ".md") ? 3 : 0);
    bool in_capitals = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-") == stem;
    return equal(name, "README.md") || (in_capitals && strstr(name, "LICENSE")) ||
           word_is_among(name, stem, "LICENCE License license NOTICE Notice COPYING USE_POLICY");
}

/* The files that an index in the snapshot names, once for each run of tensors. Other weight files have none. */
static bool list_shards(const Repo *repo, const char *name, Strings *shards, Error *err)
{
    if (!ends_with(name, ".index.json"))
        return true;
    AUTO_FREE char *path = repo_snapshot_path(repo, name);
    AUTO(Json) *index = json_read_object(path, INDEX_LIMIT, err);
    if (!index)
        return false;
    for (JsonMember m = json_first(json_get(index, "weight_map")); m.key; m = json_next(m)) {
        const char *shard = json_as_string(m.value, "");
        if (!repo_is_path(shard) || strchr(shard, '/')) {
            AUTO_FREE char *quoted = json_line(m.value);
            return refuse(err, "%s of %s names a shard that leaves its folder: %s", name, repo->id, quoted);
        }
        if (shards->count == 0 || !equal(shard, shards->items[shards->count - 1]))
            ARRAY_PUSH(shards, string_copy(shard));
    }
    return true;
}

static bool snapshot_has(const Repo *repo, const char *name)
{
    AUTO_FREE char *path = repo_snapshot_path(repo, name);
    return is_file(path);
}

static bool snapshot_has_weights(const Repo *repo, const char *name)
{
    AUTO_STRINGS shards = {0};
    Error unusable;
    bool complete = snapshot_has(repo, name) && list_shards(repo, name, &shards, &unusable);
    for (int64_t i = 0; i < shards.count; i++)
        complete = complete && snapshot_has(repo, shards.items[i]);
    return complete;
}

static bool is_cached(Repo *repo, bool with_weights)
{
    if (!repo_resolve_cached(repo))
        return false;
    bool described = false, weighted = false;
    for (size_t i = 0; i < COUNT_OF(descriptions); i++)
        described = described || snapshot_has(repo, descriptions[i]);
    for (size_t i = 0; with_weights && i < COUNT_OF(weights); i++)
        weighted = weighted || snapshot_has_weights(repo, weights[i]);
    return with_weights ? weighted : described;
}

static const HubFile *find_file(const HubFiles *files, const char *name)
{
    for (int64_t i = 0; i < files->count; i++)
        if (equal(files->items[i].path, name))
            return &files->items[i];
    return NULL;
}

static bool copy_blob(const char *blob, const char *path, int64_t size, Error *err)
{
    AUTO_CLOSE int source = open(blob, O_RDONLY | O_CLOEXEC);
    if (source < 0)
        return failure_errno(err, "cannot open %s", blob);
    AUTO_FREE char *draft = draft_claim(path, false), *block = allocate(MIB, 1);
    AUTO(DiskFile) *copy = disk_open(disk_system(), draft, err);
    bool copied = copy;
    for (int64_t at = 0; copied && at < size; at += MIB) {
        int64_t count = min64(MIB, size - at);
        copied = read_at(source, blob, at, block, count, err) && disk_write(copy, at, block, count, err);
    }
    if (copied && disk_sync(copy, err) && disk_rename(disk_system(), draft, path, err))
        return true;
    unlink(draft);
    return false;
}

static bool fetch_file(const Repo *repo, const HubFile *file, Error *err)
{
    AUTO_FREE char *link = repo_snapshot_path(repo, file->path), *folder = path_parent(link);
    if (has_size(link, file->size))
        return true;
    AUTO_FREE char *blob = string_format("%s/%s/blobs/%s", repo->cache, repo->name, file->hash);
    AUTO_FREE char *lock = string_format("%s/.locks/%s/%s.lock", repo->cache, repo->name, file->hash);
    AUTO_FREE char *target = string_format("%s../../blobs/%s", strchr(file->path, '/') ? "../" : "", file->hash);
    if (!repo_download(repo, file, blob, lock, NULL, err) || !disk_make_path(disk_system(), folder, err))
        return false;
    if (!has_size(link, file->size) && is_file(link)) /* a damaged copy, from a cache without links */
        unlink(link);
    return symlink(target, link) == 0 || errno == EEXIST || copy_blob(blob, link, file->size, err);
}

static bool fetch_weights(const Repo *repo, const HubFiles *files, Error *err)
{
    const HubFile *file = NULL;
    for (size_t i = 0; !file && i < COUNT_OF(weights); i++)
        file = find_file(files, weights[i]);
    if (!file)
        return refuse(err, "the hub's model %s has neither model.safetensors nor pytorch_model.bin", repo->id);
    AUTO_STRINGS shards = {0};
    if (!fetch_file(repo, file, err) || !list_shards(repo, file->path, &shards, err))
        return false;
    for (int64_t i = 0; i < shards.count; i++) {
        const HubFile *shard = find_file(files, shards.items[i]);
        if (!shard)
            return refuse(err, "%s of %s names %s, which the hub does not have", file->path, repo->id, shards.items[i]);
        if (!fetch_file(repo, shard, err))
            return false;
    }
    return true;
}

/* Named chat templates are the only files that lie in a folder. */
static bool list_files(const Repo *repo, HubFiles *files, Error *err)
{
    AUTO(Json) *entries = repo_list(repo, "", false, err);
    if (!entries || !repo_files(repo, entries, files, err))
        return false;
    for (int64_t i = 0; i < json_length(entries); i++) {
        if (equal(json_as_string(json_get(json_at(entries, i), "path"), ""), CHAT_TEMPLATES)) {
            AUTO(Json) *templates = repo_list(repo, CHAT_TEMPLATES, false, err);
            return templates && repo_files(repo, templates, files, err);
        }
    }
    return true;
}

static bool is_named_template(const char *path)
{
    return starts_with(path, CHAT_TEMPLATES "/") && ends_with(path, ".jinja") &&
           strchr(path, '/') == strrchr(path, '/');
}

static bool fetch_matching(const Repo *repo, const HubFiles *files, bool (*matches)(const char *path), Error *err)
{
    for (int64_t i = 0; i < files->count; i++) {
        const HubFile *file = &files->items[i];
        if (matches(file->path) && file->size <= SMALL_FILE_LIMIT && !fetch_file(repo, file, err))
            return false;
    }
    return true;
}

static bool fetch_snapshot(Repo *repo, bool with_weights, HubCheck *check, Error *err)
{
    AUTO_HUB_FILES files = {0};
    if (!repo_resolve(repo, err) || !list_files(repo, &files, err))
        return false;
    repo->attempts = HUB_ATTEMPTS;
    bool described = false;
    for (size_t i = 0; i < COUNT_OF(descriptions); i++) {
        const HubFile *file = find_file(&files, descriptions[i]);
        if (file && !fetch_file(repo, file, err))
            return false;
        described = described || file;
    }
    if (!with_weights && !described)
        return refuse(err, "the hub's model %s has neither a config.json nor a tokenizer", repo->id);
    AUTO_FREE char *folder = repo_snapshot_path(repo, "");
    if (!fetch_matching(repo, &files, is_named_template, err) || (check && !check(repo->id, folder, err)))
        return false;
    if (with_weights && (!fetch_weights(repo, &files, err) || !fetch_matching(repo, &files, hub_is_notice, err)))
        return false;
    repo_remember_commit(repo); /* last, so that half a download never hides a whole one */
    return true;
}

char *hub_fetch_model(const char *id, bool with_weights, HubCheck *check, Reporter *reporter, Error *err)
{
    if (!hub_is_id(id)) {
        refuse(err, "%s is not a hub id, which is spelt owner/model or owner/model@revision", id);
        return NULL;
    }
    AUTO_FREE char *name = string_copy(id);
    const char *revision = split_revision(name);
    AUTO(Repo) *repo = repo_new(REPO_MODEL, name, revision, reporter);
    AUTO_FREE char *cached = is_cached(repo, with_weights) ? repo_snapshot_path(repo, "") : NULL;
    if (cached && repo->offline)
        return TAKE(cached);
    if (cached)
        repo->attempts = 1;
    Error problem;
    if (fetch_snapshot(repo, with_weights, check, &problem))
        return repo_snapshot_path(repo, "");
    if (cached)
        report_warning(reporter, "%s; using the copy in the cache", problem.message);
    else
        *err = problem;
    return TAKE(cached);
}
