/* From a file and the command line to Settings. */
#include "base/files.h"
#include "base/words.h"
#include "base/yaml.h"
#include "config/table.h"

typedef struct {
    Settings *settings;
    Origin origin;
    Buffer idle; /* the keys that were accepted and have no effect, for one note */
} Parser;

/* Whether `key` is `group` or lies below it. */
static bool within(const char *key, const char *group)
{
    size_t length = strlen(group);
    return strncmp(key, group, length) == 0 && (key[length] == '\0' || key[length] == '.' || key[length] == '/');
}

/* The row that `key` sets, in whole or as a member. */
static const Setting *row_of(const char *key)
{
    for (int i = 0; i < settings_count; i++)
        if (settings_table[i].type == SETTING_MAP && within(key, settings_table[i].key))
            return &settings_table[i];
    return setting_find(equal(key, "mode") ? "task" : key);
}

static const char *idle_group(const char *key)
{
    for (int i = 0; i < idle_key_count; i++)
        if (within(key, idle_keys[i]))
            return idle_keys[i];
    return NULL;
}

static void list_as_idle(Parser *parser, const char *key)
{
    AUTO_FREE char *entry = string_format(", %s", key);
    if (parser->idle.count == 0 || !ends_with(parser->idle.items, entry))
        buffer_printf(&parser->idle, "%s", entry);
}

static const char *last_part(const char *key)
{
    const char *dot = strrchr(key, '.');
    return dot ? dot + 1 : key;
}

/* Besides making typos, people put a name in the wrong group or in none (batch_size), or shorten it (optim.lr). */
static int key_distance(const char *key, const char *known)
{
    const char *name = last_part(key), *known_name = last_part(known);
    bool same_group = name - key == known_name - known && strncmp(key, known, name - key) == 0;
    bool shortened = *name && (starts_with(known_name, name) || ends_with(known_name, name));
    int by_name = 2 * edit_distance(name, known_name);
    return (int)min64(edit_distance(key, known), (shortened ? min64(by_name, 2) : by_name) + !same_group);
}

static bool refuse_unknown(const char *key, Command command, Error *err)
{
    const char *nearest = "";
    int least = INT32_MAX;
    for (int i = 0; i < settings_count; i++) {
        int distance = key_distance(key, settings_table[i].key);
        if (setting_applies(&settings_table[i], command) && distance < least) {
            least = distance;
            nearest = settings_table[i].key;
        }
    }
    return refuse(err, "unknown key %s; the nearest is %s", key, nearest);
}

/* A key that was given beside the task, or after it, keeps its value. */
static bool assign_foreign_task(Parser *parser, const Json *implied, Error *err)
{
    for (JsonMember m = json_first(implied); m.key; m = json_next(m))
        if ((equal(m.key, "task") || settings_origin(parser->settings, m.key) < parser->origin) &&
            !setting_assign(parser->settings, setting_find(m.key), m.value, parser->origin, err))
            return false;
    return true;
}

static bool assign(Parser *parser, const char *key, const Json *value, Error *err)
{
    const Setting *setting = row_of(key);
    if (idle_group(key)) {
        list_as_idle(parser, idle_group(key));
        return true;
    }
    if (!setting)
        return refuse_unknown(key, parser->settings->command, err);
    if (!setting_applies(setting, parser->settings->command)) {
        if (parser->origin == ORIGIN_TYPED)
            return refuse(err, "%s has no effect on this command; its --help lists the keys that do", key);
        list_as_idle(parser, key);
        return true;
    }

    AUTO(Json) *implied = equal(setting->key, "task") ? foreign_task_settings(json_as_string(value, "")) : NULL;
    if (implied)
        return assign_foreign_task(parser, implied, err);
    AUTO(Json) *replacement = NULL;
    if (setting->type == SETTING_MAP && !equal(key, setting->key)) {
        replacement = json_new_object();
        json_set(replacement, key + strlen(setting->key) + 1, json_clone(value));
        value = replacement;
    }
    return setting_assign(parser->settings, setting, value, parser->origin, err);
}

static bool assign_members(Parser *parser, const char *prefix, const Json *object, Error *err)
{
    for (JsonMember member = json_first(object); member.key; member = json_next(member)) {
        AUTO_FREE char *key = string_format("%s%s%s", prefix, *prefix ? "." : "", member.key);
        bool is_group = json_kind(member.value) == JSON_OBJECT && !row_of(key) && !idle_group(key);
        if (member.value &&
            !(is_group ? assign_members(parser, key, member.value, err) : assign(parser, key, member.value, err)))
            return false;
    }
    return true;
}

static bool assign_contents(Parser *parser, Json *file, const char *path, Error *err)
{
    AUTO(Json) *settings = NULL;
    if (!foreign_settings_file(file, path, &settings, err))
        return false;
    if (!settings)
        return assign_members(parser, "", file, err);
    for (JsonMember unused = json_first(file); unused.key; unused = json_next(unused))
        list_as_idle(parser, unused.key);
    /* Unless weights are named, the config is the model. ORIGIN_STORED overrides the default, yet is not "given". */
    return assign_members(parser, "", settings, err) &&
           setting_assign(parser->settings, setting_find("model.name"), json_get(settings, "model.config"),
                          ORIGIN_STORED, err);
}

static bool assign_file(Parser *parser, const char *path, Error *err)
{
    bool is_json = strlen(path) > 5 && strcasecmp(path + strlen(path) - 5, ".json") == 0;
    AUTO(Json) *file = is_json ? json_read_object(path, 16 * MIB, err) : yaml_read_mapping(path, err);
    if (!file && !is_json && !ends_with(path, ".yaml") && !ends_with(path, ".yml"))
        error_append(
            err, "; a word without = names a settings file, while data goes after data.train= and a run after out=");
    if (!file)
        return false;
    return assign_contents(parser, file, path, err) || error_in(err, "%s", path);
}

static bool assign_word(Parser *parser, const char *word, Error *err)
{
    word += strspn(word, "+"); /* Hydra's mark for a new key */
    const char *sign = strchr(word, '=');
    if (!sign)
        return refuse(err, "'%s' is not a setting; settings are written key=value, with no spaces", word);
    AUTO_FREE char *key = string_format("%.*s", (int)(sign - word), word);
    const Setting *setting = row_of(key);
    AUTO(Json) *value = NULL;
    if (setting && !setting_read(setting->type, sign + 1, &value, err))
        return error_in(err, "%s", key);
    return assign(parser, key, value, err);
}

static const char *fallback_for(const Setting *setting, TaskId task)
{
    const char *own[] = {
        [TASK_FT] = setting->ft_fallback, [TASK_LM] = setting->lm_fallback, [TASK_TABLES] = setting->tables_fallback};
    return task < COUNT_OF(own) && own[task] ? own[task] : setting->fallback;
}

static void assign_default(Settings *settings, const Setting *setting)
{
    const char *text = fallback_for(setting, settings->task);
    if (!text || setting_slot(settings, setting)->origin != ORIGIN_DEFAULT)
        return;
    Json *value = NULL;
    Error err;
    if (!setting_read(setting->type, text, &value, &err))
        abort();
    settings_choose(settings, setting->key, value);
}

void settings_choose_task(Settings *settings, const char *task)
{
    TaskId before = settings->task;
    settings_choose(settings, "task", json_new_string(task));
    for (const Setting *setting = settings_table; setting < settings_table + settings_count; setting++)
        if (fallback_for(setting, settings->task) != fallback_for(setting, before) &&
            !equal(setting->key, "model.name"))
            assign_default(settings, setting);
}

static bool assign_words(Parser *parser, const char *const *words, int count, Error *err)
{
    int first = count > 0 && (!strchr(words[0], '=') || is_file(words[0]));
    parser->origin = ORIGIN_FILE;
    if (first && !assign_file(parser, words[0], err))
        return false;
    parser->origin = ORIGIN_TYPED;
    for (int i = first; i < count; i++)
        if (!assign_word(parser, words[i], err))
            return false;
    return true;
}

Settings *settings_parse(Command command, const char *const *words, int count, Reporter *reporter, Error *err)
{
    AUTO(Settings) *settings = NEW(Settings);
    settings->command = command;
    settings->values = NEW_ARRAY(SettingValue, settings_count);

    for (int i = 0; i < count; i++)
        ARRAY_PUSH(&settings->words, string_copy(words[i]));

    Parser parser = {.settings = settings};
    bool assigned = assign_words(&parser, words, count, err);
    AUTO_FREE char *idle = parser.idle.items;
    if (!assigned)
        return NULL;
    if (idle)
        report_note(reporter, "these keys have nothing to do here: %s", idle + strlen(", "));
    for (int i = 0; i < settings_count; i++)
        assign_default(settings, &settings_table[i]);
    return TAKE(settings);
}
