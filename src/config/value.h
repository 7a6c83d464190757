/* One setting's value: checked against its row, and mirrored in its field of Settings. */
#pragma once

#include "config/table.h"

typedef struct SettingValue {
    Json *value;
    Origin origin;
    char *folder; /* see settings_folder() */
} SettingValue;

/* The row of `key`, or NULL. */
const Setting *setting_find(const char *key);

static inline SettingValue *setting_slot(const Settings *settings, const Setting *setting)
{
    return &settings->values[setting - settings_table];
}

/* The value that `text` spells for a setting of this type. */
bool setting_read(SettingType type, const char *text, Json **value, Error *err);

/* Checks `value` and stores a copy. A map's members are added to those it has. */
bool setting_assign(Settings *settings, const Setting *setting, const Json *value, Origin origin, Error *err);

/* A value as a user would type it. */
char *setting_spell(const Json *value);
