/* The table of op cases on the CPU: every op, on every instruction set, on 1, 2, 3 and 16 threads. */
#include <stdio.h>

#include "graph/trace.h"
#include "support/op_cases.h"
#include "support/test.h"

static const char *const instruction_sets[] = {"avx512", "avx2", "portable"};
/* These are one of the above in all but one kind of 16-bit product. */
static const struct {
    const char *name;
    CaseCounts cases;
} units[] = {
    {"amx", {.bf16 = 15}}, {"avx512bf16", {.bf16 = 15}}, {"avx512vnni", {.int16 = 20}}, {"avx2vnni", {.int16 = 20}}};
static const OpKind multiplying_ops[] = {OP_MATMUL, OP_ATTENTION, OP_ATTENTION_GRAD};
static const int thread_counts[] = {1, 2, 3, 16};

typedef struct {
    const char *instruction_set;
    OpKind kind;
    CaseCounts cases;
    char name[64];
} Subject;

static void op_is_right(void **state)
{
    const Subject *subject = *state;
    Backend *backends[COUNT_OF(thread_counts)];
    for (size_t i = 0; i < COUNT_OF(backends); i++) {
        Error err;
        backends[i] = cpu_backend_open(thread_counts[i], subject->instruction_set, &err);
        if (!backends[i] && err.kind == ERROR_INPUT)
            skip();
        assert_ok(backends[i], err);
    }
    if (subject->cases.f32 + subject->cases.bf16 > 0)
        check_op_with(subject->cases.f32 > 0 ? 0 : BF16_IN, subject->kind, backends, COUNT_OF(backends));
    check_random_shapes(subject->kind, subject->cases, backends, COUNT_OF(backends));
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        backend_close(backends[i]);
}

int main(void)
{
    Subject subjects[COUNT_OF(instruction_sets) * OP_KIND_COUNT + COUNT_OF(units) * COUNT_OF(multiplying_ops)];
    Subject *next = subjects;
    for (size_t set = 0; set < COUNT_OF(instruction_sets); set++)
        for (OpKind kind = 0; kind < OP_KIND_COUNT; kind++)
            *next++ = (Subject){instruction_sets[set], kind, .cases = {40, 15, 20}};
    for (size_t unit = 0; unit < COUNT_OF(units); unit++)
        for (size_t i = 0; i < COUNT_OF(multiplying_ops); i++)
            *next++ = (Subject){units[unit].name, multiplying_ops[i], .cases = units[unit].cases};

    struct CMUnitTest tests[COUNT_OF(subjects)];
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        Subject *s = &subjects[i];
        snprintf(s->name, sizeof s->name, "%s on %s", event_name(s->kind), s->instruction_set);
        tests[i] = (struct CMUnitTest){.name = s->name, .test_func = op_is_right, .initial_state = s};
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
