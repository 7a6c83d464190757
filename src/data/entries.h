/* The spellings of data.train and data.valid: "a.txt", "a.txt:3,b/", ["a.txt:3", {path: b/, weight: 1}]. */
#pragma once

#include "base/json.h"

typedef struct {
    char *path;    /* a file, folder or glob */
    double weight; /* 0 if none was given */
} DataEntry;
typedef ARRAY(DataEntry) DataEntries;

void data_entries_free(DataEntries *entries);
#define AUTO_DATA_ENTRIES __attribute__((cleanup(data_entries_free))) DataEntries

/* A path that exists always means itself, whatever commas and colons it holds. */
bool data_entries_parse(const Json *value, DataEntries *entries, Error *err);
