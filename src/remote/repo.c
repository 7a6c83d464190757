/* The cache is huggingface_hub's, and either may fill it for the other:
 *
 *     models--OWNER--NAME/refs/REVISION            the commit, with no newline
 *                         blobs/HASH               a file's contents
 *                         snapshots/COMMIT/FILE    a link to its blob, or a copy where there are no links
 *     .locks/models--OWNER--NAME/HASH.lock         under flock() while the blob is fetched */
#include "remote/repo.h"

#include <unistd.h>

#include "base/disk.h"
#include "base/files.h"
#include "base/words.h"
#include "remote/draft.h"

enum {
    PAGE_LIMIT = 64 * MIB,
    MOST_ENTRIES = 1000000, /* of one listing; all of C4 has about 70,000 */
    MOST_PAGES = 20000,
};

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

static bool is_hex(const char *text, size_t length)
{
    return strlen(text) == length && strspn(text, "0123456789abcdef") == length;
}

static bool is_id_part(const char *part, size_t length)
{
    return length > 0 && length <= 96 && strspn(part, WORD_CHARACTERS "-.") == length &&
           strchr(WORD_CHARACTERS, part[0]) && strchr(WORD_CHARACTERS, part[length - 1]);
}

bool repo_is_id(const char *id)
{
    const char *slash = strchr(id, '/'), *name = slash ? slash + 1 : id;
    return (!slash || is_id_part(id, slash - id)) && is_id_part(name, strlen(name)) && !strstr(id, "--") &&
           !strstr(id, "..");
}

bool repo_is_path(const char *path)
{
    for (const char *at = path; *at; at++)
        if ((uint8_t)*at < ' ' || *at == '\\')
            return false;
    AUTO_FREE char *parts = string_format("/%s/", path);
    return !strstr(parts, "//") && !strstr(parts, "/./") && !strstr(parts, "/../");
}

bool repo_is_revision(const char *revision)
{
    return repo_is_path(revision) && !strchr(revision, ' ');
}

static const char *variable(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

/* `chosen` if it is set, or else `name` in HF_HOME. */
static char *hub_path(const char *chosen, const char *name)
{
    AUTO_FREE char *usual_home = path_join(variable("XDG_CACHE_HOME", "~/.cache"), "huggingface");
    AUTO_FREE char *usual = path_join(variable("HF_HOME", usual_home), name);
    return path_with_home(chosen ? chosen : usual);
}

char *hub_assets_path(const char *name)
{
    AUTO_FREE char *assets = hub_path(variable("HF_ASSETS_CACHE", NULL), "assets");
    return string_format("%s/pawl/%s", assets, name);
}

static bool is_on(const char *value)
{
    return word_is_among(value, strlen(value), "1 on yes true");
}

static char *first_word(const char *text)
{
    static const char space[] = " \t\r\n";
    text += strspn(text, space);
    return *text ? string_format("%.*s", (int)strcspn(text, space), text) : NULL;
}

static char *first_word_in(const char *path)
{
    AUTO_FREE Buffer contents = {0};
    Error absent;
    return read_file(path, 64 * KIB, &contents, &absent) ? first_word(contents.items) : NULL;
}

static char *find_token(void)
{
    if (is_on(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", "")))
        return NULL;
    char *token = first_word(variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN", "")));
    AUTO_FREE char *path = hub_path(variable("HF_TOKEN_PATH", NULL), "token");
    return token ? token : first_word_in(path);
}

static const char *kind_word(const Repo *repo)
{
    return repo->kind == REPO_MODEL ? "model" : "dataset";
}

static bool set_commit(Repo *repo, const char *commit)
{
    if (!commit || !is_hex(commit, sizeof repo->commit - 1))
        return false;
    memcpy(repo->commit, commit, sizeof repo->commit);
    return true;
}

Repo *repo_new(RepoKind kind, const char *id, const char *revision, Reporter *reporter)
{
    Repo *repo = NEW(Repo);
    *repo = (Repo){
        .kind = kind,
        .id = string_copy(id),
        .revision = string_copy(revision),
        .endpoint = string_copy(variable("HF_ENDPOINT", "https://huggingface.co")),
        .token = find_token(),
        .offline = is_on(variable("HF_HUB_OFFLINE", variable("TRANSFORMERS_OFFLINE", ""))),
        .cache = hub_path(variable("HF_HUB_CACHE", variable("HUGGINGFACE_HUB_CACHE", NULL)), "hub"),
        .attempts = HUB_ATTEMPTS,
        .reporter = reporter,
    };
    while (ends_with(repo->endpoint, "/"))
        repo->endpoint[strlen(repo->endpoint) - 1] = '\0';
    int owner = strcspn(id, "/");
    repo->name = string_format("%ss--%.*s%s%s", kind_word(repo), owner, id, id[owner] ? "--" : "",
                               id[owner] ? id + owner + 1 : "");
    set_commit(repo, revision);
    return repo;
}

void repo_free(Repo *repo)
{
    if (!repo)
        return;
    free(repo->id);
    free(repo->revision);
    free(repo->endpoint);
    free(repo->token);
    free(repo->name);
    free(repo->cache);
    free(repo);
}

char *repo_snapshot_path(const Repo *repo, const char *path)
{
    return string_format("%s/%s/snapshots/%s%s%s", repo->cache, repo->name, repo->commit, *path ? "/" : "", path);
}

/* The hub answers 401 to an expired token, even for a public repository. */
static bool get_without_token(const Repo *repo, HttpGet *get, Error *err)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    get->token = NULL;
    if (!http_get(get, err))
        return false;
    if (!atomic_flag_test_and_set(&warned))
        report_warning(repo->reporter, "the hub rejected the token (HF_TOKEN), so %s is read without one", repo->id);
    return true;
}

bool repo_get(const Repo *repo, HttpGet *get, Error *err)
{
    if (repo->offline)
        return refuse(err, "%s is not in the cache, and HF_HUB_OFFLINE forbids fetching it", get->what);
    /* The address of a next page comes from the server, and may be anywhere. */
    bool at_hub = starts_with(get->url, repo->endpoint) && get->url[strlen(repo->endpoint)] == '/';
    get->token = at_hub ? repo->token : NULL;
    get->attempts = repo->attempts;
    get->reporter = repo->reporter;
    Error problem;
    if (http_get(get, &problem) || (get->status == 401 && get->token && get_without_token(repo, get, &problem)))
        return true;
    *err = problem;
    if (get->status == 404)
        return refuse(err, "the hub has no %s (404); check the spelling", get->what);
    if (get->status == 401 || get->status == 403)
        return refuse(err, "the hub refused %s (%ld): it does not exist, or it is private or gated and %s", get->what,
                      get->status, repo->token ? "the token (HF_TOKEN) gives no access to it" : "needs HF_TOKEN");
    return false;
}

typedef struct {
    HttpGet get;
    Buffer body;
} Page;

static bool page_receive(HttpGet *get, const void *bytes, int64_t count, Error *err)
{
    Buffer *body = &((Page *)get)->body;
    body->count = get->received;
    buffer_append(body, bytes, count);
    return body->count <= PAGE_LIMIT ||
           failure(err, "the hub's answer on %s is larger than %s", get->what, human_bytes(PAGE_LIMIT).text);
}

/* Replaces `*url` with that of the next page, or NULL. */
static Json *get_json(const Repo *repo, char **url, const char *what, JsonType kind, Error *err)
{
    Page page = {.get = {.url = *url, .what = what, .receive = page_receive}};
    buffer_append(&page.body, "", 0);
    bool answered = repo_get(repo, &page.get, err);
    AUTO_FREE Buffer body = page.body;
    free(*url);
    *url = page.get.next_page;
    if (!answered)
        return NULL;
    AUTO(Json) *json = NULL;
    if (json_parse(body.items, body.count, &json, NULL, err) && json_kind(json) == kind)
        return TAKE(json);
    failure(err, "the answer on %s is not the hub's JSON; check HF_ENDPOINT and any proxy", what);
    return NULL;
}

bool repo_resolve(Repo *repo, Error *err)
{
    if (set_commit(repo, repo->revision))
        return true;
    AUTO_FREE char *revision = url_encoded(repo->revision, "");
    AUTO_FREE char *url =
        string_format("%s/api/%ss/%s/revision/%s?expand=sha", repo->endpoint, kind_word(repo), repo->id, revision);
    bool usual = equal(repo->revision, "main");
    AUTO_FREE char *what =
        string_format("%s %s%s%s", kind_word(repo), repo->id, usual ? "" : "@", usual ? "" : repo->revision);
    AUTO(Json) *answer = get_json(repo, &url, what, JSON_OBJECT, err);
    return answer && (set_commit(repo, json_as_string(json_get(answer, "sha"), NULL)) ||
                      failure(err, "the hub's answer on %s names no commit", what));
}

static char *reference_path(const Repo *repo)
{
    return string_format("%s/%s/refs/%s", repo->cache, repo->name, repo->revision);
}

bool repo_resolve_cached(Repo *repo)
{
    AUTO_FREE char *path = reference_path(repo), *commit = first_word_in(path);
    return set_commit(repo, repo->revision) || set_commit(repo, commit);
}

void hub_remember(const char *path, const char *text)
{
    Disk *disk = disk_system();
    Error ignored;
    AUTO_FREE char *folder = path_parent(path), *draft = draft_claim(path, false);
    AUTO(DiskFile) *file = disk_make_path(disk, folder, &ignored) ? disk_open(disk, draft, &ignored) : NULL;
    if (file && !(disk_write(file, 0, text, strlen(text), &ignored) && disk_sync(file, &ignored) &&
                  disk_rename(disk, draft, path, &ignored)))
        disk_remove(disk, draft, &ignored);
}

void repo_remember_commit(const Repo *repo)
{
    AUTO_FREE char *path = reference_path(repo), *known = first_word_in(path);
    if (!equal(repo->revision, repo->commit) && !(known && equal(known, repo->commit)))
        hub_remember(path, repo->commit);
}

Json *repo_list(const Repo *repo, const char *folder, bool recursive, Error *err)
{
    const char *slash = *folder ? "/" : "";
    AUTO_FREE char *encoded = url_encoded(folder, "");
    AUTO_FREE char *url =
        string_format("%s/api/%ss/%s/tree/%s%s%s?recursive=%s&expand=false", repo->endpoint, kind_word(repo), repo->id,
                      repo->commit, slash, encoded, recursive ? "true" : "false");
    AUTO_FREE char *what = string_format("%s %s@%.7s%s%s", kind_word(repo), repo->id, repo->commit, slash, folder);
    AUTO(Json) *entries = json_new_array();
    for (int pages = 0; url; pages++) {
        if (pages == MOST_PAGES || json_length(entries) > MOST_ENTRIES) {
            refuse(err, "%s lists more than %d files or %d pages; name one of its folders", what, MOST_ENTRIES,
                   MOST_PAGES);
            return NULL;
        }
        AUTO(Json) *page = get_json(repo, &url, what, JSON_ARRAY, err);
        if (!page)
            return NULL;
        for (int64_t i = 0; i < json_length(page); i++)
            json_push(entries, json_clone(json_at(page, i)));
    }
    return TAKE(entries);
}

bool repo_files(const Repo *repo, const Json *entries, HubFiles *files, Error *err)
{
    for (int64_t i = 0; i < json_length(entries); i++) {
        const Json *entry = json_at(entries, i), *large = json_get(entry, "lfs");
        if (!equal(json_as_string(json_get(entry, "type"), ""), "file"))
            continue;
        const char *path = json_as_string(json_get(entry, "path"), "");
        if (!repo_is_path(path)) {
            AUTO_FREE char *quoted = json_line(json_get(entry, "path"));
            return refuse(err, "%s lists a file whose name leaves its folder: %s", repo->id, quoted);
        }
        const char *hash = json_as_string(json_get(large ? large : entry, "oid"), "");
        HubFile file = {.size = json_as_integer(json_get(entry, "size"), -1)};
        if (!is_hex(hash, large ? 64 : 40) || file.size < 0 || file.size > 1024 * GIB)
            return refuse(err, "the hub gives no size or checksum for %s of %s; if that is gated, set HF_TOKEN", path,
                          repo->id);
        file.path = string_copy(path);
        memcpy(file.hash, hash, strlen(hash));
        ARRAY_PUSH(files, file);
    }
    return true;
}

void hub_files_free(HubFiles *files)
{
    for (int64_t i = 0; i < files->count; i++)
        free(files->items[i].path);
    free(files->items);
    *files = (HubFiles){0};
}
