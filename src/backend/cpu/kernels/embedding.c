/* Ops that move whole rows by index: embeddings, their gradient, and the KV cache. */
#include "backend/cpu/kernels/q8.h"

static int64_t row_named(const Tensor *ids, int64_t r, const Tensor *table)
{
    int64_t id = integer_at(ids, r);
    assert(id >= 0 && id < table->rows);
    return id;
}

static void copy_row(const Tensor *to, int64_t to_row, const Tensor *from, int64_t from_row)
{
    float *out = row_of(to, to_row);
    for (int64_t c = 0, left = to->cols; left > 0; c += LANES, left -= LANES)
        store_part(out + c, left, load_stored(from->type, address_in(from, from_row, c), left));
}

static void embedding_block(const Call *call, Block block)
{
    const Tensor *table = &call->in[EMBEDDING_TABLE];
    for (int64_t r = block.row; r < block.row_end; r++) {
        int64_t id = integer_at(&call->in[EMBEDDING_IDS], r) - call->attributes->first_id;
        if (id < 0 || id >= table->rows)
            memset(row_of(&call->out[0], r), 0, table->cols * sizeof(float));
        else if (table->type == TYPE_Q8_0)
            q8_copy_row(row_of(&call->out[0], r), table, id);
        else
            copy_row(&call->out[0], r, table, id);
    }
}

void run_embedding(const Call *call)
{
    for_each_block(call, partition_rows(&call->out[0]), embedding_block);
}

static void scatter_block(const Call *call, Block block)
{
    const Tensor *table = &call->out[0];
    for (int64_t r = block.row; r < block.row_end; r++)
        copy_row(table, row_named(&call->in[SCATTER_IDS], r, table), &call->in[SCATTER_X], r);
}

void run_scatter(const Call *call)
{
    for_each_block(call, partition_rows(&call->in[SCATTER_X]), scatter_block);
}

/* Each band of the table reads all the ids and takes its own, so every row has one writer and one order. */
static void embedding_grad_band(const Call *call, Block band)
{
    const Tensor *ids = &call->in[EMBEDDING_GRAD_IDS], *addend = &call->in[EMBEDDING_GRAD_ADDEND], *out = &call->out[0];
    for (int64_t i = band.row; i < band.row_end && addend->data != out->data; i++) {
        if (addend->data)
            copy_row(out, i, addend, i);
        else
            memset(row_of(out, i), 0, out->cols * sizeof(float));
    }
    for (int64_t r = 0; r < ids->rows; r++) {
        int64_t id = integer_at(ids, r) - call->attributes->first_id;
        if (id < band.row || id >= band.row_end)
            continue;
        const float *dy = row_of(&call->in[EMBEDDING_GRAD_DY], r);
        float *sum = row_of(out, id);
        for (int64_t c = 0, left = out->cols; left > 0; c += LANES, left -= LANES)
            store_part(sum + c, left, load_part(sum + c, left) + load_part(dy + c, left));
    }
}

void run_embedding_grad(const Call *call)
{
    for_each_block(call, partition_bands(&call->out[0]), embedding_grad_band);
}
