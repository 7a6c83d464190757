/* The ops that cut their work in the most ways also get shapes that nobody chose. */
#include "base/random.h"
#include "support/op_cases.h"

static int below(Random *random, int bound)
{
    return (int)random_below(random, bound);
}

/* Small sizes as often as large ones. */
static int any_size(Random *random, int most)
{
    return below(random, 1 + (most >> below(random, 4)));
}

static OpCase any_product(Random *random, bool narrow)
{
    OpCase c = {.kind = OP_MATMUL};
    c.rows = any_size(random, 120);
    c.cols = any_size(random, 300);
    c.depth = any_size(random, 700);
    c.options = below(random, INT32_MAX) & (WITH_ADDEND | WITH_BIAS | (narrow ? 0 : WITH_BF16 | WITH_F16));
    if (narrow)
        c.options |= BF16_IN | (!(c.options & WITH_ADDEND) && below(random, 2) ? BF16_OUT : 0);
    c.attributes.matmul.transpose_a = below(random, 2);
    c.attributes.matmul.transpose_b = below(random, 2);
    return c;
}

static OpCase any_attention(Random *random, bool narrow)
{
    OpCase c = {.kind = OP_ATTENTION, .attributes.attention.scale = 0.25F};
    c.cols = 1 + any_size(random, 40);
    c.depth = 1 + any_size(random, 40);
    c.options = (below(random, INT32_MAX) & (WITH_DROPOUT | WITH_D_LSE | WITH_PRIOR)) | (narrow ? BF16_IN : 0);
    c.reach = below(random, 2) ? any_size(random, 200) : 0;
    c.attributes.attention.heads = 1 + below(random, 2);
    c.attributes.attention.group = below(random, 3) ? 1 : 2;
    c.attributes.attention.heads *= c.attributes.attention.group;
    c.attributes.attention.causal = below(random, 2);
    c.attributes.attention.window = below(random, 2) ? any_size(random, 150) : 0;
    c.attributes.attention.cap = below(random, 3) ? 0 : 2;
    c.attributes.attention.extra_logit = !(c.options & WITH_PRIOR) && below(random, 2);
    if (!c.attributes.attention.causal && c.attributes.attention.window == 0)
        c.attributes.attention.block_size = any_size(random, 20);
    c.examples = 1 + below(random, 3);
    for (int e = 0; e < c.examples; e++) {
        c.queries[e] = any_size(random, 200);
        c.keys[e] = any_size(random, 300);
    }
    return c;
}

void check_random_shapes(OpKind kind, CaseCounts cases, Backend *const *backends, int count)
{
    if (kind != OP_MATMUL && kind != OP_ATTENTION && kind != OP_ATTENTION_GRAD)
        return;
    Random random = {.key = random_fold_name(kind, backends[0]->gpu_count > 0 ? "gpu" : backends[0]->instruction_set)};
    for (int i = 0; i < cases.f32 + cases.bf16 + cases.int16; i++) {
        bool int16 = i >= cases.f32 + cases.bf16;
        OpCase c = (kind == OP_MATMUL ? any_product : any_attention)(&random, i >= cases.f32 && !int16);
        c.attributes.int16 = int16;
        check_case(&c, kind, backends, count);
    }
}
