/* A Scorer's work for task=tables. A follow-up question is given the cells that the model itself chose before it. */
#pragma once

#include "eval/scorer.h"

/* Task.choose_scorer. */
bool tables_choose_scorer(Scorer *scorer, const Settings *settings, Error *err);
