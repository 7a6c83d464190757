#include "store/run/data_folders.h"

#include "base/files.h"
#include "base/words.h"
#include "store/checkpoint/layout.h"

enum { MAX_BYTES = 64 * MIB };

/* A file that is missing or damaged has no entries. */
static Json *read_entries(const char *run)
{
    AUTO_FREE char *path = path_join(run, RUN_DATA_FOLDERS);
    Json *entries = json_read_object(path, MAX_BYTES, &(Error){0});
    return entries ? entries : json_new_object();
}

char *data_folders_text(const char *run, const Json *used)
{
    AUTO_FREE char *real_run = realpath(run, NULL);
    if (!real_run || json_length(used) == 0)
        return NULL;
    AUTO(Json) *entries = read_entries(run);
    for (JsonMember member = json_first(used); member.key; member = json_next(member)) {
        AUTO_FREE char *from_run = path_between(real_run, json_as_string(member.value, "/"));
        Json *entry = json_set(entries, member.key, json_new_object());
        json_set(entry, "from_run", json_new_string(from_run));
        json_set(entry, "absolute", json_clone(member.value));
    }
    AUTO_FREE char *text = json_indented(entries);
    return string_format("%s\n", text);
}

static void add_candidate(Strings *folders, const char *path)
{
    AUTO_FREE char *real = path ? realpath(path, NULL) : NULL;
    for (int64_t i = 0; real && i < folders->count; i++)
        if (equal(folders->items[i], real))
            return;
    if (real)
        ARRAY_PUSH(folders, TAKE(real));
}

Strings data_folders_candidates(const char *run, const char *entry)
{
    Strings folders = {0};
    AUTO(Json) *entries = read_entries(run);
    const char *from_run = json_as_string(json_get(json_get(entries, entry), "from_run"), NULL);
    AUTO_FREE char *beside_run = from_run ? path_join(run, from_run) : NULL;
    add_candidate(&folders, beside_run);
    add_candidate(&folders, json_as_string(json_get(json_get(entries, entry), "absolute"), NULL));
    add_candidate(&folders, ".");
    AUTO_FREE char *parent = realpath(run, NULL);
    for (char *slash; parent && (slash = strrchr(parent, '/'));) {
        *slash = '\0';
        add_candidate(&folders, *parent ? parent : "/");
    }
    return folders;
}
