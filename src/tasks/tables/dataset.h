/* Questions about tables, as a dataset for the pipeline. */
#pragma once

#include "data/pipeline/stream.h"
#include "tasks/tables/examples.h"

extern const DatasetType questions_dataset;

/* What the questions seem meant to teach, and for GOAL_CLASSES how many classes there are. */
TableGoal corpus_table_goal(const Corpus *corpus, int64_t *classes);

/* Every question of the stream's split that can be asked, even if it cannot be learned from. The caller frees the list.
 */
AskedQuestions stream_questions(const Stream *stream);
