/* Which task some data is for, when the user names neither a task nor a model. */
#include "data/pairs/pair_sources.h"
#include "data/pairs/task_lists.h"
#include "data/sources/file_reader.h"
#include "tasks/tables/question_file.h"
#include "tasks/task.h"

/* The task that the first file calls for, or NULL for plain text. What is wrong with it is reported later. */
static const char *task_of_files(const Settings *settings, const DataEntry *entry, Reporter *reporter)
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
    return names_question_columns(row) ? "tables" : source_holds_pairs(&source, settings, reporter) ? "ft" : NULL;
}

const char *task_detect(const Settings *settings, const DataEntries *entries, Reporter *reporter)
{
    bool pairs = words_pairs(settings);
    for (int64_t e = 0; e < entries->count; e++) {
        const DataEntry *entry = &entries->items[e];
        pairs |=
            entry_words_source(entry->options) || entry_words_target(entry->options) || has_task_lists(entry->path);
    }
    return pairs ? "ft" : task_of_files(settings, entries->items, reporter);
}
