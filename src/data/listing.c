#include "data/listing.h"

#include <fnmatch.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/bucket.h"
#include "base/checksum.h"
#include "base/files.h"
#include "base/words.h"
#include "data/index_file.h"
#include "data/records.h"

#define WILDCARDS "*?["
#define KNOWN_FORMATS "text, JSON, CSV, TSV or Parquet"

void listing_free(Listing *listing)
{
    for (int kind = 0; kind < NAME_KINDS; kind++)
        data_files_free(&listing->files[kind]);
    data_files_free(&listing->left_out);
}

static bool is_one_of(const char *word, size_t length, const char *const *words)
{
    for (; *words; words++)
        if (strlen(*words) == length && strncasecmp(word, *words, length) == 0)
            return true;
    return false;
}

static size_t word_length(const char *text)
{
    const unsigned char *end = (const unsigned char *)text;
    while (*end >= 0x80 || ((*end | 0x20) >= 'a' && (*end | 0x20) <= 'z'))
        end++;
    return (const char *)end - text;
}

/* Whole words count, so that latest.txt is no test. */
static NameKind kind_of(const char *path)
{
    static const char *const validation[] = {"validation", "valid", "val", "dev", NULL}, *const test[] = {"test", NULL};
    NameKind kind = NAMED_PLAINLY;
    for (const char *word = path; *word; word += max64(word_length(word), 1)) {
        if (is_one_of(word, word_length(word), test))
            return NAMED_TEST;
        if (is_one_of(word, word_length(word), validation))
            kind = NAMED_VALIDATION;
    }
    return kind;
}

/* Files that travel with a data set and describe it. */
static bool is_paperwork(const char *name)
{
    static const char *const words[] = {"readme", "license",   "licence",  "licenses",  "copying",
                                        "notice", "changelog", "citation", "checksums", NULL};
    static const char *const names[] = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json",
                                        NULL};
    size_t stem = strcspn(name, ".");
    bool shouted = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == word_length(name); /* LICENSE-MIT.txt */
    return is_one_of(name, shouted ? word_length(name) : stem, words) || is_one_of(name, strlen(name), names);
}

/* A run, model or vocabulary, which may well be written below the data: its JSON files must not join the corpus. */
static bool is_output(const char *folder)
{
    return folder_has(folder, ".pawl-run") ||
           (folder_has(folder, "config.yaml") && folder_has(folder, "metrics.jsonl")) ||
           folder_has(folder, "generation_config.json") || folder_has(folder, "tokenizer_config.json");
}

/* The folders that a search is inside, so that a link back to one of them is not followed. */
typedef struct Trail {
    struct stat folder;
    const struct Trail *outer;
} Trail;

static bool on_trail(const Trail *trail, const struct stat *folder)
{
    for (; trail; trail = trail->outer)
        if (trail->folder.st_dev == folder->st_dev && trail->folder.st_ino == folder->st_ino)
            return true;
    return false;
}

static bool search_folder(const char *folder, const char *pattern, const Trail *trail, DataFiles *found, Error *err);

/* Adds what matches `pattern` at or below `path`. An empty pattern matches a file, or all the data in a folder. */
static bool search(const char *path, const char *pattern, const Trail *trail, DataFiles *found, Error *err)
{
    Trail here = {.outer = trail};
    if (stat(path, &here.folder) != 0) /* a link to nothing matters only if it stands for data */
        return !records_known_suffix(path) || refuse_errno(err, "cannot open %s", path);
    if (S_ISDIR(here.folder.st_mode))
        return on_trail(trail, &here.folder) || (trail && is_output(path)) ||
               search_folder(path, pattern, &here, found, err);
    if (S_ISREG(here.folder.st_mode) && !*pattern)
        data_files_add(found, &(DataFile){.path = (char *)path, .size = here.folder.st_size});
    return true;
}

static bool search_folder(const char *folder, const char *pattern, const Trail *trail, DataFiles *found, Error *err)
{
    size_t length = strcspn(pattern, "/");
    AUTO_FREE char *part = string_format("%.*s", (int)length, pattern);
    const char *rest = pattern + length + strspn(pattern + length, "/");
    bool any_depth = equal(part, "**");
    if (any_depth && !search_folder(folder, rest, trail, found, err))
        return false;
    if (any_depth && !*rest)
        return true;

    AUTO_STRINGS names = {0};
    if (!list_folder(folder, &names, err))
        return false;
    for (int64_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (fnmatch(*part ? part : "*", name, FNM_PERIOD) != 0 || is_paperwork(name) || equal(name, "__MACOSX"))
            continue;
        AUTO_FREE char *path = path_join(folder, name);
        if (!*part && !records_known_suffix(name) && !is_folder(path))
            continue;
        if (!search(path, any_depth ? pattern : rest, trail, found, err))
            return false;
    }
    return true;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const DataFile *)a)->path, ((const DataFile *)b)->path);
}

/* A glob such as folder/[a-z]* also catches pictures and scripts: beside files that we know as data, those are left. */
static void sort_into(Listing *listing, DataFiles *found)
{
    qsort(found->items, found->count, sizeof *found->items, by_path);
    bool any_known = false;
    for (int64_t i = 0; i < found->count; i++)
        any_known |= records_known_suffix(found->items[i].path);
    for (int64_t i = 0; i < found->count; i++) {
        const DataFile *file = &found->items[i];
        bool repeated = i > 0 && equal(file->path, file[-1].path);
        if (!repeated && (!any_known || records_known_suffix(file->path)))
            data_files_add(&listing->files[kind_of(file->path + listing->root_length)], file);
    }
}

static bool find_in_folder(const char *folder, Listing *listing, Error *err)
{
    AUTO_DATA_FILES found = {0};
    if (!search(folder, "", NULL, &found, err))
        return false;
    if (found.count == 0)
        return refuse(err, "the folder %s holds no " KNOWN_FORMATS " file; name files with other suffixes by a glob",
                      folder);
    listing->is_folder = true;
    listing->root_length = strlen(folder) + !ends_with(folder, "/");
    sort_into(listing, &found);
    return true;
}

static bool find_by_glob(const char *glob, Listing *listing, Error *err)
{
    const char *pattern = glob + strcspn(glob, WILDCARDS);
    while (pattern > glob && pattern[-1] != '/')
        pattern--;
    AUTO_FREE char *root = pattern == glob ? string_copy("./") : string_format("%.*s", (int)(pattern - glob), glob);
    AUTO_DATA_FILES found = {0};
    if (is_folder(root) && !search(root, pattern, NULL, &found, err))
        return false;
    if (found.count == 0)
        return refuse(err, "no file matches %s", glob);
    listing->root_length = strlen(root);
    sort_into(listing, &found);
    return true;
}

void hub_sets_free(HubSets *hub)
{
    for (int64_t i = 0; i < hub->open.count; i++)
        hub_dataset_close(hub->open.items[i]);
    free(hub->open.items);
    for (int64_t i = 0; i < hub->archives.count; i++)
        cache_release(hub->archives.items[i]);
    free(hub->archives.items);
    json_free(hub->commits);
}

/* "allenai/c4", with the revision if the address names one. */
static char *repository_of(const char *url)
{
    static const char scheme[] = "hf://datasets/";
    const char *owner = starts_with(url, scheme) ? url + strlen(scheme) : url;
    const char *name = owner + strcspn(owner, "/");
    name += *name == '/';
    return string_format("%.*s", (int)(name + strcspn(name, "/") - owner), owner);
}

static const HubDataset *open_pinned(const char *url, HubSets *hub, Error *err)
{
    AUTO_FREE char *repository = repository_of(url);
    const char *commit = json_as_string(json_get(hub->commits, repository), NULL);
    HubDataset *dataset = hub_dataset_open(url, commit, hub->reporter, err);
    if (!dataset)
        return NULL;
    ARRAY_PUSH(&hub->open, dataset);
    hub->commits = hub->commits ? hub->commits : json_new_object();
    json_set(hub->commits, repository, json_new_string(dataset->commit));
    return dataset;
}

static bool find_on_hub(const char *url, HubSets *hub, Listing *listing, Error *err)
{
    const HubDataset *dataset = open_pinned(url, hub, err);
    if (!dataset)
        return false;
    AUTO_FREE char *root = string_format("hf://datasets/%s/", dataset->id);
    AUTO_DATA_FILES found = {0};
    for (int64_t i = 0; i < dataset->files.count; i++) {
        const HubFile *file = &dataset->files.items[i];
        AUTO_FREE char *path = path_join(root, file->path);
        const char *name = strrchr(path, '/') + 1;
        if (strstr(path, "/.") || is_paperwork(name) || (dataset->by_folder && !records_known_suffix(name)))
            continue;
        uint64_t hash = checksum_of(file->hash, strlen(file->hash));
        data_files_add(&found,
                       &(DataFile){.path = path, .size = file->size, .hash = hash, .dataset = dataset, .shard = i});
    }
    if (found.count == 0)
        return refuse(err, "%s holds no " KNOWN_FORMATS " file", url);
    listing->is_folder = dataset->by_folder;
    listing->root_length = strlen(root) + strlen(dataset->folder) + (*dataset->folder != '\0');
    sort_into(listing, &found);
    return true;
}

bool listing_find(const char *path, HubSets *hub, Listing *listing, Error *err)
{
    if (hub_is_url(path))
        return find_on_hub(path, hub, listing, err);
    if (starts_with(path, "http://") || starts_with(path, "https://"))
        return refuse(
            err, "%s is a web address: download it first, or write hf://datasets/OWNER/NAME/FILES for the hub", path);
    if (is_bucket_path(path))
        return refuse_bucket_path(path, ".", err);
    struct stat status;
    if (stat(path, &status) != 0)
        return strpbrk(path, WILDCARDS) ? find_by_glob(path, listing, err) : refuse_errno(err, "cannot open %s", path);
    if (S_ISDIR(status.st_mode))
        return find_in_folder(path, listing, err);
    if (!S_ISREG(status.st_mode))
        return refuse(err, "%s is a pipe or device, which cannot be read again; save it as a file first", path);
    if (is_index_file(path))
        return index_file_read(path, &listing->files[NAMED_PLAINLY], err);
    data_files_add(&listing->files[NAMED_PLAINLY], &(DataFile){.path = (char *)path, .size = status.st_size});
    return true;
}
