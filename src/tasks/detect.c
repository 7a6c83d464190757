/* Which task some data is for, when the user names none. */
#include "data/pairs/column_guess.h"
#include "data/pairs/layouts.h"
#include "data/pairs/pair_sources.h"
#include "data/pairs/task_lists.h"
#include "data/sources/file_reader.h"
#include "tasks/tables/question_file.h"
#include "tasks/task.h"

/* Whether the row has the columns that the model was trained on, and another for the target. */
static bool fills_model_template(const Settings *settings, const Json *row)
{
    AUTO_TEMPLATE template = {0};
    AUTO_STRINGS filled = {0};
    Error ignored;
    return settings->generate.template && template_parse(settings->generate.template, &template, &ignored) &&
           template.holes.count > 0 && first_column_of(row, TARGET_NAMES, NULL) &&
           template_fill(&template, row, false, &filled, &ignored) == FILLED;
}

/* The task that the first file calls for, or NULL for plain text. What is wrong with it is reported later. */
static const char *task_of_files(const Settings *settings, const DataEntry *entry, bool pretrained, Reporter *reporter)
{
    AUTO_HUB_SETS context = listing_context(settings, NULL);
    AUTO_LISTING listing = {0};
    context.pairs = true;
    Error ignored;
    if (!listing_find(entry->path, &context, &listing, &ignored))
        return NULL;
    Source source = {0};
    for (NameKind kind = NAMED_PLAINLY; kind < NAME_KINDS && source.files.count == 0; kind++)
        source.files = listing.files[kind];
    source.files.count = min64(source.files.count, 1);
    if (source.files.count == 0)
        return NULL;
    if (records_are_ids(data_file_local(source.files.items)))
        return "lm";
    AUTO(Json) *row = NULL;
    if (!source_first_row(&source, settings, reporter, &row, &ignored))
        return NULL;
    if (names_question_columns(row))
        return "tables";
    bool is_pair = (pretrained && columns_label_text(row)) || fills_model_template(settings, row);
    return is_pair || source_holds_pairs(&source, settings, reporter) ? "ft" : NULL;
}

const char *task_detect(const Settings *settings, const DataEntries *entries, bool pretrained, Reporter *reporter)
{
    bool pairs = words_pairs(settings);
    for (int64_t e = 0; e < entries->count; e++) {
        const DataEntry *entry = &entries->items[e];
        pairs |=
            entry_words_source(entry->options) || entry_words_target(entry->options) || has_task_lists(entry->path);
    }
    return pairs ? "ft" : task_of_files(settings, entries->items, pretrained, reporter);
}

bool task_data_is_pairs(const Settings *settings, Reporter *reporter)
{
    const char *key = settings_given(settings, "data.train") ? "data.train" : "data.valid";
    const Json *named = equal(key, "data.train") ? settings->data.train : settings->data.valid;
    if (equal(settings_task_asked_for(settings, ""), seq2seq_task.name))
        return true;
    AUTO_DATA_ENTRIES entries = {0};
    if (!named || settings_given(settings, "data.text_column") ||
        !data_entries_parse(named, settings_folder(settings, key), &entries, &(Error){0}) || entries.count == 0)
        return false;
    const char *task = task_detect(settings, &entries, true, reporter);
    return task && equal(task, seq2seq_task.name);
}
