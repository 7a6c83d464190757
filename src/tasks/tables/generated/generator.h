/* Makes questions about a table from templates, in the spirit of TAPAS's synthetic pre-training (Eisenschlos et al.,
 * 2020). Each has its exact answer, cells and operator. */
#pragma once

#include "base/checksum.h"
#include "tasks/tables/questions.h"

/* Appends up to `count` different questions about the set's table number `table`, as a function of `key` and the
 * table's text. `avoided` holds the question_hash() of any that must not be made, or is NULL. Returns how many. */
int64_t questions_generate(QuestionSet *set, int64_t table, int64_t count, uint64_t key, const HashSet *avoided);

/* The same for questions that differ only in case, spacing or a question mark. */
uint64_t question_hash(const char *text);
