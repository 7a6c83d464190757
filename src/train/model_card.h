/* The README.md of a finished model: its origin, scores, data and recipe, under the hub's front matter.
 *
 * It follows from the checkpoints alone, and holds no date, timing, placement or local path, so equal runs get
 * equal cards. */
#pragma once

#include "store/checkpoint/checkpoint.h"
#include "store/model/folder.h"
#include "store/model/stored_model.h"

/* For the weights of `checkpoint`, in a run that ended with `last`. */
char *model_card(const Checkpoint *checkpoint, const Checkpoint *last, bool merged);

/* What a card needs that settings do not say. The run carries it along, as RunProgress.provenance. */
void provenance_note_start(Json *provenance, const Settings *settings);
void provenance_note_model(Json *provenance, const StoredModel *stored);
void provenance_note_new_recipe(Json *provenance, int64_t step);

/* The part of an evaluation's record that a card shows. */
Json *card_scores(const Json *record);
