/* Makes sources ready to be read: decides which are indexed whole and which are streamed, and builds their indexes. */
#pragma once

#include "data/pairs/pairs.h"
#include "data/sources/source.h"

/* Sets `streamed`. The smallest sources are indexed whole, for as long as they fit in data.index_gb together. With
 * `in_order`, they will be read from front to back and not shuffled. */
void sources_choose_streaming(Sources *sources, const Settings *settings, bool in_order);

typedef struct {
    const Settings *settings;
    InputSpec input_spec; /* for pairs */
    int64_t sources;      /* that share the memory */
    bool in_order;        /* as above */
    bool must_go_on;      /* bad records are skipped whatever data.on_error says */
    Reporter *reporter;
} Preparation;

/* Indexes the source, or its sample; or loads its Dataset or its instructions. Only the first call does anything. */
bool source_prepare(Source *source, const Preparation *how, Error *err);
