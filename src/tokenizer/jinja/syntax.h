/* A parsed template: a tree of statements and expressions. */
#pragma once

#include "tokenizer/jinja/value.h"

/* The comments give the operands a, b and c. Those in the plural are lists, linked by `next`. */
typedef enum {
    EXPR_CONSTANT,
    EXPR_NAME,
    EXPR_LIST,        /* items */
    EXPR_TUPLE,       /* items */
    EXPR_DICT,        /* keys and values, in turn */
    EXPR_ATTRIBUTE,   /* object */
    EXPR_ITEM,        /* object, key */
    EXPR_SLICE,       /* object, its three bounds */
    EXPR_CALL,        /* function, arguments */
    EXPR_FILTER,      /* value, arguments */
    EXPR_TEST,        /* value, arguments; a comparison is one too */
    EXPR_KEYWORD,     /* the value of an argument, or the default of a parameter if it has one */
    EXPR_NOT,         /* value */
    EXPR_AND,         /* left, right */
    EXPR_OR,          /* left, right */
    EXPR_ARITHMETIC,  /* left, right */
    EXPR_CONDITIONAL, /* condition, value, other value or NULL */
    EXPR_CAPTURE,     /* statements, whose output it is */

    STATEMENT_PRINT, /* value */
    STATEMENT_IF,    /* condition, statements, other statements */
    STATEMENT_FOR,   /* the target, iterable and condition if any; statements; statements for an empty loop */
    STATEMENT_SET,   /* target, value */
    STATEMENT_MACRO, /* parameters, statements */
    STATEMENT_BREAK,
    STATEMENT_CONTINUE,
} SyntaxKind;

typedef struct Syntax Syntax;
struct Syntax {
    SyntaxKind kind;
    int line;
    PyValue value; /* a constant, or a name or symbol */
    Syntax *a, *b, *c, *next;
};

struct Jinja {
    Sandbox box; /* holds the tree */
    Syntax *statements;
};
