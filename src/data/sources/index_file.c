#include "data/sources/index_file.h"

#include <sys/stat.h>

#include "base/files.h"
#include "base/json.h"
#include "base/words.h"
#include "formats/records/window.h"

typedef struct {
    char *folder; /* the index's */
    Json *copied; /* {name: bucket path} */
} Index;

bool is_index_file(const char *path)
{
    return strlen(path) > strlen(".index") && strcasecmp(path + strlen(path) - strlen(".index"), ".index") == 0;
}

/* The index need not be edited, so long as the copies' names tell them apart. */
static char *find_copy(const Index *index, const char *listed, Error *err)
{
    AUTO_FREE char *name = path_name(listed), *copy = path_join(index->folder, name);
    const char *namesake = json_as_string(json_get(index->copied, name), listed);
    if (!equal(namesake, listed)) {
        refuse(err, "%s has the same name as %s; copy them to different folders here, and list those", listed,
               namesake);
        return NULL;
    }
    json_set(index->copied, name, json_new_string(listed));
    return is_file(copy) || refuse_bucket_path(listed, index->folder, err) ? TAKE(copy) : NULL;
}

/* A path starts from the folder that holds data/, as it does there; else from the index's own, or the current one. */
static char *find_listed(const Index *index, const char *listed, Error *err)
{
    if (is_bucket_path(listed))
        return find_copy(index, listed, err);
    AUTO_FREE char *name = path_name(index->folder);
    AUTO_FREE char *above = *name == '.' ? path_join(index->folder, "..") : path_parent(index->folder);
    const char *const starts[] = {above, index->folder};
    for (size_t i = 0; i < COUNT_OF(starts) && *listed != '/'; i++) {
        AUTO_FREE char *path = equal(starts[i], ".") ? string_copy(listed) : path_join(starts[i], listed);
        if (is_file(path))
            return TAKE(path);
    }
    return path_with_home(listed);
}

static bool add_line(const Index *index, Line line, DataFiles *files, Error *err)
{
    while (line.length > 0 && (line.text[line.length - 1] == ' ' || line.text[line.length - 1] == '\t'))
        line.length--;
    AUTO_FREE char *text = string_format("%.*s", (int)line.length, line.text);
    if ((int64_t)strlen(text) < line.length)
        return refuse(err, "it holds NUL bytes, so it is not a path in UTF-8");
    if (line.length == 0)
        return true;
    AUTO_FREE char *path = find_listed(index, text + strspn(text, " \t"), err);
    struct stat status;
    if (!path)
        return false;
    if (stat(path, &status) != 0)
        return refuse_errno(err, "cannot open %s", path);
    if (!S_ISREG(status.st_mode))
        return refuse(err, "%s is not an ordinary file", path);
    data_files_add(files, &(DataFile){.path = path, .size = status.st_size});
    return true;
}

bool index_file_read(const char *path, DataFiles *files, Error *err)
{
    __attribute__((cleanup(window_close))) Window window = {0};
    AUTO_FREE char *folder = path_parent(path);
    AUTO(Json) *copied = json_new_object();
    if (!window_open(&window, path, err))
        return false;
    int64_t before = files->count;
    for (Line line; window.count > 0 || !window_complete(&window); window_take(&window, line.end)) {
        if (!window_line(&window, 0, &line, err))
            return false;
        if (!add_line(&(Index){folder, copied}, line, files, err))
            return error_in(err, "%s, line %" PRId64, path, window.line);
    }
    return files->count > before || refuse(err, "%s lists no files", path);
}
