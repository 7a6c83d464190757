#include "config/table.h"

#include <ctype.h>
#include <math.h>

#include "base/files.h"
#include "base/words.h"
#include "base/yaml.h"

static const double LARGEST_EXACT = 0x1p53;

const Setting *setting_find(const char *key)
{
    for (int i = 0; i < settings_count; i++)
        if (equal(settings_table[i].key, key))
            return &settings_table[i];
    return NULL;
}

bool setting_is_template(const char *key)
{
    return setting_find(key) && ends_with(key, "template");
}

bool setting_read(SettingType type, const char *text, Json **value, Error *err)
{
    /* A path is never YAML, and neither is the glob [ab]*.txt. */
    bool is_list = (text[0] == '[' && ends_with(text, "]")) || (text[0] == '{' && ends_with(text, "}"));
    if (type == SETTING_TEXT || type == SETTING_CHOICE || (type == SETTING_LIST && !is_list)) {
        *value = json_new_string(text);
        return true;
    }
    return yaml_read_text(text, value, err);
}

char *setting_spell(const Json *value)
{
    if (json_kind(value) == JSON_REAL)
        return string_copy(exact_number(json_as_real(value, 0)).text);
    return json_kind(value) == JSON_STRING ? string_copy(json_as_string(value, "")) : json_line(value);
}

int choice_index(const char *choices, const char *word)
{
    for (int index = 0; *choices; index++) {
        size_t length = strcspn(choices, "|");
        if (length == strlen(word) && strncmp(choices, word, length) == 0)
            return index;
        choices += length + (choices[length] == '|');
    }
    return -1;
}

static bool check_number(const Setting *setting, const Json *value, const char *spelt, Error *err)
{
    bool whole = setting->type == SETTING_INTEGER;
    double number = json_as_real(value, NAN), most = setting->most ? setting->most : LARGEST_EXACT;
    if (isnan(number) || (whole && number != floor(number)))
        return refuse(err, "%s must be a %snumber, not %s'%s'", setting->key, whole ? "whole " : "",
                      json_kind(value) == JSON_STRING ? "the text " : "", spelt);
    if (number < setting->least)
        return refuse(err, "%s must be at least %s, not %s", setting->key, exact_number(setting->least).text, spelt);
    if (number > most)
        return refuse(err, "%s must be at most %s, not %s", setting->key, exact_number(most).text, spelt);
    return true;
}

static Json *text_value(const Setting *setting, const char *text)
{
    AUTO_FREE char *whole = setting->type == SETTING_TEXT ? path_with_home(text) : string_copy(text);
    return *whole ? json_new_string(whole) : NULL;
}

/* A copy of `value`, in which 65_536 is a number. The YAML reader leaves that as text, since 2024_01 may be a name. */
static Json *without_digit_groups(const Json *value)
{
    const char *text = json_as_string(value, "");
    AUTO_FREE Buffer digits = {0};
    for (const char *c = text; *c; c++)
        if (*c != '_' || c == text || !isdigit((unsigned char)c[-1]) || !isdigit((unsigned char)c[1]))
            buffer_append(&digits, c, 1);
    AUTO(Json) *number = NULL;
    bool is_grouped = digits.count < (int64_t)strlen(text) && yaml_read_text(digits.items, &number, &(Error){0}) &&
                      json_is_number(number);
    return is_grouped ? TAKE(number) : json_clone(value);
}

/* `value` in the one form that is stored and compared. */
static bool normalise(const Setting *setting, const Json *value, const Json *previous, Json **out, Error *err)
{
    AUTO_FREE char *spelt = value ? setting_spell(value) : string_copy("");
    bool is_tree = json_kind(value) == JSON_ARRAY || json_kind(value) == JSON_OBJECT;
    switch (setting->type) {
    case SETTING_BOOL:
        if (json_kind(value) != JSON_BOOL)
            return refuse(err, "%s must be true or false, not '%s'", setting->key, spelt);
        *out = json_clone(value);
        return true;
    case SETTING_INTEGER:
    case SETTING_REAL: {
        AUTO(Json) *number = without_digit_groups(value);
        if (!check_number(setting, number, spelt, err))
            return false;
        *out = setting->type == SETTING_REAL ? json_new_real(json_as_real(number, 0))
                                             : json_new_integer((int64_t)json_as_real(number, 0));
        return true;
    }
    case SETTING_CHOICE:
        if (choice_index(setting->choices, spelt) < 0)
            return refuse(err, "%s must be one of %s, not '%s'", setting->key, setting->choices, spelt);
        *out = json_new_string(spelt);
        return true;
    case SETTING_TEXT:
    case SETTING_LIST:
        if (is_tree && setting->type == SETTING_TEXT)
            return refuse(err, "%s must be one name, not %s", setting->key, spelt);
        if (!*spelt && setting->default_value)
            return refuse(err, "%s may not be empty", setting->key);
        *out = is_tree ? json_clone(value) : text_value(setting, spelt);
        return true;
    case SETTING_MAP:
        if (value && json_kind(value) != JSON_OBJECT)
            return refuse(err, "%s takes members, as in %s.KEY=VALUE, not '%s'", setting->key, setting->key, spelt);
        *out = previous ? json_clone(previous) : json_new_object();
        for (JsonMember member = json_first(value); member.key; member = json_next(member))
            json_set(*out, member.key, without_digit_groups(member.value));
        return true;
    }
    __builtin_unreachable();
}

static void mirror(Settings *settings, const Setting *setting, const Json *value)
{
    void *field = (char *)settings + setting->offset;
    switch (setting->type) {
    case SETTING_BOOL:
        *(bool *)field = json_as_bool(value, false);
        break;
    case SETTING_INTEGER:
        *(int64_t *)field = json_as_integer(value, 0);
        break;
    case SETTING_REAL:
        *(double *)field = json_as_real(value, 0);
        break;
    case SETTING_CHOICE:
        *(unsigned *)field = choice_index(setting->choices, json_as_string(value, ""));
        break;
    case SETTING_TEXT:
        *(const char **)field = json_as_string(value, NULL);
        break;
    case SETTING_LIST:
    case SETTING_MAP:
        *(const Json **)field = value;
        break;
    }
}

bool setting_assign(Settings *settings, const Setting *setting, const Json *value, Origin origin, Error *err)
{
    SettingValue *slot = setting_slot(settings, setting);
    Json *normal = NULL;
    if (!normalise(setting, value, slot->value, &normal, err))
        return false;
    json_free(slot->value);
    *slot = (SettingValue){normal, origin, slot->folder};
    mirror(settings, setting, normal);
    return true;
}
