/* What a question teaches a model, and the windows in which it does. */
#pragma once

#include "tasks/tables/questions.h"
#include "tasks/tables/window.h"

typedef struct {
    const Question *question;
    Coordinates cells; /* to select */
    TableLabels labels;
    int64_t longest; /* if its windows are drawn at random, their most tokens; otherwise 0 */

    /* When the question is only asked: */
    bool fits;      /* the whole table is read at once */
    bool cells_cut; /* but for the last words of long cells */
    bool is_found;  /* the first window has the question's cells */
} Lesson;

void lesson_free(Lesson *lesson);

/* Refuses a question that lacks what the goal needs. */
bool check_labels(const Question *question, TableGoal goal, int64_t classes, Error *err);

/* Fills in a lesson that has its question, and encodes one of its windows. Refuses if nothing can be learned. */
bool lesson_prepare(Lesson *lesson, TableIndex *index, TableGoal goal, int64_t classes, TableWindow *window,
                    Error *err);

/* Replaces `window` with one that has at least one of the cells, marked as the answer. */
bool lesson_encode(const Lesson *lesson, TableIndex *index, uint64_t key, TableWindow *window, Error *err);
