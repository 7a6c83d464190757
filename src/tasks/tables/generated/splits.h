/* Adds generated questions to the sources that name tables, so that nothing held out is trained on. */
#pragma once

#include "data/sources/source.h"
#include "tasks/tables/questions.h"

/* DatasetType.complete. Every source is loaded, and its own questions are held out already. */
bool generate_for_splits(Sources *train, Sources *valid, const Settings *settings, Error *err);

/* Writes questions about each of the sources' tables, whole, as a file of questions. Sets `*count`. */
bool write_generated_questions(const Sources *sources, const Settings *settings, int64_t *count, Error *err);
