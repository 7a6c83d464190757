/* Element-wise ops, and the row reductions of graph/formula.h. */
#include "backend/cpu/kernels/functions.h"
#include "backend/cpu/kernels/kernels.h"
#include "backend/formulas.h"

INLINE Mask row_mask(Dropout dropout, const Tensor *row_keys, int64_t row)
{
    if (dropout.rate == 0)
        return (Mask){0};
    Mask mask = mask_with_key(dropout, random_fold(key_at(row_keys, row), dropout.site));
    mask.key_low += (uint32_t)dropout.first; /* it is added to the column */
    return mask;
}

INLINE Vec drop(const Mask *mask, int64_t col, Vec x)
{
    return mask->threshold ? x * mask_factors(mask, (VecBits)lane_numbers() + (uint32_t)col) : x;
}

static void fill_block(const Call *call, Block block)
{
    Vec value = splat(call->attributes->value);
    for (int64_t r = block.row; r < block.row_end; r++) {
        Row out = row_at(&call->out[0], r);
        for (int64_t c = block.col; c < block.col_end; c += LANES)
            store_at(out, c, block.col_end - c, value);
    }
}

void run_fill(const Call *call)
{
    for_each_block(call, partition_elements(&call->out[0]), fill_block);
}

static void add_block(const Call *call, Block block)
{
    float scale = call->attributes->scale;
    for (int64_t r = block.row; r < block.row_end; r++) {
        Row x = row_at(&call->in[ADD_X], r), out = row_at(&call->out[0], r);
        const float *addend = row_if_present(&call->in[ADD_ADDEND], r);
        Mask mask = row_mask(call->attributes->dropout, &call->in[ADD_ROW_KEYS], r);
        for (int64_t c = block.col; c < block.col_end; c += LANES) {
            int64_t left = block.col_end - c;
            Vec term = scale * drop(&mask, c, load_at(x, c, left));
            store_at(out, c, left, addend ? load_part(addend + c, left) + term : term);
        }
    }
}

void run_add(const Call *call)
{
    for_each_block(call, partition_elements(&call->out[0]), add_block);
}

void run_add_bias(const Call *call)
{
    Tensor operands[3] = {call->in[BIAS_X], call->in[BIAS_ROW]};
    operands[1].stride = 0;
    run_add(&(Call){.in = operands, .out = call->out, .attributes = &(Attributes){.scale = 1}, .pool = call->pool});
}

static void accumulate_block(const Call *call, Block block)
{
    bool first = integer_at(&call->in[ACCUMULATE_FIRST], 0) != 0;
    int64_t count = call->in[ACCUMULATE_COUNT].data ? integer_at(&call->in[ACCUMULATE_COUNT], 0) : 1;
    for (int64_t r = block.row; r < block.row_end; r++) {
        float *total = row_of(&call->out[0], r);
        for (int64_t term = 0; term < count; term++) {
            const float *x = row_of(&call->in[ACCUMULATE_TERMS], term * call->out[0].rows + r);
            for (int64_t c = block.col, left = block.col_end - c; left > 0; c += LANES, left -= LANES) {
                Vec value = load_part(x + c, left);
                store_part(total + c, left, first && term == 0 ? value : load_part(total + c, left) + value);
            }
        }
    }
}

void run_accumulate(const Call *call)
{
    for_each_block(call, partition_elements(&call->out[0]), accumulate_block);
}

static void activation_block(const Call *call, Block block)
{
    Activation activation = call->attributes->activation;
    for (int64_t r = block.row; r < block.row_end; r++) {
        Row x = row_at(&call->in[ACTIVATION_X], r), up = optional_row_at(&call->in[ACTIVATION_UP], r),
            y = row_at(&call->out[0], r);
        Mask mask = row_mask(call->attributes->dropout, &call->in[ACTIVATION_ROW_KEYS], r);
        for (int64_t c = block.col; c < block.col_end; c += LANES) {
            int64_t left = block.col_end - c;
            Vec value = activate(activation, load_at(x, c, left)).value;
            store_at(y, c, left, drop(&mask, c, up.data ? value * load_at(up, c, left) : value));
        }
    }
}

void run_activation(const Call *call)
{
    for_each_block(call, partition_elements(&call->out[0]), activation_block);
}

static void activation_grad_block(const Call *call, Block block)
{
    Activation activation = call->attributes->activation;
    for (int64_t r = block.row; r < block.row_end; r++) {
        Row dy = row_at(&call->in[ACTIVATION_GRAD_DY], r), x = row_at(&call->in[ACTIVATION_GRAD_X], r),
            up = optional_row_at(&call->in[ACTIVATION_GRAD_UP], r);
        Row dx = row_at(&call->out[ACTIVATION_GRAD_DX], r), dup = optional_row_at(&call->out[ACTIVATION_GRAD_DUP], r),
            y = optional_row_at(&call->out[ACTIVATION_GRAD_Y], r);
        Mask mask = row_mask(call->attributes->dropout, &call->in[ACTIVATION_GRAD_ROW_KEYS], r);
        for (int64_t c = block.col; c < block.col_end; c += LANES) {
            int64_t left = block.col_end - c;
            Curve f = activate(activation, load_at(x, c, left));
            Vec kept = drop(&mask, c, load_at(dy, c, left));
            Vec factor = up.data ? load_at(up, c, left) : splat(1);
            store_at(dx, c, left, kept * factor * f.slope);
            if (y.data)
                store_at(y, c, left, drop(&mask, c, f.value * factor));
            if (dup.data)
                store_at(dup, c, left, kept * f.value);
        }
    }
}

void run_activation_grad(const Call *call)
{
    for_each_block(call, partition_elements(&call->out[ACTIVATION_GRAD_DX]), activation_grad_block);
}

static float broadcast_at(const Tensor *x, int64_t row, int64_t col)
{
    return x->data ? row_of(x, x->rows == 1 ? 0 : row)[x->cols == 1 ? 0 : col] : 0;
}

static void map_block(const Call *call, Block block)
{
    const Tensor *a = &call->in[MAP_A], *b = &call->in[MAP_B];
    for (int64_t r = block.row; r < block.row_end; r++)
        for (int64_t c = block.col; c < block.col_end; c++)
            row_of(&call->out[0], r)[c] =
                apply_function(call->attributes->function, broadcast_at(a, r, c), broadcast_at(b, r, c));
}

void run_map(const Call *call)
{
    for_each_block(call, partition_elements(&call->out[0]), map_block);
}

static void reduce_rows_block(const Call *call, Block block)
{
    const Tensor *x = &call->in[REDUCE_X];
    for (int64_t r = block.row; r < block.row_end; r++)
        *row_of(&call->out[0], r) = reduce_row(call->attributes->reduction, row_of(x, r), x->cols);
}

void run_reduce_rows(const Call *call)
{
    for_each_block(call, partition_rows(&call->out[0]), reduce_rows_block);
}
