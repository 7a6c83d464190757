/* A name is resolved in steps: find the files that it reaches, open the archives and workbooks among them
 * (file_search.h, workbooks.h), pair parallel files (parallel_files.h), choose the data (selection.h), and sort that
 * into splits (split_names.h). */
#include "data/sources/listing/listing.h"

#include "base/checksum.h"
#include "base/files.h"
#include "data/sources/archive.h"
#include "data/sources/index_file.h"
#include "data/sources/listing/file_search.h"
#include "data/sources/listing/parallel_files.h"
#include "data/sources/listing/selection.h"
#include "data/sources/listing/workbooks.h"

void listing_free(Listing *listing)
{
    for (int kind = 0; kind < NAME_KINDS; kind++)
        data_files_free(&listing->files[kind]);
    data_files_free(&listing->left_out);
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

static bool find_on_hub(FileSearch *search, Error *err)
{
    const HubDataset *dataset = open_pinned(search->name, search->context, err);
    if (!dataset)
        return false;
    AUTO_FREE char *root = string_format("hf://datasets/%s/", dataset->id);
    Asked asked = dataset->by_folder ? ASKED_BY_FOLDER : asked_by(search->name);
    for (int64_t i = 0; i < dataset->files.count; i++) {
        const HubFile *file = &dataset->files.items[i];
        AUTO_FREE char *path = path_join(root, file->path);
        DataFile shard = {.path = path, .size = file->size, .dataset = dataset, .shard = i};
        shard.hash = checksum_of(file->hash, (int64_t)strlen(file->hash));
        if (!is_hidden(file->path))
            found_files_add(&search->found, &shard, asked);
    }
    search->is_folder = dataset->by_folder;
    search->root_length = (int64_t)(strlen(root) + strlen(dataset->folder)) + (*dataset->folder != '\0');
    return true;
}

static bool pair_files(FileSearch *search, Error *err)
{
    /* With several braces, as in {train,valid}.{en,de}, the last give the direction. */
    const char *braces = path_exists(search->name) ? NULL : find_braces(search->name);
    while (braces && find_braces(braces + 1))
        braces = find_braces(braces + 1);
    AUTO_FREE char *source = braces ? string_format("%.*s", (int)strcspn(braces + 1, "}"), braces + 1) : NULL;
    char *comma = source ? strchr(source, ',') : NULL;
    PairSearch pairs = {search->name, search->is_folder, search->root_length, .members = &search->members};
    if (comma && comma > source && comma[1] && !strchr(comma + 1, ',') && !is_split_keyword(comma + 1)) {
        *comma = '\0';
        pairs.direction = (StatedDirection){source, comma + 1};
    }
    found_files_sort(&search->members);
    found_files_assign_roles(&search->found, search->root_length, FILE_OTHER_TEXT);
    return pair_parallel_files(&search->found, &pairs, err);
}

static bool choose_files(FileSearch *search, Error *err)
{
    FoundFiles *found = &search->found;
    if (!open_found_archives(search, err) || !open_found_workbooks(search, err))
        return false;
    for (int64_t i = 0; i < found->count; i++)
        if (found->items[i].asked < ASKED_BY_SUFFIX && !found->items[i].is_absent && !found->items[i].left_out)
            found_file_sniff(&found->items[i], search->context->encoding);
    if (search->context->pairs && !pair_files(search, err))
        return false;
    select_data_files(found, search->root_length, search->context);
    if (!report_left_out(found, search->name, search->is_folder || is_archive_name(search->name), search->context, err))
        return false;
    found_files_assign_roles(found, search->root_length, FILE_ARCHIVE);
    return true;
}

static void fill_listing(const FileSearch *search, Listing *listing)
{
    const FoundFiles *found = &search->found;
    /* `datasets` counts eval as a test set. Where there is no other validation set, users mean it as that. */
    NameKind kinds[] = {
        [ROLE_VALIDATION] = NAMED_VALIDATION, [ROLE_EVALUATION] = NAMED_VALIDATION, [ROLE_TESTING] = NAMED_TEST};
    for (int64_t i = 0; i < found->count; i++)
        if (!found->items[i].left_out && found->items[i].role == ROLE_VALIDATION)
            kinds[ROLE_EVALUATION] = NAMED_TEST;
    for (int64_t i = 0; i < found->count; i++) {
        const FoundFile *next = &found->items[i];
        if (!next->left_out)
            data_files_add(&listing->files[search->root_length > 0 ? kinds[next->role] : NAMED_PLAINLY], &next->file);
        else if (is_worth_reporting(next))
            data_files_add(&listing->left_out, &next->file);
    }
    listing->root_length = search->root_length;
    listing->is_folder = search->is_folder;
}

bool listing_find(const char *path, HubSets *context, Listing *listing, Error *err)
{
    if (starts_with(path, "http://") || starts_with(path, "https://"))
        return refuse(
            err, "%s is a web address: download it first, or write hf://datasets/OWNER/NAME/FILES for the hub", path);
    if (is_bucket_path(path) && !hub_is_url(path))
        return refuse_bucket_path(path, ".", err);
    if (is_index_file(path) && is_file(path))
        return index_file_read(path, &listing->files[NAMED_PLAINLY], err);
    AUTO_FILE_SEARCH search = {.name = path, .context = context};
    if (!(hub_is_url(path) ? find_on_hub(&search, err) : find_locally(&search, err)))
        return false;
    found_files_sort(&search.found);
    if (!context->unfiltered && !choose_files(&search, err))
        return false;
    fill_listing(&search, listing);
    return true;
}
