/* One table of op cases for every back end, with the right answers in double precision. It knows only backend.h. */
#pragma once

#include "backend/backend.h"
#include "base/memory.h"

typedef enum {
    WITH_ADDEND = 1 << 0,
    WITH_DROPOUT = 1 << 1,
    WITH_UP = 1 << 2,
    WITH_FIRST = 1 << 3, /* accumulate */
    WITH_SKIP = 1 << 4,  /* the verdict says so */
    WITH_SIZE = 1 << 5,  /* weight_squares is present */
    WITH_FACTORS = 1 << 6,
    WITH_STARTS = 1 << 7, /* each example's queries stand further on, and the keys that none sees are NaN */
    WITH_D_LSE = 1 << 8,
    WITH_NAN = 1 << 9, /* in the middle of the first operand */
    WITH_INFINITY = 1 << 10,
    WITH_BIAS = 1 << 11,
    WITH_PRIOR = 1 << 12,
    WITH_NO_ID = 1 << 13, /* some ids are negative */
    WITH_BF16 = 1 << 14,  /* the stored operand */
    WITH_F16 = 1 << 15,
    WITH_Q8_0 = 1 << 26,
    WITH_COLUMN = 1 << 16, /* a map's first operand has one column */
    WITH_ROW = 1 << 17,    /* its second has one row */
    WITH_TIES = 1 << 18,   /* the operands are whole numbers; or, for a cast, lie halfway between two of BF16 */
    WITH_FREQUENCIES = 1 << 24,

    /* Operands in BF16. */
    BF16_IN = 1 << 19,  /* x; a product's a and b; all of attention's that may be */
    BF16_OUT = 1 << 20, /* the first result, where it may be */
    BF16_DY = 1 << 21,
    BF16_UP = 1 << 22,
    BF16_DUP = 1 << 23,
    BF16_ALL = BF16_IN | BF16_OUT | BF16_DY | BF16_UP | BF16_DUP,

    WITH_ZEROS = 1 << 25, /* among a norm's weights */
} CaseOption;

enum { CASE_MAX_EXAMPLES = 5 };

typedef struct {
    OpKind kind;
    int rows, cols; /* for attention, cols is the head size of q and k */
    int depth;      /* a product's inner size, a table's rows, the head size of v, or how many terms are accumulated */
    unsigned options;
    Attributes attributes;
    double spread; /* of the first operand's values; 1 if not given */
    double centre; /* of the same */

    int examples, queries[CASE_MAX_EXAMPLES], keys[CASE_MAX_EXAMPLES];
    int reach; /* R of the relative bias, or 0 for none */
} OpCase;

/* An attention case stands for its gradient too, and so on: a case names the forward op. */
extern const OpCase op_cases[];
extern const size_t op_case_count;

/* Absent if `values` is NULL. A U64 element's bits are key_bits() of its value. */
typedef struct {
    int64_t rows, cols;
    DType type;
    double *values;
    double *slack;  /* of an answer: how far rounding may take each element, before it is rounded to its type */
    double *scales; /* of Q8_0's blocks */
} Matrix;

static inline double *at(const Matrix *matrix, int64_t row, int64_t col)
{
    return &matrix->values[row * matrix->cols + col];
}

uint64_t key_bits(double value);
/* In BF16 or F16, of a value within its range. */
uint16_t half_bits(double value, DType type);

/* A case with its numbers filled in. */
typedef struct {
    OpKind kind;
    Attributes attributes;
    Matrix in[OP_MAX_INPUTS];
    Matrix before[OP_MAX_OUTPUTS]; /* for outputs that are changed where they lie */
    Matrix answers[OP_MAX_OUTPUTS];
    Matrix prior_out, prior_lse; /* that attention had, for the reference of its gradient alone */
    Matrix unsplit;              /* the logits, of which a split loss sees only a part, or summaries */
    /* The inputs that each output may replace, in two arrangements; -1 for none. */
    int in_place[2][OP_MAX_OUTPUTS];
    char name[128];
} Problem;

/* `kind` is the case's own, or its gradient. */
Problem *problem_new(const OpCase *c, OpKind kind);
void problem_free(Problem *problem);
DEFINE_AUTO(Problem, problem_free)

/* Fills in the answers, which start as zeros. */
void solve(Problem *problem);
void solve_attention(Problem *problem);

/* What fp32 can lose, relative to the sum of the terms' sizes, in a few roundings and a sum of `length` terms. */
double rounding(int roundings, int64_t length);

/* What a rounding to BF16, which has 8 significant bits, can lose of a value. */
#define BF16_ROUNDING 0x1p-8

/* The factor that dropout gives, by the rule in backend.h. */
double dropout_factor(Dropout dropout, uint64_t row_key, int64_t col);

/* Runs a case on each back end, in several layouts. All must be right, and agree to the bit. */
void check_case(const OpCase *c, OpKind kind, Backend *const *backends, int count);
/* The same for all of the table's cases of that kind; or for those of them that have all of `options`. */
void check_op(OpKind kind, Backend *const *backends, int count);
void check_op_with(unsigned options, OpKind kind, Backend *const *backends, int count);
/* For products and attention, so many seeded cases in each arithmetic. */
typedef struct {
    int f32, bf16, int16;
} CaseCounts;
void check_random_shapes(OpKind kind, CaseCounts cases, Backend *const *backends, int count);
