/* One HTML page about some runs, which needs no other file and no network. */
#pragma once

#include "base/error.h"
#include "base/report.h"

/* Each of `paths` is a run, the folder of a profile's trace, or a folder of those. */
char *report_page(const char *const *paths, int count, Reporter *reporter, Error *err);

/* Whether the file starts as such a page does. */
bool is_report_page(const char *path);
