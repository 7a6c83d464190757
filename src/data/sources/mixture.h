/* The proportions in which the sources of a mixture give examples. */
#pragma once

#include "data/pairs/pairs.h"
#include "data/sources/source.h"

/* Sets each prepared source's share, in proportion to weight * size^(1 / temperature); a temperature of 0 leaves the
 * sizes out. A size that the run has not stored is measured. */
bool mixture_share_out(Sources *sources, double temperature, const Settings *settings, InputSpec input_spec,
                       Error *err);

void mixture_report(const Sources *sources, Reporter *reporter);
