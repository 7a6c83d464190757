/* Which rows and columns of a table are most worth reading for a question. */
#pragma once

#include "tasks/tables/query.h"

/* As many rows as a window may have, the most wanted first: those that match, their neighbours, the previous answer's,
 * those with the extreme values, and the table's ends. */
Ids rows_by_priority(const Query *query);

/* The same for columns. With `only_linked`, just those that the question points to. */
Ids columns_by_priority(const Query *query, bool only_linked);

/* Appends `id` unless the list has it. */
void ids_add_once(Ids *ids, int64_t id);
/* Puts it first, whether or not the list has it. */
void ids_put_first(Ids *ids, int64_t id);
