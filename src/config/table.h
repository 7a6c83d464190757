/* The table of settings: what each key is, and how long its value lasts. */
#pragma once

#include "config/settings.h"

typedef enum {
    SETTING_BOOL,
    SETTING_INTEGER,
    SETTING_REAL,
    SETTING_CHOICE,
    SETTING_TEXT,
    SETTING_LIST, /* text, or a list in YAML's spelling */
    SETTING_MAP,  /* KEY.NAME=value sets one member */
} SettingType;

/* What happens to a key when a run is continued. */
typedef enum {
    ROLE_RECIPE,     /* saved, and a change is refused, because results depend on it */
    ROLE_PLACEMENT,  /* saved, but may change; a new length or data path is checked where it is used */
    ROLE_INVOCATION, /* not saved */
} SettingRole;

typedef struct {
    const char *key;
    size_t offset;             /* in Settings */
    const char *default_value; /* the default, as it would be typed, or NULL */
    const char *help;
    const char *ft_default, *lm_default, *tables_default; /* if that task has another default */
    const char *choices;                                  /* "a|b|c" */
    double least, most;                                   /* most = 0: no limit of its own */
    const char *tasks;                                    /* "pt|lm", if only some use it */
    SettingType type;
    SettingRole role;
    unsigned commands; /* the commands that take it, besides train, plan and profile */
    bool not_train;
    bool may_be_path; /* a recipe key that a model card must leave out */
    bool is_niche;    /* few runs read it, so a model card leaves out its default */
} Setting;

extern const Setting settings_table[];
extern const int settings_count;

/* nanoT5's keys that are accepted and ignored. Each also covers the keys below it. */
extern const char *const idle_keys[];
extern const int idle_key_count;

static inline bool setting_applies(const Setting *setting, Command command)
{
    bool like_train = (command & (COMMAND_TRAIN | COMMAND_PLAN | COMMAND_PROFILE)) != 0;
    return (like_train && !setting->not_train) || (setting->commands & command) != 0;
}

/* These three are defined in compat/, and give settings as {"optim.name": ...}. */

/* Translates `file` if it is another trainer's, leaving in it the keys that have no effect. If not, `*settings` is
 * untouched. */
bool foreign_settings_file(Json *file, const char *path, Json **settings, Error *err);
/* What another trainer's task name stands for, with pawl's own task under "task"; or NULL. */
Json *foreign_task_settings(const char *task);
/* What GROUP/OPTION.yaml holds among another trainer's Hydra configs; or NULL. */
Json *foreign_config_group(const char *group, const char *option);

/* One setting's value. value.c checks it against its row, and copies it to its field of Settings. */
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

/* The key of `command` that is nearest to an unknown one, or that other trainers call so; NULL if none is near. */
const char *setting_suggestion(const char *key, Command command);

/* Whether the key's text is a template, whose braces are its own and never an interpolation's. */
bool setting_is_template(const char *key);

/* The place of `word` in "a|b|c", or -1. */
int choice_index(const char *choices, const char *word);

/* The value that `text` spells for a setting of this type. */
bool setting_read(SettingType type, const char *text, Json **value, Error *err);

/* Checks `value` and stores a copy. A map's members are added to those it has. */
bool setting_assign(Settings *settings, const Setting *setting, const Json *value, Origin origin, Error *err);

/* A value as a user would type it. */
char *setting_spell(const Json *value);
