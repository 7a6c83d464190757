/* Which task some data is for, and which of its columns make a pair, when the user does not say. */
#include "data/pairs/column_guess.h"
#include "data/pairs/layouts.h"
#include "data/pairs/pair_plan.h"
#include "data/pairs/pair_sources.h"
#include "data/pairs/task_lists.h"
#include "data/sources/file_reader.h"
#include "formats/records/columns.h"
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

/* The files of an entry, by which the data is judged. What is wrong with them is reported later. */
typedef struct {
    HubSets context;
    Listing listing;
    Source source; /* borrows from the listing, and may have no files */
} Glimpse;

static void glimpse_free(Glimpse *glimpse)
{
    listing_free(&glimpse->listing);
    hub_sets_free(&glimpse->context);
}
#define AUTO_GLIMPSE __attribute__((cleanup(glimpse_free))) Glimpse

static bool glimpse_open(Glimpse *glimpse, const Settings *settings, const DataEntry *entry)
{
    glimpse->context = listing_context(settings, NULL);
    glimpse->context.pairs = true;
    if (!listing_find(entry->path, &glimpse->context, &glimpse->listing, &(Error){0}))
        return false;
    for (NameKind kind = NAMED_PLAINLY; kind < NAME_KINDS && glimpse->source.files.count == 0; kind++)
        glimpse->source.files = glimpse->listing.files[kind];
    return glimpse->source.files.count > 0;
}

static Json *first_row(const Glimpse *glimpse, const Settings *settings, Reporter *reporter)
{
    Source first = glimpse->source;
    first.files.count = 1;
    Json *row = NULL;
    source_first_row(&first, settings, reporter, &row, &(Error){0});
    return row;
}

/* The task that the first file calls for, or NULL for plain text. */
static const char *task_of_files(const Settings *settings, const DataEntry *entry, bool pretrained, Reporter *reporter)
{
    AUTO_GLIMPSE glimpse = {0};
    if (!glimpse_open(&glimpse, settings, entry))
        return NULL;
    Source source = glimpse.source;
    source.files.count = 1;
    if (records_are_ids(data_file_local(source.files.items)))
        return "lm";
    AUTO(Json) *row = NULL;
    if (!source_first_row(&source, settings, reporter, &row, &(Error){0}))
        return NULL;
    if (names_question_columns(row))
        return "tables";
    bool is_pair =
        (pretrained && (columns_label_text(row) || columns_rule_out_text(row))) || fills_model_template(settings, row);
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

/* Of the training data, or else of the validation data. */
static bool named_entries(const Settings *settings, DataEntries *entries)
{
    bool trains = settings_given(settings, "data.train") || !settings->data.valid;
    const Json *named = trains ? settings->data.train : settings->data.valid;
    const char *key = trains ? "data.train" : "data.valid";
    return named && data_entries_parse(named, settings_folder(settings, key), entries, &(Error){0}) &&
           entries->count > 0;
}

bool task_data_is_pairs(const Settings *settings, Reporter *reporter)
{
    if (equal(settings_task_asked_for(settings, ""), seq2seq_task.name))
        return true;
    AUTO_DATA_ENTRIES entries = {0};
    if (settings_given(settings, "data.text_column") || !named_entries(settings, &entries))
        return false;
    const char *task = task_detect(settings, &entries, true, reporter);
    return task && equal(task, seq2seq_task.name);
}

Strings task_data_columns(const Settings *settings)
{
    AUTO_DATA_ENTRIES entries = {0};
    AUTO_GLIMPSE glimpse = {0};
    bool found = named_entries(settings, &entries) && glimpse_open(&glimpse, settings, entries.items);
    AUTO(Json) *row = found ? first_row(&glimpse, settings, NULL) : NULL;
    return member_names(row);
}

static bool agrees(const char *named, const char *found)
{
    return !named || is_column(found, named);
}

void task_choose_columns(Settings *settings, Reporter *reporter)
{
    enum { SAMPLE_ROWS = 2000 };
    PairFormat format = pair_format(settings, NULL);
    AUTO_DATA_ENTRIES entries = {0};
    AUTO_GLIMPSE glimpse = {0};
    if (!reads_pairs(settings) || format.source.template || format.target.template ||
        (format.source.column && format.target.column) || !named_entries(settings, &entries) ||
        entry_words_source(entries.items->options) || entry_words_target(entries.items->options) ||
        has_task_lists(entries.items->path) || !glimpse_open(&glimpse, settings, entries.items))
        return;
    AUTO(Json) *row = first_row(&glimpse, settings, reporter);
    AUTO(PairPlan) *by_names = json_length(row) > 1 ? pair_plan_new(&format, row, row, &(Error){0}) : NULL;
    if (json_length(row) < 2 || by_names || is_pre_tokenised(&format, row))
        return;
    RowSample sample = {0};
    AUTO(Json) *rows = source_first_rows(&glimpse.source, settings, SAMPLE_ROWS, &sample.is_whole_file);
    sample.rows = rows;
    const char *text, *label;
    if (!find_text_and_label(&sample, &text, &label) || !agrees(format.source.column, text) ||
        !agrees(format.target.column, label))
        return;
    if (!format.source.column)
        settings_choose(settings, "data.source_column", json_new_string(text));
    if (!format.target.column)
        settings_choose(settings, "data.target_column", json_new_string(label));
    report_note(
        reporter,
        "the source is \"%.60s\", the only column of text, and the target is \"%.60s\", the only one of labels; "
        "data.source_column and data.target_column name others",
        text, label);
}
