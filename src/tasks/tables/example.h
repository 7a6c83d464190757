/* What an example about a table holds besides its token ids. */
#pragma once

#include "base/memory.h"

/* In the order of TAPAS's embeddings. All are 0 on "[CLS] question [SEP]". */
typedef enum {
    TOKEN_SEGMENT,         /* 1 */
    TOKEN_COLUMN,          /* from 1 */
    TOKEN_ROW,             /* 0 in the header, then from 1 */
    TOKEN_PREVIOUS_ANSWER, /* 1 in the cells that answered the question before */
    TOKEN_RANK,            /* from 1 for the column's smallest value; 0 without a value */
    TOKEN_INVERSE_RANK,    /* from 1 for its largest */
    TOKEN_RELATION,        /* to the question's values: 1 if one is equal, + 2 if one is less, + 4 if one is greater */
    TOKEN_TYPES,
} TokenType;

typedef struct {
    int32_t types[TOKEN_TYPES]; /* columns, rows and ranks may lie beyond a model's embeddings */
    float value;                /* the number in its cell, or NaN */
    float scale;                /* how many tokens its cell has; 1 outside the data rows */
    bool is_answer;
} TableToken;
typedef ARRAY(TableToken) TableTokens;

typedef enum { OPERATOR_NONE, OPERATOR_SUM, OPERATOR_AVERAGE, OPERATOR_COUNT, OPERATORS } Operator;

/* What is known of an answer apart from its cells. */
typedef struct {
    int32_t aggregation; /* an Operator, or -1 if none is given */
    int32_t class_index; /* or -1 */
    double number;       /* or NaN */
} TableLabels;
