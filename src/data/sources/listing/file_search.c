#include "data/sources/listing/file_search.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include "base/files.h"
#include "data/sources/archive.h"
#include "data/sources/listing/selection.h"
#include "data/sources/listing/workbooks.h"
#include "formats/compression.h"
#include "formats/records/records.h"

#define WILDCARDS "*?["
enum { MAX_NESTING = 3, MAX_ALTERNATIVES = 1024 };

void file_search_free(FileSearch *search)
{
    found_files_free(&search->found);
    found_files_free(&search->members);
}

/* Any of these in a sub-folder marks a run, model or vocabulary, which may well be written below the data. */
static bool marks_output(const char *name)
{
    return word_is_among(name, strlen(name), ".pawl-run generation_config.json tokenizer_config.json");
}

static bool is_output(const char *folder, const Strings *names)
{
    for (int64_t i = 0; i < names->count; i++)
        if (marks_output(names->items[i]) ||
            (equal(names->items[i], "config.yaml") && folder_has(folder, "metrics.jsonl")))
            return true;
    return false;
}

bool is_hidden(const char *path)
{
    AUTO_FREE char *parts = string_format("/%s/", path);
    return strstr(parts, "/.") || strstr(parts, "/__MACOSX/") || strstr(parts, "/__pycache__/");
}

/* What is still allowed below an outermost archive, so that nesting cannot multiply the limits. */
typedef struct {
    int64_t bytes, members;
    int depth;
} Allowance;

static bool add_members(HubSets *context, const DataFile *file, Asked asked, Allowance *left, FoundFiles *found,
                        Error *err);

static bool add_member(HubSets *context, const DataFile *file, const ArchiveMember *member, Asked asked,
                       Allowance *left, FoundFiles *found, Error *err)
{
    AUTO_FREE char *path = path_join(file->path, member->name);
    DataFile copy = {.path = path, .local = member->local, .size = member->size};
    copy.archive = file->archive ? file->archive : file->path;
    left->bytes -= member->size;
    if (left->bytes < 0 || --left->members < 0)
        return refuse(err, "the archives inside %s expand beyond its limit; unpack it yourself first", copy.archive);
    if (member->local && is_archive_name(path))
        return add_members(context, &copy, asked, left, found, err);
    found_files_add(found, &copy, asked)->is_absent = !member->local;
    return true;
}

/* Marks the members that lie in a sub-folder with a run or model. They are sorted, so those stand together. */
static bool *find_outputs(const UnpackedArchive *archive)
{
    const ArchiveMember *members = archive->members.items;
    bool *is_output = NEW_ARRAY(bool, archive->members.count);
    for (int64_t i = 0; i < archive->members.count; i++) {
        size_t folder = base_name(members[i].name) - members[i].name;
        if (folder == 0 || is_output[i] || !marks_output(members[i].name + folder))
            continue;
        int64_t first = i;
        while (first > 0 && strncmp(members[first - 1].name, members[i].name, folder) == 0)
            first--;
        while (first < archive->members.count && strncmp(members[first].name, members[i].name, folder) == 0)
            is_output[first++] = true;
    }
    return is_output;
}

static bool add_members(HubSets *context, const DataFile *file, Asked asked, Allowance *left, FoundFiles *found,
                        Error *err)
{
    if (left->depth == MAX_NESTING)
        return refuse(err, "%s is an archive inside %d others; unpack them yourself first", file->path, MAX_NESTING);
    ArchiveRequest request = {data_file_local(file), file->path,    left->bytes,
                              context->cache_limit,  is_media_name, context->reporter};
    AUTO_UNPACKED_ARCHIVE archive = {0};
    if (!unpack_archive(&request, &archive, err))
        return false;
    ARRAY_PUSH(&context->archives, TAKE(archive.entry));
    AUTO_FREE bool *in_output = find_outputs(&archive);
    left->depth++;
    for (int64_t i = 0; i < archive.members.count; i++)
        if (!in_output[i] && !is_hidden(archive.members.items[i].name) &&
            !add_member(context, file, &archive.members.items[i], asked, left, found, err))
            return false;
    left->depth--;
    return true;
}

static bool open_archive(HubSets *context, const DataFile *file, Asked asked, FoundFiles *found, Error *err)
{
    Allowance left = {.bytes = archive_size_limit(file->size), .members = MAX_ARCHIVE_MEMBERS};
    return add_members(context, file, asked, &left, found, err);
}

/* Adds the members that match `pattern`, or that lie in a folder which does. */
static bool search_archive(FileSearch *search, const DataFile *file, const char *pattern, Error *err)
{
    int64_t first = search->members.count;
    if (!open_archive(search->context, file, ASKED_BY_FOLDER, &search->members, err))
        return false;
    AUTO_FREE char *below = path_join(pattern, "**");
    for (int64_t i = first; i < search->members.count; i++) {
        const FoundFile *member = &search->members.items[i];
        const char *name = member->file.path + strlen(file->path) + 1;
        bool matches = equal(pattern, name) || glob_matches(pattern, name);
        if (matches || glob_matches(below, name))
            found_files_add(&search->found, &member->file, matches ? search->asked : ASKED_BY_FOLDER)->is_absent =
                member->is_absent;
    }
    return true;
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

static bool search_folder(FileSearch *search, const char *folder, const Strings *names, const char *pattern,
                          const Trail *trail, Error *err);

/* Adds what matches `pattern` at or below `path`. An empty pattern matches a file, or everything in a folder. */
static bool search_path(FileSearch *search, const char *path, const char *pattern, Asked asked, const Trail *trail,
                        Error *err)
{
    Trail here = {.outer = trail};
    if (stat(path, &here.folder) != 0) /* a link to nothing matters only if it stands for data */
        return *pattern || !records_known_suffix(path) || records_is_prose_or_code(path) ||
               refuse_errno(err, "cannot open %s", path);
    if (S_ISREG(here.folder.st_mode) && !*pattern)
        found_files_add(&search->found, &(DataFile){.path = (char *)path, .size = here.folder.st_size}, asked);
    if (!S_ISDIR(here.folder.st_mode) || on_trail(trail, &here.folder))
        return true;
    AUTO_STRINGS names = {0};
    return list_folder(path, &names, err) &&
           ((trail && is_output(path, &names)) || search_folder(search, path, &names, pattern, &here, err));
}

static bool search_folder(FileSearch *search, const char *folder, const Strings *names, const char *pattern,
                          const Trail *trail, Error *err)
{
    size_t length = strcspn(pattern, "/");
    AUTO_FREE char *part = string_format("%.*s", (int)length, pattern);
    const char *rest = pattern + length + strspn(pattern + length, "/");
    bool any_depth = equal(part, "**");
    if (any_depth && *rest && !search_folder(search, folder, names, rest, trail, err))
        return false;
    /* A lone * asks for what is in the folders that it matches as much as for the files beside them. */
    Asked asked = *part || search->asked == ASKED_BY_STAR ? search->asked : ASKED_BY_FOLDER;
    const char *inner = any_depth && *rest ? pattern : rest;
    for (int64_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        if (fnmatch(*part ? part : "*", name, FNM_PERIOD) != 0 || (*name == '_' && is_hidden(name)))
            continue;
        AUTO_FREE char *path = path_join(folder, name);
        bool into_archive = *inner && is_archive_name(part) && is_file(path) && !search->context->unfiltered;
        if (into_archive ? !search_archive(search, &(DataFile){.path = path, .size = path_size(path)}, inner, err)
                         : !search_path(search, path, inner, asked, trail, err))
            return false;
    }
    return true;
}

Asked asked_by(const char *glob)
{
    const char *last = base_name(glob);
    if (!last[strspn(last, "*.")])
        return *last ? ASKED_BY_STAR : ASKED_BY_FOLDER;
    return ends_with(last, "*") ? ASKED_BY_PREFIX : *last == '*' ? ASKED_BY_SUFFIX : ASKED_BY_NAME;
}

const char *find_braces(const char *glob)
{
    for (const char *open = glob; (open = strchr(open, '{')); open++) {
        size_t length = strcspn(open + 1, "{}");
        if (open[1 + length] == '}' && memchr(open + 1, ',', length))
            return open;
    }
    return NULL;
}

static bool expand_braces(const char *glob, Strings *globs)
{
    const char *open = find_braces(glob), *close = open ? strchr(open, '}') : NULL;
    if (!open)
        ARRAY_PUSH(globs, string_copy(glob));
    for (const char *at = open; open && at < close && globs->count <= MAX_ALTERNATIVES;) {
        int length = (int)strcspn(++at, ",}");
        AUTO_FREE char *one = string_format("%.*s%.*s%s", (int)(open - glob), glob, length, at, close + 1);
        expand_braces(one, globs);
        at += length;
    }
    return globs->count <= MAX_ALTERNATIVES;
}

/* The length of the longest start of `glob`, up to a slash, that is a folder or an archive as it is spelt. */
static int64_t existing_start(const char *glob)
{
    int64_t length = 0;
    for (const char *slash = glob; (slash = strchr(slash, '/')); slash++) {
        AUTO_FREE char *start = string_format("%.*s", (int)max64(slash - glob, 1), glob);
        if (!is_folder(start))
            return is_archive_name(start) && is_file(start) ? slash + 1 - glob : length;
        length = slash + 1 - glob;
    }
    return length;
}

static bool search_glob(FileSearch *search, const char *glob, Error *err)
{
    int64_t length = existing_start(glob);
    AUTO_FREE char *start = string_format("%.*s", (int)(length > 1 ? length - 1 : length), glob);
    search->asked = asked_by(glob);
    if (is_file(start))
        return search->context->unfiltered ||
               search_archive(search, &(DataFile){.path = start, .size = path_size(start)}, glob + length, err);
    AUTO_FREE char *folder = string_format("%.*s", (int)length, glob);
    return search_path(search, folder, glob + length, search->asked, NULL, err);
}

static bool find_by_glob(FileSearch *search, Error *err)
{
    const char *name = search->name;
    AUTO_FREE char *whole = string_format("%s%s", existing_start(name) > 0 ? "" : "./", name);
    AUTO_STRINGS globs = {0};
    if (!expand_braces(whole, &globs))
        return refuse(err, "%s has more than %d alternatives", name, MAX_ALTERNATIVES);
    for (int64_t i = 0; i < globs.count; i++) {
        int64_t before = search->found.count;
        if (!search_glob(search, globs.items[i], err))
            return false;
        if (search->found.count == before && globs.count > 1 && !strpbrk(globs.items[i], WILDCARDS))
            return refuse(err, "no file matches %s", globs.items[i]);
    }
    /* Inside an archive, the folders that are spelt out count as they would on the disk. */
    int64_t root = existing_start(whole), spelt = root + (int64_t)strcspn(whole + root, WILDCARDS "{");
    bool is_pattern = whole[spelt] != '\0';
    search->root_length = spelt;
    while (whole[search->root_length - 1] != '/')
        search->root_length--;
    if (search->found.count == 0)
        return refuse(err, "no file matches %s", name);
    search->is_folder = !is_pattern && search->found.items[0].asked == ASKED_BY_FOLDER;
    if (!is_pattern)
        search->root_length = search->is_folder ? spelt + !ends_with(whole, "/") : 0;
    return true;
}

/* An archive stands for the folder of its members, or for the one folder or file that it wraps. */
static bool find_in_archive(FileSearch *search, const DataFile *file, Error *err)
{
    FoundFiles *found = &search->found;
    if (!open_archive(search->context, file, ASKED_BY_FOLDER, found, err))
        return false;
    found_files_sort(found);
    if (found->count == 1 && found->items[0].paperwork == NOT_PAPERWORK) {
        found->items[0].asked = ASKED_BY_NAME;
        return true;
    }
    search->is_folder = true;
    search->root_length = (int64_t)strlen(file->path) + 1;
    if (found->count == 0)
        return true;
    const char *first = found->items[0].file.path + search->root_length;
    size_t top = strcspn(first, "/") + 1;
    if (first[top - 1] == '/' &&
        strncmp(first, found->items[found->count - 1].file.path + search->root_length, top) == 0)
        search->root_length += (int64_t)top;
    return true;
}

static bool leads_into_archive(const char *path)
{
    AUTO_FREE char *start = string_format("%.*s", (int)max64(existing_start(path) - 1, 0), path);
    return is_file(start);
}

bool find_locally(FileSearch *search, Error *err)
{
    const char *path = search->name;
    bool is_glob = strpbrk(path, WILDCARDS) || find_braces(path) || leads_into_archive(path);
    if (is_sheet_path(path)) {
        AUTO_FREE char *book = path_parent(path);
        add_found_sheet(&search->found, &(DataFile){.path = book, .size = path_size(book)}, path);
        return true;
    }
    struct stat status;
    if (stat(path, &status) != 0)
        return is_glob ? find_by_glob(search, err) : refuse_errno(err, "cannot open %s", path);
    if (S_ISDIR(status.st_mode)) {
        search->is_folder = true;
        search->root_length = (int64_t)strlen(path) + !ends_with(path, "/");
        return search_path(search, path, "", ASKED_BY_FOLDER, NULL, err);
    }
    if (!S_ISREG(status.st_mode))
        return refuse(err, "%s is a pipe or device, which cannot be read again; save it as a file first", path);
    DataFile file = {.path = (char *)path, .size = status.st_size};
    if (is_archive_name(path) && !search->context->unfiltered)
        return find_in_archive(search, &file, err);
    found_files_add(&search->found, &file, ASKED_BY_NAME);
    return true;
}

/* Whether the member also lies beside its archive, or in a folder that is named after the archive. */
static bool is_already_unpacked(const FoundFiles *loose, const DataFile *member)
{
    const char *archive = member->archive, *name = base_name(archive), *inner = member->path + strlen(archive) + 1;
    int folder = (int)(name - archive),
        stem = (int)(unpacked_name_length(name) - (int64_t)strlen(suffix_of(name).text));
    AUTO_FREE char *beside = string_format("%.*s%s", folder, archive, inner);
    AUTO_FREE char *below = string_format("%.*s/%s", folder + stem, archive, inner);
    const FoundFile *twins[] = {found_files_find(loose, beside), found_files_find(loose, below)};
    return (twins[0] && twins[0]->file.size == member->size) || (twins[1] && twins[1]->file.size == member->size);
}

/* Whether archives only come with the data: raw.tar beside train.jsonl, or the fixtures of a source tree. */
static bool archives_are_incidental(const FoundFiles *found)
{
    int64_t archives = 0, archive_bytes = 0, code = 0, code_bytes = 0;
    for (int64_t n = 0; n < found->count; n++) {
        const FoundFile *next = &found->items[n];
        if (next->type <= FILE_TEXT && next->role == ROLE_TRAINING)
            return true;
        archives += next->type == FILE_ARCHIVE;
        archive_bytes += next->type == FILE_ARCHIVE ? next->file.size : 0;
        code += next->type == FILE_CODE;
        code_bytes += next->type == FILE_CODE ? next->file.size : 0;
    }
    return code > 10 * archives && code_bytes > archive_bytes;
}

bool open_found_archives(FileSearch *search, Error *err)
{
    FoundFiles *found = &search->found;
    bool any_archive = false;
    for (int64_t i = 0; i < found->count; i++)
        any_archive |= found->items[i].type == FILE_ARCHIVE;
    if (!any_archive)
        return true;
    found_files_assign_roles(found, search->root_length, FILE_ARCHIVE);
    bool incidental = archives_are_incidental(found);
    AUTO_FOUND_FILES opened = {0};
    for (int64_t i = 0; i < found->count; i++) {
        const FoundFile *next = &found->items[i];
        bool is_archive = next->type == FILE_ARCHIVE && !next->is_absent;
        const char *left_out = is_archive && next->file.dataset ? ON_THE_HUB : NULL;
        if (is_archive && incidental && !next->role && next->asked == ASKED_BY_FOLDER)
            left_out = BESIDE_THE_DATA;
        if (!is_archive || left_out) {
            FoundFile *kept = found_files_add(&opened, &next->file, next->asked);
            kept->is_absent = next->is_absent;
            kept->left_out = left_out;
            continue;
        }
        int64_t first = opened.count;
        Asked asked = next->asked == ASKED_BY_STAR ? ASKED_BY_STAR : ASKED_BY_FOLDER;
        if (!open_archive(search->context, &next->file, asked, &opened, err))
            return false;
        for (int64_t m = first; m < opened.count; m++)
            if (is_already_unpacked(found, &opened.items[m].file))
                opened.items[m].left_out = ALREADY_UNPACKED;
    }
    found_files_replace(found, &opened);
    return true;
}
