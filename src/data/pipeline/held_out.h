/* Chooses the data to hold out of a source, by its content alone.
 *
 * Whatever has the smallest hashes is held out. So the choice is spread over the whole source, is the same for any
 * seed, order and format, and puts all copies of a document on one side. */
#pragma once

#include "data/pipeline/index.h"
#include "data/sources/source.h"

enum { FEWEST_UNITS = 10 }; /* of fewer, nothing is held out unless it is asked for */

/* Fills source->held_out from its index, and adds the hashes of those entries to `excluded`. */
bool hold_out_entries(Source *source, const Settings *settings, HashSet *excluded, Error *err);

/* Fills source->dataset.held_out. `groups` has a hash for each record: records with the same hash are held out
 * together, and those with 0 never. `plural` names the groups in messages. */
bool hold_out_groups(Source *source, const uint64_t *groups, const char *plural, Error *err);

/* What the index has of the entries in `set`, copies included. Their hashes are added to `found`, unless it is NULL. */
bool count_matches(const Index *index, const HashSet *set, const Settings *settings, Amount *matches, HashSet *found,
                   Error *err);

/* These two are for a source that excludes_by_position(). The first follows count_matches() into `excluded_amount`,
 * which it corrects, and sets `capped` and `trained_copies`. */
bool exclude_by_position(Source *source, Error *err);
bool holds_out_entry(const Source *source, int64_t number);
