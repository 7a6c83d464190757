#include "data/pairs/pair_sources.h"

#include "data/pairs/pair_format.h"

static const char *const source_keys[] = {"data.source_column", "data.template", NULL};
static const char *const target_keys[] = {"data.target_column", "data.target_template", NULL};
static const char *const task_keys[] = {"data.task_dir", "data.max_num_instances_per_task", "data.tk_instruct", NULL};
static const char *const layout_keys[] = {"data.add_task_name",    "data.add_task_definition", "data.num_pos_examples",
                                          "data.num_neg_examples", "data.add_explanation",     NULL};

static const char *first_from(const Settings *settings, const char *const *keys, Origin least)
{
    while (*keys && settings_origin(settings, *keys) < least)
        keys++;
    return *keys;
}

static bool refuse_typed(const Settings *settings, const char *const *keys, const char *why, Error *err)
{
    const char *key = first_from(settings, keys, ORIGIN_TYPED);
    return !key || refuse(err, "%s has no effect, %s", key, why);
}

bool check_keys_are_read(const Settings *settings, const Sources *splits, int count, Error *err)
{
    bool tasks = false, source = false, target = false;
    for (const Sources *sources = splits; sources < splits + count; sources++)
        for (int64_t s = 0; s < sources->count; s++) {
            const Source *one = &sources->items[s];
            tasks |= one->has_instructions;
            source |= !one->has_instructions && !entry_words_source(one->entry);
            target |= !one->has_instructions && !entry_words_target(one->entry);
        }
    const char *unread = "since every source has prompts, columns or templates of its own";
    const char *no_tasks = "since the data is not Natural Instructions (data.data_dir)";
    return (source || refuse_typed(settings, source_keys, unread, err)) &&
           (target || refuse_typed(settings, target_keys, unread, err)) &&
           (tasks ||
            (refuse_typed(settings, task_keys, no_tasks, err) && refuse_typed(settings, layout_keys, no_tasks, err))) &&
           (!settings->data.tk_instruct ||
            refuse_typed(settings, layout_keys, "since data.tk_instruct=true chooses the layouts", err));
}

bool words_pairs(const Settings *settings)
{
    return first_from(settings, source_keys, ORIGIN_FILE) || first_from(settings, target_keys, ORIGIN_FILE);
}
