/* Hydra's defaults list. Its entries, with `optional` or `override` before a group and `@package` after it, are:
 *
 *     _self_              the file's own keys, which are otherwise merged last
 *     folder/name         another file
 *     group: option       group/option.yaml, unless the command line or an `override` chooses another option
 *
 * A file's keys go below its package, which is its group unless the entry or a `# @package` header says otherwise.
 * Like Hydra, this walks the lists backwards, so that an override is met before the entry that it changes. */
#include "base/files.h"
#include "base/utf8.h"
#include "base/words.h"
#include "base/yaml.h"
#include "config/hydra.h"
#include "config/table.h"

enum { MOST_FILES = 256 };

typedef struct {
    const char *folder;
    Json *choices;    /* an option for each group, from the command line or an override */
    Json *overridden; /* the set of groups that an override names */
    Json *seen;       /* the set of groups that have been met */
    Json *parts;      /* what is to be merged, last first */
    int files;
} Composer;

/* Where a file is: "a/b" among the folders, and "a.b" among the keys. */
typedef struct {
    const char *group, *package;
} Place;

/* The words before the colon of an entry. */
typedef struct {
    bool optional, overrides;
    char *group;        /* from the top folder */
    char *package;      /* as it is before any header has been read */
    bool names_package; /* which a header then cannot change */
    char *key;          /* by which an option is chosen: the group, with @package if that is unusual */
} Entry;

static void entry_free(Entry *entry)
{
    free(entry->group);
    free(entry->package);
    free(entry->key);
}
#define AUTO_ENTRY __attribute__((cleanup(entry_free))) Entry

static void merge_member(Json *tree, const char *name, const Json *value)
{
    if (json_kind(value) == JSON_OBJECT && json_kind(json_get(tree, name)) == JSON_OBJECT)
        hydra_merge(json_get(tree, name), "", value);
    else if (!equal(json_as_string(value, ""), "???") || !json_has(tree, name))
        json_set(tree, name, json_clone(value));
}

void hydra_merge(Json *tree, const char *key, const Json *value)
{
    const char *dot = strrchr(key, '.');
    if (dot) {
        AUTO_FREE char *parent = string_format("%.*s", (int)(dot - key), key);
        AUTO(Json) *wrapped = json_new_object();
        json_set(wrapped, dot + 1, json_share(value));
        hydra_merge(tree, parent, wrapped);
    } else if (*key) {
        merge_member(tree, key, value);
    } else {
        for (JsonMember member = json_first(value); member.key; member = json_next(member))
            merge_member(tree, member.key, member.value);
    }
}

static char *joined(const char *a, const char *separator, const char *b)
{
    return string_format("%s%s%s", a, *a && *b ? separator : "", b);
}

static char *dotted(const char *group)
{
    char *package = string_copy(group);
    for (char *slash = package; (slash = strchr(slash, '/'));)
        *slash = '.';
    return package;
}

static char *package_below(const char *parent, const char *package)
{
    if (starts_with(package, "_global_"))
        return string_copy(package + strlen("_global_") + starts_with(package, "_global_."));
    return joined(parent, ".", equal(package, "_here_") ? "" : package);
}

static Entry entry_of(const char *text, Place parent)
{
    const char *space = strrchr(text, ' '), *name = space ? space + 1 : text, *at = strchr(name, '@');
    AUTO_FREE char *keywords = string_format("%.*s", (int)(name - text), text);
    bool absolute = *name == '/';
    AUTO_FREE char *relative = string_format("%.*s", (int)strcspn(name + absolute, "@"), name + absolute);
    Entry entry = {strstr(keywords, "optional "), strstr(keywords, "override "),
                   joined(absolute ? "" : parent.group, "/", relative), .names_package = at};
    AUTO_FREE char *own = dotted(relative), *usual = dotted(entry.group);
    entry.package =
        at && equal(at + 1, "_group_") ? string_copy(usual) : package_below(parent.package, at ? at + 1 : own);
    entry.key = equal(entry.package, usual)
                    ? string_copy(entry.group)
                    : string_format("%s@%s", entry.group, *entry.package ? entry.package : "_global_");
    return entry;
}

/* The package that the file's first line names, or NULL. */
static char *package_header(const char *path)
{
    AUTO_FREE Buffer text = {0};
    char package[256];
    bool found = read_file(path, 16 * MIB, &text, &(Error){0}) &&
                 sscanf(text.items + byte_order_mark_length(text.items, text.count), " # @package %255s", package) == 1;
    return found && !equal(package, "_group_") ? package_below("", package) : NULL;
}

static void add_part(Composer *composer, const char *package, const Json *keys)
{
    hydra_merge(json_push(composer->parts, json_new_object()), package, keys);
}

static bool is_task(const char *group, const char *option)
{
    return equal(group, "task") && choice_index(setting_find("task")->choices, option) >= 0;
}

/* A file is often copied without its groups, and no group has a file for the tasks that only pawl knows. */
static Json *built_in_file(const char *group, const char *option)
{
    Json *keys = foreign_config_group(group, option);
    if (!keys && is_task(group, option))
        json_set(keys = json_new_object(), "mode", json_new_string(option));
    return keys;
}

static bool expand(Composer *composer, const Json *file, Place place, Error *err);

static char *option_path(const char *folder, const char *group, const char *option)
{
    AUTO_FREE char *name = joined(group, "/", option);
    return string_format("%s/%s%s", folder, name, ends_with(name, ".yaml") ? "" : ".yaml");
}

static bool add_file(Composer *composer, const Entry *entry, const char *option, Error *err)
{
    if (equal(option, "???"))
        return refuse(err, "the defaults list leaves %s open; choose one of its files with %s=", entry->key,
                      entry->key);
    if (strstr(option, "${"))
        return refuse(err, "${...} is not read in a defaults list; write out %s", option);
    if (++composer->files > MOST_FILES)
        return refuse(err, "the defaults lists name each other, or more than %d files", MOST_FILES);
    AUTO_FREE char *path = option_path(composer->folder, entry->group, option);
    if (!is_file(path)) {
        AUTO(Json) *built_in = built_in_file(entry->group, option);
        for (JsonMember member = json_first(built_in); member.key; member = json_next(member))
            add_part(composer, member.key, member.value);
        return built_in || entry->optional || refuse(err, "the defaults list needs %s, which does not exist", path);
    }
    AUTO(Json) *file = yaml_read_mapping(path, err);
    AUTO_FREE char *header = entry->names_package ? NULL : package_header(path);
    return file && expand(composer, file, (Place){entry->group, header ? header : entry->package}, err);
}

/* "folder/name@package" is the option `name` of the group "folder@package", which nothing can override. */
static bool add_path(Composer *composer, const char *path, bool optional, Place parent, Error *err)
{
    int end = (int)strcspn(path, "@"), start = end;
    while (start > 0 && path[start - 1] != '/')
        start--;
    AUTO_FREE char *group = string_format("%.*s%s", start > 1 ? start - 1 : start, path, path + end);
    AUTO_FREE char *name = string_format("%.*s", end - start, path + start);
    AUTO_ENTRY entry = entry_of(group, parent);
    entry.optional = optional;
    return add_file(composer, &entry, name, err);
}

static bool configures_hydra(const Entry *entry)
{
    return starts_with(entry->group, "hydra/");
}

static bool add_group(Composer *composer, JsonMember item, Place parent, Error *err)
{
    AUTO_ENTRY entry = entry_of(item.key, parent);
    if (entry.overrides || configures_hydra(&entry))
        return true;
    if (json_has(composer->seen, entry.key))
        return refuse(err, "%s is in the defaults lists twice; the later one needs `override %s`", entry.key,
                      entry.key);
    json_set(composer->seen, entry.key, NULL);
    const Json *option = json_has(composer->choices, entry.key) ? json_get(composer->choices, entry.key) : item.value;
    if (json_kind(option) != JSON_ARRAY) {
        AUTO_FREE char *name = option ? setting_spell(option) : NULL;
        return !name || add_file(composer, &entry, name, err);
    }
    const char *space = strrchr(item.key, ' '), *group = space ? space + 1 : item.key;
    int end = (int)strcspn(group, "@");
    for (int64_t i = json_length(option) - 1; i >= 0; i--) {
        AUTO_FREE char *name = setting_spell(json_at(option, i));
        AUTO_FREE char *path = string_format("%.*s/%s%s", end, group, name, group + end);
        if (!add_path(composer, path, entry.optional, parent, err))
            return false;
    }
    return true;
}

static bool is_self(const Json *item)
{
    return equal(json_as_string(item, ""), "_self_");
}

static bool expand(Composer *composer, const Json *file, Place place, Error *err)
{
    const Json *list = json_get(file, "defaults");
    if (list && json_kind(list) != JSON_ARRAY)
        return refuse(err, "defaults must be a list, as in Hydra");
    AUTO(Json) *own = json_clone(file);
    json_remove(own, "defaults");

    bool places_self = false;
    for (int64_t i = 0; i < json_length(list); i++) {
        const Json *item = json_at(list, i);
        JsonMember group = json_first(item);
        if (json_kind(item) != JSON_STRING && (!group.key || json_length(item) > 1))
            return refuse(err, "each item of defaults must be a file's name, or one `group: option`");
        places_self |= is_self(item);
        AUTO_ENTRY entry = entry_of(group.key ? group.key : "", place);
        if (!entry.overrides || configures_hydra(&entry))
            continue;
        if (!json_has(composer->choices, entry.key))
            json_set(composer->choices, entry.key, json_clone(group.value));
        json_set(composer->overridden, entry.key, NULL);
    }

    if (!places_self)
        add_part(composer, place.package, own);
    for (int64_t i = json_length(list) - 1; i >= 0; i--) {
        const Json *item = json_at(list, i);
        if (is_self(item))
            add_part(composer, place.package, own);
        else if (json_kind(item) == JSON_STRING ? !add_path(composer, json_as_string(item, ""), false, place, err)
                                                : !add_group(composer, json_first(item), place, err))
            return false;
    }
    return true;
}

/* Whether a word is a setting or a choice shows only once the lists have been read, so each is noted as a choice. */
static char *word_key(const char *word)
{
    word += strspn(word, "+~");
    return string_format("%.*s", (int)strcspn(word, "="), word);
}

static const char *word_value(const char *word)
{
    return strchr(word, '=') ? strchr(word, '=') + 1 : "";
}

static bool expand_all(Composer *composer, const Json *file, const Strings *words, Error *err)
{
    const Place top = {"", ""};
    for (int64_t i = 0; i < words->count; i++) {
        AUTO_FREE char *key = word_key(words->items[i]);
        Json *option = NULL;
        if (words->items[i][0] == '~' || setting_read(SETTING_LIST, word_value(words->items[i]), &option, &(Error){0}))
            json_set(composer->choices, key, option);
    }
    for (int64_t i = words->count - 1; i >= 0; i--) {
        AUTO_FREE char *key = word_key(words->items[i]);
        AUTO_ENTRY entry = entry_of(key, top);
        AUTO_FREE char *folder = path_join(composer->folder, entry.group);
        bool appends = words->items[i][0] == '+' && is_folder(folder) && !setting_find(key);
        if (appends && !add_group(composer, (JsonMember){.key = key}, top, err))
            return false;
    }
    if (!expand(composer, file, top, err))
        return false;
    for (JsonMember group = json_first(composer->overridden); group.key; group = json_next(group))
        if (!json_has(composer->seen, group.key))
            return refuse(err, "`override %s` matches nothing in the defaults lists", group.key);
    return true;
}

Json *hydra_compose(const Json *file, const char *path, Strings *words, Error *err)
{
    AUTO_FREE char *folder = path_parent(path);
    AUTO(Json) *choices = json_new_object();
    AUTO(Json) *overridden = json_new_object();
    AUTO(Json) *seen = json_new_object();
    AUTO(Json) *parts = json_new_array();
    if (!expand_all(&(Composer){folder, choices, overridden, seen, parts, 0}, file, words, err))
        return NULL;

    int64_t kept = 0;
    for (int64_t i = 0; i < words->count; i++) {
        AUTO_FREE char *word = words->items[i], *key = word_key(word);
        if (!json_has(seen, key) || is_task(key, word_value(word))) /* which names the task, whatever its file says */
            words->items[kept++] = TAKE(word);
    }
    words->count = kept;

    Json *composed = json_new_object();
    for (int64_t i = json_length(parts) - 1; i >= 0; i--)
        hydra_merge(composed, "", json_at(parts, i));
    return composed;
}
