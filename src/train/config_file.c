#include "train/config_file.h"

#include "base/checksum.h"
#include "base/files.h"
#include "base/words.h"
#include "base/yaml.h"
#include "config/table.h"
#include "store/checkpoint/layout.h"
#include "train/length.h"

static char *with_header(const char *body)
{
    return string_format("# This run's settings. Edits apply when it is continued. Checksum: %016" PRIx64 "\n%s",
                         checksum_of(body, (int64_t)strlen(body)), body);
}

/* Edits go on counting as such until a checkpoint holds them, or a crash before then would lose them. */
char *config_file_text(const Settings *settings, const Resume *resume)
{
    AUTO(Json) *tree = settings_tree(settings);
    AUTO_FREE char *body = yaml_format(tree);
    return resume->has_edits ? TAKE(body) : with_header(body);
}

static bool is_as_written(const char *path)
{
    AUTO_FREE Buffer text = {0};
    const char *newline = read_file(path, 16 * MIB, &text, &(Error){0}) ? strchr(text.items, '\n') : NULL;
    AUTO_FREE char *expected = newline ? with_header(newline + 1) : NULL;
    return expected && equal(expected, text.items);
}

/* With the defaults of any keys that are newer than the checkpoint. */
static Settings *saved_settings(const Checkpoint *checkpoint, Error *err)
{
    const Json *stored = state_settings(checkpoint->state);
    AUTO(Settings) *saved = settings_parse(COMMAND_TRAIN, NULL, 0, NULL, err);
    settings_choose_task(saved, json_as_string(json_get(stored, "task"), "pt"));
    return settings_inherit(saved, stored, err) ? TAKE(saved) : NULL;
}

static bool adopt(Settings *settings, const Setting *setting, const Json *value, const Json *savable, Error *err)
{
    const SettingValue *given = setting_slot(settings, setting);
    AUTO_FREE char *spelt = setting_spell(value), *spelt_given = setting_spell(given->value);
    if (!json_has(savable, setting->key))
        return refuse(err, "this run does not save %s; take it out, and give it on the command line", setting->key);
    if (given->origin < ORIGIN_FILE)
        return setting_assign(settings, setting, value, ORIGIN_TYPED, err);
    return json_same(value, given->value) ||
           refuse(err, "%s is %s there, but the command gives %s; make them agree", setting->key, spelt, spelt_given);
}

static bool adopt_edits(Settings *settings, const Settings *edited, Resume *resume, Error *err)
{
    AUTO(Settings) *saved = saved_settings(resume->latest, err);
    if (!saved)
        return false;
    AUTO(Json) *savable = settings_stored(saved);
    AUTO(Json) *edits = json_new_object();
    for (const Setting *setting = settings_table; setting < settings_table + settings_count; setting++) {
        const SettingValue *slot = setting_slot(edited, setting);
        if (slot->origin < ORIGIN_FILE || json_same(slot->value, setting_slot(saved, setting)->value))
            continue;
        json_set(edits, setting->key, NULL);
        if (!adopt(settings, setting, slot->value, savable, err))
            return false;
    }
    resume->has_edits = json_length(edits) > 0;
    for (JsonMember edit = json_first(edits); edit.key; edit = json_next(edit)) {
        const char *other = length_overriding_key(settings, edit.key);
        if (other && settings_given(settings, other) && !json_has(edits, other))
            return refuse(err, "%s was changed there, but the command gives %s; leave that out", edit.key, other);
    }
    if (settings_check_recipe(settings, savable, err))
        return true;
    recipe_offer_new_run(settings, err);
    return false;
}

bool config_file_adopt_edits(Settings *settings, Resume *resume, Error *err)
{
    AUTO_FREE char *path = settings->out ? path_join(settings->out, RUN_CONFIG) : NULL;
    if (!path || !is_file(path) || is_as_written(path))
        return true;
    if (!resume->latest) {
        AUTO_FREE char *real = realpath(path, NULL);
        AUTO_FREE char *given = settings->words.count > 0 ? realpath(settings->words.items[0], NULL) : NULL;
        return settings->command != COMMAND_TRAIN || (real && given && equal(real, given)) ||
               refuse(err,
                      "%s may have been edited, but the run has no checkpoint and starts anew; give that file "
                      "before the other settings, or delete it",
                      path);
    }
    AUTO(Settings) *edited = settings_parse(COMMAND_TRAIN, (const char *[]){path}, 1, NULL, err);
    if (!edited)
        error_append(err, "; mend that file, or delete it to keep the saved settings");
    return edited && (adopt_edits(settings, edited, resume, err) || error_in(err, "%s", path));
}
