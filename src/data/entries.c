#include "data/entries.h"

#include <math.h>
#include <unistd.h>

#include "base/files.h"
#include "base/words.h"

void data_entries_free(DataEntries *entries)
{
    for (int64_t i = 0; i < entries->count; i++)
        free(entries->items[i].path);
    free(entries->items);
}

static bool exists(const char *path)
{
    AUTO_FREE char *whole = path_with_home(path);
    return access(whole, F_OK) == 0;
}

static bool add_weighted(DataEntries *entries, const char *path, double weight, Error *err)
{
    if (!(weight > 0 && isfinite(weight)))
        return refuse(err, "the weight of %s must be a number above 0", path);
    ARRAY_PUSH(entries, (DataEntry){path_with_home(path), weight});
    return true;
}

/* Cuts a final ":3" off `text`. */
static bool cut_weight(char *text, double *weight)
{
    char *colon = strrchr(text, ':'), *end = NULL;
    if (!colon || exists(text))
        return false;
    *weight = strtod(colon + 1, &end);
    if (end == colon + 1 || *end)
        return false;
    *colon = '\0';
    return true;
}

static bool add_word(DataEntries *entries, char *word, Error *err)
{
    double weight = 0;
    if (cut_weight(word, &weight))
        return add_weighted(entries, word, weight, err);
    ARRAY_PUSH(entries, (DataEntry){path_with_home(word), 0});
    return true;
}

static bool is_one_path(const char *text)
{
    AUTO_FREE char *path = string_copy(text);
    double weight = 0;
    cut_weight(path, &weight);
    return exists(path);
}

static bool add_text(DataEntries *entries, const char *text, Error *err)
{
    AUTO_FREE char *copy = string_copy(text);
    if (is_one_path(text))
        return add_word(entries, copy, err);
    char *rest = NULL;
    for (char *word = strtok_r(copy, ",", &rest); word; word = strtok_r(NULL, ",", &rest)) {
        word += strspn(word, " ");
        if (*word && !add_word(entries, word, err))
            return false;
    }
    return true;
}

static bool add_object(DataEntries *entries, const Json *object, Error *err)
{
    for (JsonMember m = json_first(object); m.key; m = json_next(m))
        if (!equal(m.key, "path") && !equal(m.key, "weight"))
            return refuse(err, "a source has the keys path and weight, not %s", m.key);
    const char *path = json_as_string(json_get(object, "path"), NULL);
    if (!path)
        return refuse(err, "a source needs a path, as in {path: books.txt, weight: 3}");
    if (json_has(object, "weight"))
        return add_weighted(entries, path, json_as_real(json_get(object, "weight"), 0), err);
    ARRAY_PUSH(entries, (DataEntry){path_with_home(path), 0});
    return true;
}

static bool add_item(DataEntries *entries, const Json *item, Error *err)
{
    if (json_kind(item) == JSON_STRING)
        return add_text(entries, json_as_string(item, ""), err);
    if (json_kind(item) == JSON_OBJECT)
        return add_object(entries, item, err);
    AUTO_FREE char *spelling = json_line(item);
    if (json_kind(item) == JSON_INTEGER) /* a folder named 2024 */
        return add_text(entries, spelling, err);
    return refuse(err, "%s is not a file, folder or glob", spelling);
}

bool data_entries_parse(const Json *value, DataEntries *entries, Error *err)
{
    bool list = json_kind(value) == JSON_ARRAY;
    for (int64_t i = 0; i < (list ? json_length(value) : 1); i++)
        if (!add_item(entries, list ? json_at(value, i) : value, err))
            return false;
    return entries->count > 0 || refuse(err, "no file, folder or glob is named");
}
