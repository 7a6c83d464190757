/* Settings after parsing: where each came from, what a run saves, and what a continued run inherits. */
#include "config/settings.h"

#include "base/words.h"
#include "config/hydra.h"
#include "config/table.h"

void settings_free(Settings *settings)
{
    for (int i = 0; i < settings_count; i++) {
        json_free(settings->values[i].value);
        free(settings->values[i].folder);
    }
    free(settings->values);
    strings_free(&settings->words);
    free(settings);
}

static SettingValue *slot_of(const Settings *settings, const char *key)
{
    const Setting *setting = setting_find(key);
    assert(setting);
    return setting_slot(settings, setting);
}

Origin settings_origin(const Settings *settings, const char *key)
{
    return slot_of(settings, key)->origin;
}

bool settings_given(const Settings *settings, const char *key)
{
    return settings_origin(settings, key) >= ORIGIN_FILE;
}

const char *settings_folder(const Settings *settings, const char *key)
{
    return slot_of(settings, key)->folder;
}

void settings_set_folder(Settings *settings, const char *key, const char *folder)
{
    SettingValue *slot = slot_of(settings, key);
    free(slot->folder);
    slot->folder = folder ? string_copy(folder) : NULL;
}

void settings_choose(Settings *settings, const char *key, Json *value)
{
    Error err;
    bool fits = setting_assign(settings, setting_find(key), value, settings_origin(settings, key), &err);
    assert(fits);
    json_free(value);
}

const char *settings_text(const Settings *settings, const char *key)
{
    return json_as_string(slot_of(settings, key)->value, "");
}

static bool task_uses(const Settings *settings, const Setting *setting)
{
    if (!setting->tasks)
        return true;
    AUTO_FREE char *all = string_format("|%s|", setting->tasks);
    AUTO_FREE char *one = string_format("|%s|", settings_text(settings, "task"));
    return strstr(all, one);
}

bool settings_task_is_open(const Settings *settings)
{
    return settings_origin(settings, "task") == ORIGIN_DEFAULT && settings->task == TASK_PT;
}

const char *settings_task_asked_for(const Settings *settings, const char *otherwise)
{
    if (settings_given(settings, "task"))
        return settings_text(settings, "task");
    for (const Setting *setting = settings_table; setting < settings_table + settings_count; setting++)
        if (setting->tasks && equal(setting->tasks, "ft") && settings_given(settings, setting->key))
            return "ft";
    return otherwise;
}

bool settings_check_task(const Settings *settings, Error *err)
{
    for (const Setting *setting = settings_table; setting < settings_table + settings_count; setting++) {
        if (setting_slot(settings, setting)->origin == ORIGIN_TYPED && !task_uses(settings, setting))
            return refuse(err, "%s has no effect under task=%s; it belongs to task=%s", setting->key,
                          settings_text(settings, "task"), setting->tasks);
    }
    return true;
}

static bool is_stored(const Settings *settings, const Setting *setting)
{
    return setting_applies(setting, COMMAND_TRAIN) && task_uses(settings, setting) && setting->role != ROLE_INVOCATION;
}

Json *settings_stored(const Settings *settings)
{
    Json *stored = json_new_object();
    for (const Setting *setting = settings_table; setting < settings_table + settings_count; setting++) {
        if (is_stored(settings, setting))
            json_set(stored, setting->key, json_clone(setting_slot(settings, setting)->value));
    }
    return stored;
}

/* A shell completes a folder's name with a slash, and often a file's with ./ before it. */
static bool same_path(const char *a, const char *b)
{
    size_t shorter = min64(strlen(a), strlen(b));
    AUTO_FREE char *real_a = realpath(a, NULL), *real_b = realpath(b, NULL);
    return (real_a && real_b && equal(real_a, real_b)) ||
           (strncmp(a, b, shorter) == 0 && (equal(a + shorter, "/") || equal(b + shorter, "/")));
}

static bool check_same(const char *key, const Json *now, const Json *before, Error *err)
{
    AUTO_FREE char *spelt_now = now ? setting_spell(now) : string_copy("unset");
    AUTO_FREE char *spelt_before = before ? setting_spell(before) : string_copy("unset");
    return json_same(now, before) || same_path(json_as_string(now, spelt_now), json_as_string(before, spelt_before)) ||
           refuse(err, "%s is %s here but was %s", key, spelt_now, spelt_before);
}

bool settings_check_recipe(const Settings *settings, const Json *stored, Error *err)
{
    for (const Setting *setting = settings_table; setting < settings_table + settings_count; setting++) {
        const SettingValue *slot = setting_slot(settings, setting);
        const Json *before = json_get(stored, setting->key);
        if (setting->role != ROLE_RECIPE || slot->origin < ORIGIN_FILE || !json_has(stored, setting->key))
            continue;
        if (setting->type != SETTING_MAP && !check_same(setting->key, slot->value, before, err))
            return false;
        for (JsonMember member = json_first(slot->value); member.key; member = json_next(member)) {
            AUTO_FREE char *key = string_format("%s.%s", setting->key, member.key);
            if (!check_same(key, member.value, json_get(before, member.key), err))
                return false;
        }
    }
    return true;
}

Json *settings_subset(const Json *stored, const char *const *prefixes)
{
    Json *subset = json_new_object();
    for (JsonMember member = json_first(stored); member.key; member = json_next(member))
        for (const char *const *prefix = prefixes; *prefix; prefix++)
            if (starts_with(member.key, *prefix))
                json_set(subset, member.key, json_clone(member.value));
    return subset;
}

bool settings_inherit(Settings *settings, const Json *stored, Error *err)
{
    for (const Setting *setting = settings_table; setting < settings_table + settings_count; setting++) {
        SettingValue *slot = setting_slot(settings, setting);
        const Json *before = json_get(stored, setting->key);
        if (!before || !setting_applies(setting, settings->command))
            continue;
        /* The given value goes on top of the stored one, which matters for the members of a map. */
        Origin origin = slot->origin;
        AUTO(Json) *given = json_clone(slot->value);
        if (!setting_assign(settings, setting, before, ORIGIN_STORED, err) ||
            (origin >= ORIGIN_FILE && !setting_assign(settings, setting, given, origin, err)))
            return false;
    }
    return true;
}

Json *settings_tree(const Settings *settings)
{
    Json *tree = json_new_object();
    for (const Setting *setting = settings_table; setting < settings_table + settings_count; setting++) {
        if (!is_stored(settings, setting))
            continue;
        const char *dot = strchr(setting->key, '.');
        Json *group = tree;
        if (dot) {
            AUTO_FREE char *name = string_format("%.*s", (int)(dot - setting->key), setting->key);
            group = json_has(tree, name) ? json_get(tree, name) : json_set(tree, name, json_new_object());
        }
        const Json *value = setting_slot(settings, setting)->value;
        json_set(group, dot ? dot + 1 : setting->key,
                 setting_is_template(setting->key) ? json_clone(value) : interpolation_escaped(value));
    }
    return tree;
}
