/* Multiple choice: a row's choices, and which of them its answer means. */
#pragma once

#include "data/pairs/template.h"

enum { MOST_CHOICES = 26 };

/* Lists of column names, for is_one_of(). */
#define CHOICES_NAMES "choices|options|endings|candidates|alternatives|possible_answers"
#define ANSWER_KEY_NAMES                                                                       \
    "answer_key|answer_idx|answer_index|correct|correct_answer|correct_option|correct_choice|" \
    "correct_idx|correct_index|cop|gold"

/* The columns that hold the choices: one with a list, or one for each (A, B... or option1, option2...). Empty if the
 * row has none, or if `first`, the file's first row, has running text instead of the list. */
Strings choice_columns(const Json *row, const Json *first);

typedef struct {
    Strings texts;
    Strings labels; /* the row's own names for them, if it has any */
} Choices;

void choices_free(Choices *choices);
#define AUTO_CHOICES __attribute__((cleanup(choices_free))) Choices

bool choices_read(const Json *row, const Strings *columns, Choices *choices, Error *err);

/* Appends a line for each: "\nA. cork\nB. iron". */
void choices_append(const Choices *choices, Buffer *text);
/* How many such lines the last list in a prompt has, or 0 if there are not two. */
int choices_in_prompt(const char *prompt);

/* One row's answer often fits several of these, so the file's other rows vote. */
typedef enum { ANSWER_LETTER, ANSWER_TEXT, ANSWER_FROM_0, ANSWER_FROM_1, ANSWER_STYLES } AnswerStyle;

/* For each style, how many rows' answers fit it. */
typedef struct {
    int64_t votes[ANSWER_STYLES];
} AnswerVotes;

/* Returns whether one style now leads. */
bool answer_vote(AnswerVotes *votes, const Choices *choices, const char *answer);

/* 0 or 1 if the votes show that answers are indexes from there; otherwise -1. */
int answers_count_from(const AnswerVotes *votes);

/* Replaces `answer`, the text of `column`, with the letter of its choice. Gives FILL_AMBIGUOUS if the leading styles
 * disagree about it. */
Fill answer_to_letter(const AnswerVotes *votes, const Choices *choices, const char *column, char **answer, Error *err);
