#include "data/entries.h"

#include <math.h>
#include <unistd.h>

#include "base/files.h"
#include "base/words.h"
#include "data/pair_format.h"
#include "data/task_lists.h"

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
    ARRAY_PUSH(entries, (DataEntry){.path = path_with_home(path), .weight = weight});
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
    ARRAY_PUSH(entries, (DataEntry){.path = path_with_home(word)});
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

static bool is_format_key(const char *key)
{
    for (const char *const *known = pair_format_keys; *known; known++)
        if (equal(key, *known))
            return true;
    return false;
}

static bool check_member(JsonMember member, Error *err)
{
    if (is_format_key(member.key))
        return *json_as_string(member.value, "") ||
               refuse(err, "a source's %s must be text; in YAML, put it in quotes", member.key);
    if (equal(member.key, "cap"))
        return json_as_integer(member.value, 0) > 0 || refuse(err, "a source's cap must be a whole number above 0");
    if (equal(member.key, "path") || equal(member.key, "weight"))
        return true;
    refuse(err, "a source has the keys path, weight, cap");
    for (const char *const *known = pair_format_keys; *known; known++)
        error_append(err, "%s %s", known[1] ? "," : " and", *known);
    error_append(err, ", not %s", member.key);
    return false;
}

static bool add_object(DataEntries *entries, const Json *object, Error *err)
{
    for (JsonMember m = json_first(object); m.key; m = json_next(m))
        if (!check_member(m, err))
            return false;
    const char *path = json_as_string(json_get(object, "path"), NULL);
    if (!path)
        return refuse(err, "a source needs a path, as in {path: books.txt, weight: 3}");
    bool weighted = json_has(object, "weight");
    if (weighted && !add_weighted(entries, path, json_as_real(json_get(object, "weight"), 0), err))
        return false;
    if (!weighted)
        ARRAY_PUSH(entries, (DataEntry){.path = path_with_home(path)});
    entries->items[entries->count - 1].own = json_length(object) > 1 + weighted ? object : NULL;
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

static bool settle_entry(DataEntry *entry, const Settings *settings, Error *err)
{
    bool pairs = settings->task == TASK_FT;
    entry->has_tasks |= pairs && has_task_lists(entry->path);
    for (JsonMember m = json_first(entry->own); m.key; m = json_next(m))
        if (is_format_key(m.key) && (!pairs || entry->has_tasks))
            return refuse(err, "%s has no effect on %s, %s", m.key, entry->path,
                          pairs ? "since Natural Instructions has its own prompts" : "except under task=ft");
    PairFormat format = pair_format(settings, entry->own);
    return !pairs || pair_format_check(&format, err) || error_in(err, "%s", entry->path);
}

bool data_entries_settle(DataEntries *entries, const Settings *settings, Error *err)
{
    for (int64_t i = 0; i < entries->count; i++)
        if (!settle_entry(&entries->items[i], settings, err))
            return false;
    return true;
}

Source *data_entry_add_source(const DataEntry *entry, Sources *sources)
{
    ARRAY_PUSH(sources, (Source){.name = string_copy(entry->path),
                                 .weight = entry->weight > 0 ? entry->weight : 1,
                                 .entry = entry->own,
                                 .cap = json_as_integer(json_get(entry->own, "cap"), 0),
                                 .has_tasks = entry->has_tasks});
    return &sources->items[sources->count - 1];
}

bool data_entry_find_files(const DataEntry *entry, const Settings *settings, HubSets *hub, Listing *listing, Error *err)
{
    return entry->has_tasks ? task_lists_find(entry->path, settings->data.task_dir, listing, err)
                            : listing_find(entry->path, hub, listing, err);
}
