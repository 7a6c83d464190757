/* The tables of a file, a workbook or a folder, and which of them a question is about. */
#pragma once

#include "base/report.h"
#include "tasks/tables/index.h"

typedef ARRAY(Table *) Tables;
void tables_free(Tables *tables);
#define AUTO_TABLES __attribute__((cleanup(tables_free))) Tables

/* Appends at least one. Among several, it warns of any that cannot be read, and passes over it. */
bool tables_read(const char *path, TableReading reading, Reporter *reporter, Tables *tables, Error *err);

/* The number of the table with the highest BM25 score, or -1 if none shares a word with the question. A question that
 * follows from one about table `current` stays with it, unless another scores far higher; otherwise `current` is -1. */
int64_t tables_search(TableIndex *const *indexes, int64_t count, const char *question, int64_t current);
