/* How rows with certain columns become pairs: what the settings say, and for the rest a known layout or a usual name.
 */
#pragma once

#include "data/batch.h"
#include "data/pairs/chats.h"
#include "data/pairs/choices.h"
#include "data/pairs/column_guess.h"
#include "data/pairs/pair_format.h"

typedef struct PairPlan PairPlan;

/* A plan for rows with the columns of `row`. Values are judged only in `first`, the file's first row, so that the plan
 * does not depend on which rows were read. A message does not say where the row is. */
PairPlan *pair_plan_new(const PairFormat *format, const Json *row, const Json *first, Error *err);
void pair_plan_free(PairPlan *plan);
DEFINE_AUTO(PairPlan, pair_plan_free)

/* Whether the row has just the columns that the plan was made for. */
bool pair_plan_fits(const PairPlan *plan, const Json *row);

/* NULL unless the rows are conversations, in which case chat_from_row() takes the place of pair_plan_fill(). */
const ChatColumns *pair_plan_chat(const PairPlan *plan);

/* The layout's name, or NULL. */
const char *pair_plan_layout(const PairPlan *plan);
bool pair_plan_has_choices(const PairPlan *plan);

/* The named columns of the plan's row that it does not read. */
Strings pair_plan_unused_columns(const PairPlan *plan);

/* Whether a side rests on nothing but a column's usual name, and whether the values in `sample` bear that out. */
bool pair_plan_is_guess(const PairPlan *plan);
bool pair_plan_check_guess(const PairPlan *plan, const RowSample *sample, Error *err);

/* Says how the target is read if it is a list in this row; otherwise NULL. The caller frees it. */
char *pair_plan_describe_list(const PairPlan *plan, const Json *row);

/* Whether the target is the letter of a choice, for which rows must vote first. */
bool pair_plan_needs_votes(const PairPlan *plan);
/* Returns whether one way to read the answers now leads. */
bool pair_plan_vote(const PairPlan *plan, const Json *row, AnswerVotes *votes);

/* Sets the prompt, references and benchmark of an empty `text`. */
Fill pair_plan_fill(const PairPlan *plan, const Json *row, const AnswerVotes *votes, Answer *text, Error *err);

/* The column that was taken as the source although its name is not a usual one, or NULL. */
const char *pair_plan_unusual_source(const PairPlan *plan);
/* Likewise the columns that only the target reads. */
Strings pair_plan_unusual_targets(const PairPlan *plan);
