/* One HTML page about some runs, which needs no other file and no network. */
#pragma once

#include "base/error.h"
#include "base/report.h"

/* Each of `paths` is a run, the folder of a profile's trace, or a folder of those. */
char *report_page(const char *const *paths, int count, Reporter *reporter, Error *err);

#define REPORT_NAME "report.html"

/* Writes it to the file or folder `out`, which may be NULL, and returns its path. It replaces only another report. */
char *report_write(const char *const *paths, int count, const char *out, Reporter *reporter, Error *err);
