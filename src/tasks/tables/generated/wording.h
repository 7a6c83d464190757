/* The English of generated questions. */
#pragma once

#include "base/memory.h"
#include "base/random.h"

typedef enum {
    ASK_OF_SUBJECT, /* what is the $a of $v? */
    ASK_AMOUNT_OF_SUBJECT,
    ASK_WHERE_EQUAL, /* which $a has $c $v? */
    ASK_WHERE_AMOUNT,
    ASK_WHERE_BOTH,
    ASK_OTHER_THAN,
    ASK_SAME_AS,
    ASK_WHICH_OF_TWO,
    ASK_EARLIER_OF_TWO,
    ASK_BEYOND, /* which $a has $t? */
    ASK_BEYOND_SUBJECT,
    ASK_MOST,
    ASK_MOST_WHERE,
    ASK_MOST_IN_TOTAL,
    ASK_MOST_COMMON,
    ASK_LARGEST_VALUE,
    ASK_LATEST,
    ASK_FIRST_ROW,
    ASK_NEXT_ROW,
    ASK_COUNT_ALL,
    ASK_COUNT_WHERE,
    ASK_COUNT_UNEQUAL,
    ASK_COUNT_BEYOND,
    ASK_COUNT_WHERE_BEYOND,
    ASK_SUM_ALL,
    ASK_SUM_WHERE,
    ASK_SUM_BEYOND,
    ASK_SUM_OF_TWO,
    ASK_AVERAGE_ALL,
    ASK_AVERAGE_WHERE,
    /* Parts of questions: the $t of "which $a has $t". */
    SAY_ABOVE,
    SAY_AT_LEAST,
    SAY_AFTER,
    SAY_BETWEEN,
    WORDINGS,
} Wording;

/* What fills a template's holes. */
typedef struct {
    const char *a;     /* the name of the answer's column, or of what the rows are */
    const char *c, *v; /* a column, and a value in it */
    const char *d, *w; /* a second pair, or only a second value */
    const char *n;     /* a column of numbers or dates */
    const char *t;     /* a condition on that */
    bool upwards;      /* more, most, latest, last or next, as opposed to their opposites */
} Slots;

/* Draws one of the many ways to say it. */
char *wording_draw(Wording wording, const Slots *slots, Random *random);
