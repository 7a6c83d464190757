/* The text of an answer: its number, and the cells that it stands for. */
#pragma once

#include "tasks/tables/table.h"

/* The whole of `text` as a number whose decimal sign is `point`, '.' or ','; or NaN. The other sign or a space may
 * mark its thousands. */
double number_with_point(const char *text, char point);

/* With either sign, such as "1,200.5" or "120,5". Where both would do, as in "1,200", it is the point. */
double answer_number(const char *text);

/* The loosest form in which answers and cells are compared: no case, accents, curly quotes, citations or final
 * brackets. */
char *answer_normalised(const char *text);

/* Finds answers among one table's cells. {table} is ready for use. */
enum { ANSWER_FORMS = 3 };
typedef struct {
    const Table *table;
    uint64_t *hashes[ANSWER_FORMS]; /* of the cells in each form, once it has been needed */
} CellFinder;
void cell_finder_free(CellFinder *finder);

/* How many cells equal `answer` in the strictest form in which any does. `cell` is one of them. */
int64_t find_cell(CellFinder *finder, const char *answer, Coordinate *cell);
