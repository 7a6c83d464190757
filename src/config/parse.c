/* From a file and the command line to Settings. */
#include "base/files.h"
#include "base/words.h"
#include "base/yaml.h"
#include "config/hydra.h"
#include "config/table.h"

enum { LONGEST_KEY = 256 };

typedef struct {
    Settings *settings;
    Origin origin;
    Buffer idle;   /* the keys that were accepted and have no effect, for one note */
    Json *unknown; /* each key that is no setting, and whether it was typed, for one refusal */
    Strings words; /* the key=value words that are still to be assigned */
    Scope scope;   /* it has values only if there is a settings file */
} Parser;

static void parser_free(Parser *parser)
{
    free(parser->idle.items);
    json_free(parser->unknown);
    strings_free(&parser->words);
    json_free(parser->scope.values);
    json_free(parser->scope.referenced);
}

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

static bool is_literal(const char *key)
{
    return idle_group(key) || setting_is_template(key);
}

/* A key that ${...} reads is the file's own variable. */
static bool is_variable(const Parser *parser, const char *key)
{
    for (JsonMember read = json_first(parser->scope.referenced); read.key; read = json_next(read))
        if (within(key, read.key))
            return true;
    return false;
}

static bool check_known(const Parser *parser, const char *path, Error *err)
{
    enum { MOST_NAMED = 20 };
    AUTO_FREE Buffer list = {0};
    int count = 0;
    bool any_typed = false;
    for (JsonMember key = json_first(parser->unknown); key.key; key = json_next(key)) {
        if (is_variable(parser, key.key) || count++ >= MOST_NAMED)
            continue;
        const char *nearest = setting_suggestion(key.key, parser->settings->command);
        buffer_printf(&list, "%s%s", count > 1 ? ", " : "", key.key);
        if (nearest)
            buffer_printf(&list, " (the nearest is %s)", nearest);
        any_typed |= json_as_bool(key.value, false);
    }
    if (count == 0)
        return true;
    if (count > MOST_NAMED)
        buffer_printf(&list, " and %d more", count - MOST_NAMED);
    refuse(err, "unknown key%s %s; --help lists the keys", count > 1 ? "s" : "", list.items);
    return !any_typed && error_in(err, "%s", path);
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
    if (!setting) {
        json_set(parser->unknown, key, json_new_bool(parser->origin == ORIGIN_TYPED));
        return true;
    }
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

/* "++key=text" gives the key, and the text in `*text`; that is NULL if there is no equals sign. */
static char *split_word(const char *word, const char **text)
{
    word += strspn(word, "+"); /* Hydra's mark for a new key */
    size_t length = strcspn(word, "=");
    *text = word[length] ? word + length + 1 : NULL;
    return string_format("%.*s", (int)length, word);
}

static void remove_text(Json *tree, const char *key)
{
    const char *dot = strchr(key, '.');
    AUTO_FREE char *name = string_format("%.*s", (int)strcspn(key, "."), key);
    if (dot)
        remove_text(json_get(tree, name), dot + 1);
    else if (json_kind(json_get(tree, name)) == JSON_STRING)
        json_remove(tree, name);
}

/* A file's interpolations see the command line, and those that it overrides are never resolved. */
static bool assign_composed(Parser *parser, const Json *file, const char *path, Error *err)
{
    AUTO(Json) *composed = hydra_compose(file, path, &parser->words, err);
    if (!composed)
        return false;
    parser->scope = (Scope){json_clone(composed), json_new_object(), .is_literal = is_literal};
    for (int64_t i = 0; i < parser->words.count; i++) {
        const char *text;
        AUTO_FREE char *key = split_word(parser->words.items[i], &text);
        const Setting *setting = row_of(key);
        AUTO(Json) *value = NULL;
        if (!text || strlen(key) > LONGEST_KEY ||
            !setting_read(setting ? setting->type : SETTING_MAP, text, &value, &(Error){0}))
            continue;
        hydra_merge(parser->scope.values, key, value);
        remove_text(composed, key);
    }
    AUTO(Json) *resolved = NULL;
    return interpolate(&parser->scope, "", composed, &resolved, err) && assign_members(parser, "", resolved, err);
}

static bool assign_contents(Parser *parser, Json *file, const char *path, Error *err)
{
    AUTO(Json) *settings = NULL;
    if (!foreign_settings_file(file, path, &settings, err))
        return false;
    if (!settings)
        return assign_composed(parser, file, path, err);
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
    const char *text;
    AUTO_FREE char *key = split_word(word, &text);
    if (!text)
        return refuse(err, "'%s' is not a setting; settings are written key=value, with no spaces", key);
    AUTO(Json) *typed = json_new_string(text);
    AUTO(Json) *resolved = parser->scope.values ? NULL : json_share(typed);
    if (!resolved && !interpolate(&parser->scope, key, typed, &resolved, err))
        return false;
    const Setting *setting = row_of(key);
    AUTO(Json) *value = json_kind(resolved) == JSON_STRING ? NULL : TAKE(resolved);
    if (setting && resolved && !setting_read(setting->type, json_as_string(resolved, ""), &value, err))
        return error_in(err, "%s", key);
    return assign(parser, key, value, err);
}

static const char *default_for(const Setting *setting, TaskId task)
{
    const char *own[] = {
        [TASK_FT] = setting->ft_default, [TASK_LM] = setting->lm_default, [TASK_TABLES] = setting->tables_default};
    return task < COUNT_OF(own) && own[task] ? own[task] : setting->default_value;
}

static void assign_default(Settings *settings, const Setting *setting)
{
    const char *text = default_for(setting, settings->task);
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
        if (default_for(setting, settings->task) != default_for(setting, before) && !equal(setting->key, "model.name"))
            assign_default(settings, setting);
}

static bool assign_words(Parser *parser, const char *const *words, int count, Error *err)
{
    int first = count > 0 && (!strchr(words[0], '=') || is_file(words[0]));
    for (int i = first; i < count; i++)
        ARRAY_PUSH(&parser->words, string_copy(words[i]));
    parser->origin = ORIGIN_FILE;
    if (first && !assign_file(parser, words[0], err))
        return false;
    parser->origin = ORIGIN_TYPED;
    for (int64_t i = 0; i < parser->words.count; i++)
        if (!assign_word(parser, parser->words.items[i], err))
            return false;
    return check_known(parser, first ? words[0] : "", err);
}

Settings *settings_parse(Command command, const char *const *words, int count, Reporter *reporter, Error *err)
{
    AUTO(Settings) *settings = NEW(Settings);
    settings->command = command;
    settings->values = NEW_ARRAY(SettingValue, settings_count);

    for (int i = 0; i < count; i++)
        ARRAY_PUSH(&settings->words, string_copy(words[i]));

    __attribute__((cleanup(parser_free))) Parser parser = {settings, .unknown = json_new_object()};
    if (!assign_words(&parser, words, count, err))
        return NULL;
    if (parser.idle.count > 0)
        report_note(reporter, "these keys have nothing to do here: %s", parser.idle.items + strlen(", "));
    for (int i = 0; i < settings_count; i++)
        assign_default(settings, &settings_table[i]);
    return TAKE(settings);
}
