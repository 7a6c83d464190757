/* Finds a saved run's data from any working folder. Paths that are typed now always start from the working folder. */
#include "base/words.h"
#include "config/table.h"
#include "store/run/data_folders.h"
#include "train/resume.h"

static const char *const KEYS[] = {"data.train", "data.valid", "data.data_dir", "data.task_dir"};
enum { KEY_COUNT = COUNT_OF(KEYS) };

static bool has_relative_paths(const Settings *settings, const char *key)
{
    return !corpus_is_in_folder(settings, key, NULL);
}

static char *entry_name(const Settings *settings, const char *key)
{
    AUTO_FREE char *value = setting_spell(setting_slot(settings, setting_find(key))->value);
    return string_format("%s=%s", key, value);
}

/* A fine-tune that named no data read Natural Instructions from the default of data.data_dir. */
static bool is_inherited(const Settings *settings, const char *key, const Checkpoint *checkpoint)
{
    const Json *stored = state_settings(checkpoint->state);
    bool used_default = json_has(stored, "data.data_dir") && !json_get(stored, "data.train");
    return settings_origin(settings, key) == ORIGIN_STORED ||
           (equal(key, "data.data_dir") && used_default && !settings_given(settings, key));
}

/* The candidates that hold the key's paths. If none does, the likeliest, so that the refusal names that place. */
static Strings folders_with_data(const Settings *settings, const char *key, const char *run)
{
    AUTO_FREE char *entry = entry_name(settings, key);
    AUTO_STRINGS candidates = data_folders_candidates(run, entry);
    Strings found = {0};
    for (int64_t i = 0; i < candidates.count; i++)
        if (corpus_is_in_folder(settings, key, candidates.items[i]))
            ARRAY_PUSH(&found, string_copy(candidates.items[i]));
    if (found.count == 0 && candidates.count > 0)
        ARRAY_PUSH(&found, string_copy(candidates.items[0]));
    return found;
}

/* Combination 0 takes every key's likeliest folder. */
static void use_combination(Settings *settings, const Strings *folders, int64_t combination)
{
    AUTO_FREE char *here = realpath(".", NULL);
    for (int k = 0; k < KEY_COUNT; k++) {
        if (folders[k].count == 0)
            continue;
        const char *folder = folders[k].items[combination % folders[k].count];
        settings_set_folder(settings, KEYS[k], here && equal(folder, here) ? NULL : folder);
        combination /= folders[k].count;
    }
}

static bool is_same_data(const Settings *settings, const Checkpoint *checkpoint)
{
    AUTO(Corpus) *corpus = corpus_open(settings, state_data_identity(checkpoint->state), NULL, NULL, &(Error){0});
    return corpus != NULL;
}

void data_paths_locate(Settings *settings, const Checkpoint *checkpoint)
{
    AUTO_FREE char *run = run_holding(checkpoint->folder); /* NULL if it has been copied out of its run */
    Strings folders[KEY_COUNT] = {0};
    int64_t combinations = 1;
    for (int k = 0; k < KEY_COUNT; k++) {
        if (is_inherited(settings, KEYS[k], checkpoint) && has_relative_paths(settings, KEYS[k]))
            folders[k] = folders_with_data(settings, KEYS[k], run ? run : checkpoint->folder);
        combinations *= max64(folders[k].count, 1);
    }
    /* Names such as train.csv are in many folders, and then only the contents tell which was meant. */
    int64_t chosen = 0;
    for (; combinations > 1 && chosen < combinations; chosen++) {
        use_combination(settings, folders, chosen);
        if (is_same_data(settings, checkpoint))
            break;
    }
    use_combination(settings, folders, chosen % combinations);
    for (int k = 0; k < KEY_COUNT; k++)
        strings_free(&folders[k]);
}

Json *data_paths_folders(const Settings *settings)
{
    Json *used = json_new_object();
    AUTO_FREE char *here = realpath(".", NULL);
    for (int k = 0; k < KEY_COUNT; k++) {
        const char *folder = settings_folder(settings, KEYS[k]) ? settings_folder(settings, KEYS[k]) : here;
        if (!folder || !has_relative_paths(settings, KEYS[k]))
            continue;
        AUTO_FREE char *entry = entry_name(settings, KEYS[k]);
        json_set(used, entry, json_new_string(folder));
    }
    return used;
}
