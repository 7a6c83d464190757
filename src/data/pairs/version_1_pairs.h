/* How format version 1 made a pair of a row, for a run that it began. It knew no layouts and no column numbers, and
 * judged each row by itself. These rules must never be improved: see formats/records/version_1.h. */
#pragma once

#include "data/batch.h"
#include "data/pairs/pair_format.h"

/* Sets the prompt, references and benchmark of an empty `text`. A message does not say where the row is. */
Fill version_1_fill(const PairFormat *format, const Json *row, Answer *text, Error *err);
