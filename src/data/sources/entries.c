#include "data/sources/entries.h"

#include <math.h>
#include <unistd.h>

#include "base/files.h"
#include "base/words.h"
#include "data/pairs/pair_format.h"
#include "data/pairs/task_lists.h"

void data_entries_free(DataEntries *entries)
{
    for (int64_t i = 0; i < entries->count; i++) {
        free(entries->items[i].name);
        free(entries->items[i].path);
    }
    free(entries->items);
}

char *data_path(const char *folder, const char *name)
{
    AUTO_FREE char *path = path_with_home(name);
    return folder && *path != '/' && !strstr(path, "://") ? path_join(folder, path) : TAKE(path);
}

static bool exists(const char *folder, const char *name)
{
    AUTO_FREE char *path = data_path(folder, name);
    return access(path, F_OK) == 0;
}

bool data_valid_is_amount(const Settings *settings, HoldOut *rule)
{
    const char *text = json_as_string(settings->data.valid, "");
    char *end = NULL;
    double amount = text[strspn(text, "0123456789.eE+-%")] ? 0 : strtod(text, &end);
    bool is_number =
        end && end > text && (!*end || equal(end, "%")) && !exists(settings_folder(settings, "data.valid"), text);
    if (!is_number && !equal(text, "none"))
        return false;
    amount /= is_number && *end ? 100 : 1;
    bool is_share = is_number && (*end || strchr(text, '.') || amount <= 1);
    *rule = (HoldOut){amount == 0 ? HOLD_OUT_NONE : is_share ? HOLD_OUT_SHARE : HOLD_OUT_COUNT, amount};
    return true;
}

static void add_entry(DataEntries *entries, const char *name, double weight)
{
    ARRAY_PUSH(entries, (DataEntry){path_with_home(name), data_path(entries->folder, name), .weight = weight});
}

static bool add_weighted(DataEntries *entries, const char *name, double weight, Error *err)
{
    if (!(weight > 0 && isfinite(weight)))
        return refuse(err, "the weight of %s must be a number above 0", name);
    add_entry(entries, name, weight);
    return true;
}

/* Cuts a final ":3" off `text`. */
static bool cut_weight(const char *folder, char *text, double *weight)
{
    char *colon = strrchr(text, ':'), *end = NULL;
    if (!colon || exists(folder, text))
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
    if (cut_weight(entries->folder, word, &weight))
        return add_weighted(entries, word, weight, err);
    add_entry(entries, word, 0);
    return true;
}

static bool is_one_path(const char *folder, const char *text)
{
    AUTO_FREE char *path = string_copy(text);
    double weight = 0;
    cut_weight(folder, path, &weight);
    return exists(folder, path);
}

/* Up to the next comma that is not between a glob's braces. */
static size_t word_length(const char *text)
{
    size_t length = 0;
    for (; text[length] && text[length] != ','; length++) {
        const char *closing = text[length] == '{' ? strchr(text + length, '}') : NULL;
        length = closing ? (size_t)(closing - text) : length;
    }
    return length;
}

static bool add_text(DataEntries *entries, const char *text, Error *err)
{
    bool is_whole = is_one_path(entries->folder, text);
    while (*text) {
        text += is_whole ? 0 : strspn(text, " ");
        size_t length = is_whole ? strlen(text) : word_length(text);
        AUTO_FREE char *word = string_format("%.*s", (int)length, text);
        if (*word && !add_word(entries, word, err))
            return false;
        text += length + (text[length] == ',');
    }
    return true;
}

static bool check_member(JsonMember member, Error *err)
{
    if (matches_any(equal, member.key, pair_format_keys))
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
        add_entry(entries, path, 0);
    entries->items[entries->count - 1].options = json_length(object) > 1 + weighted ? object : NULL;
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

bool data_entries_parse(const Json *value, const char *folder, DataEntries *entries, Error *err)
{
    entries->folder = folder;
    for (int64_t i = 0; i < json_item_count(value); i++)
        if (!add_item(entries, json_item(value, i), err))
            return false;
    return entries->count > 0 || refuse(err, "no file, folder or glob is named");
}

static bool check_entry(DataEntry *entry, const Settings *settings, Error *err)
{
    bool pairs = reads_pairs(settings);
    entry->has_instructions |= pairs && has_task_lists(entry->path);
    for (JsonMember m = json_first(entry->options); m.key; m = json_next(m))
        if (matches_any(equal, m.key, pair_format_keys) && (!pairs || entry->has_instructions))
            return refuse(err, "%s has no effect on %s, %s", m.key, entry->path,
                          pairs ? "since Natural Instructions has its own prompts" : "except under task=ft");
    PairFormat format = pair_format(settings, entry->options);
    return !pairs || pair_format_check(&format, err) || error_in(err, "%s", entry->path);
}

bool data_entries_check(DataEntries *entries, const Settings *settings, Error *err)
{
    for (int64_t i = 0; i < entries->count; i++)
        if (!check_entry(&entries->items[i], settings, err))
            return false;
    return true;
}

Source *data_entry_add_source(const DataEntry *entry, Sources *sources)
{
    ARRAY_PUSH(sources, (Source){.name = string_copy(entry->name),
                                 .weight = entry->weight > 0 ? entry->weight : 1,
                                 .entry = entry->options,
                                 .cap = json_as_integer(json_get(entry->options, "cap"), 0),
                                 .has_instructions = entry->has_instructions});
    return &sources->items[sources->count - 1];
}

bool data_entry_find_files(const DataEntry *entry, const Settings *settings, HubSets *hub, Listing *listing, Error *err)
{
    if (!entry->has_instructions)
        return listing_find(entry->path, hub, listing, err);
    const char *named = settings->data.task_dir;
    AUTO_FREE char *task_dir = named ? data_path(settings_folder(settings, "data.task_dir"), named) : NULL;
    return task_lists_find(entry->path, task_dir, listing, err);
}
