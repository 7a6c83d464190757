/* An op on its way to the GPU, and the functions that launch each kind. */
#pragma once

#include "backend/cuda/context.h"

/* As many updates as fit in the 4 KB that a kernel's arguments may take. */
constexpr int MOST_TOGETHER = 16;

/* Without a GPU nothing is launched, and the call only adds up the scratch that it would take. */
struct Call {
    Call(const Context *on, const Op *first, int together, void *memory)
        : context(on), ops(first), count(together), in(first->in), out(first->out), attributes(first->attributes),
          scratch(static_cast<char *>(memory))
    {
    }

    const Context *context;
    const Op *ops;
    int count; /* more than 1 only for independent ops of which runs_together() holds */
    const Tensor *in, *out;
    const Attributes &attributes;
    char *scratch;
    int64_t taken = 0;

    template <class Element> Element *take(int64_t elements)
    {
        char *start = context ? scratch + taken : scratch;
        taken += round_up(elements * (int64_t)sizeof(Element), 64);
        return reinterpret_cast<Element *>(start);
    }

    Tensor take_matrix(int64_t rows, int64_t cols, DType type = TYPE_F32)
    {
        int64_t stride = round_up(cols, 8); /* so that every row is aligned */
        return {take<char>(rows * stride * dtype_size(type)), rows, cols, stride, type};
    }
};

/* They are defined in kernels/. */
#define DECLARE_KERNEL(kind, name) void run_##name(Call &call);
FOR_EACH_OP(DECLARE_KERNEL)

inline void run_call(Call &call)
{
#define KERNEL_ROW(kind, name) run_##name,
    static constexpr void (*kernels[])(Call &) = {FOR_EACH_OP(KERNEL_ROW)};
    kernels[call.ops->kind](call);
}

inline bool is_cast(const Op &op)
{
    return op.kind == OP_ADD && op.attributes.scale == 1 && !op.in[ADD_ADDEND].data && !op.in[ADD_ROW_KEYS].data;
}

/* Whether neighbouring ops of this kind can share one launch. */
inline bool runs_together(const Op &op)
{
    return is_cast(op) || op.kind == OP_SGD || op.kind == OP_ADAM ||
           (op.kind == OP_SUM_SQUARES && !op.out[SQUARES_OF_ROWS].data);
}
