/* An op on its way to the card, and the functions that launch each kind. */
#pragma once

#include "backend/cuda/card.h"

/* As many updates as fit in the 4 KB that a kernel's arguments may take. */
constexpr int MOST_TOGETHER = 16;

/* Without a card nothing is launched, and the call only adds up the scratch that it would take. */
struct Call {
    Call(const Card *on, const Op *first, int together, void *memory)
        : card(on), ops(first), count(together), in(first->in), out(first->out), attributes(first->attributes),
          scratch(static_cast<char *>(memory))
    {
    }

    const Card *card;
    const Op *ops;
    int count; /* more than 1 only for independent ops of which runs_together() holds */
    const Tensor *in, *out;
    const Attributes &attributes;
    char *scratch;
    int64_t taken = 0;

    template <class Element> Element *take(int64_t elements)
    {
        char *start = card ? scratch + taken : scratch;
        taken += round_up(elements * (int64_t)sizeof(Element), 64);
        return reinterpret_cast<Element *>(start);
    }

    Tensor take_matrix(int64_t rows, int64_t cols, DType type = TYPE_F32)
    {
        int64_t stride = round_up(cols, 8); /* so that every row is aligned */
        return {take<char>(rows * stride * dtype_size(type)), rows, cols, stride, type};
    }
};

void run_call(Call &call);
bool runs_together(const Op &op);

/* kernels/elementwise.cu */
void run_fill(Call &call);
void run_add(Call &call);
void run_add_bias(Call &call);
void run_accumulate(Call &call);
void run_rotary(Call &call);
void run_activation(Call &call);
void run_activation_grad(Call &call);
void run_map(Call &call);

/* kernels/lookup.cu */
void run_embedding(Call &call);
void run_embedding_grad(Call &call);
void run_scatter(Call &call);

/* kernels/matmul.cu */
void run_matmul(Call &call);

/* kernels/rows.cu */
void run_norm(Call &call);
void run_norm_grad(Call &call);
void run_cross_entropy(Call &call);
void run_cross_entropy_grad(Call &call);
void run_reduce_rows(Call &call);

/* kernels/attention.cu and attention_grad.cu */
void run_attention(Call &call);
void run_attention_grad(Call &call);

/* kernels/sums.cu */
void run_column_sums(Call &call);
void run_sum_squares(Call &call);

/* kernels/update.cu */
void run_clip(Call &call);
void run_sgd(Call &call);
void run_adam(Call &call);
void run_momentum(Call &call);
void run_track_squares(Call &call);
void run_adafactor(Call &call);
void run_adafactor_squares(Call &call);
