/* The page's tables. Each appends a section, or nothing if it has nothing to show. */
#pragma once

#include "tools/report/history.h"

typedef ARRAY(RunHistory) Runs;

/* overview.c */
void section_overview(Buffer *page, const Runs *runs);
void section_settings(Buffer *page, const Runs *runs);

/* samples.c: a few of each run's newest predictions, side by side where runs share an example. */
void section_samples(Buffer *page, const Runs *runs);

/* timing.c: from trace.json, the time of each op in each layer. */
void section_timing(Buffer *page, const Runs *runs, Reporter *reporter);
