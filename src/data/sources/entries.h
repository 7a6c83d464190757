/* The spellings of data.train and data.valid: "a.txt", "a.txt:3,b/", ["a.txt:3", {path: b/, weight: 1}].
 * An object may also have a cap, and for task=ft its own columns or templates. */
#pragma once

#include "config/settings.h"
#include "data/sources/listing/listing.h"

typedef struct {
    char *name;            /* a file, folder or glob, as it was written */
    char *path;            /* the same, from the working folder */
    double weight;         /* 0 if none was given */
    const Json *options;   /* the object, if it has more than a path and a weight */
    bool has_instructions; /* the path leads to lists of Natural Instructions */
} DataEntry;
typedef struct {
    DataEntry *items;
    int64_t count, capacity;
    const char *folder; /* while they are parsed */
} DataEntries;

void data_entries_free(DataEntries *entries);
#define AUTO_DATA_ENTRIES __attribute__((cleanup(data_entries_free))) DataEntries

/* `name` as it is opened, given the settings_folder() of its key. */
char *data_path(const char *folder, const char *name);

/* A path that exists always means itself, whatever commas and colons it holds. */
bool data_entries_parse(const Json *value, const char *folder, DataEntries *entries, Error *err);

/* Whether data.valid says how much of the training data to hold out ("0.1", "10%", "500", "none"), and names no files.
 */
bool data_valid_is_amount(const Settings *settings, HoldOut *rule);

/* Refuses options that the task does not read, and sets `has_instructions`. */
bool data_entries_check(DataEntries *entries, const Settings *settings, Error *err);

/* Whether the entry cannot be read as part of one source with others. */
static inline bool data_entry_stands_alone(const DataEntry *entry)
{
    return entry->options || entry->has_instructions;
}

/* Appends a source for the entry, as yet without files. */
Source *data_entry_add_source(const DataEntry *entry, Sources *sources);

bool data_entry_find_files(const DataEntry *entry, const Settings *settings, HubSets *hub, Listing *listing,
                           Error *err);
