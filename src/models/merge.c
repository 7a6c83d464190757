#include "models/merge.h"

#include <string.h>

enum { BLOCK = 16 }; /* columns summed at once: a loop of fixed length is vectorised at -O2 */

typedef struct {
    TensorSet set;
    TensorSet *base, *factors;
    TensorInfo *infos;
    Linears targets;
    int rank;
    float scale;
    /* The change to target `held` is scale * left^T right. Both have `rank` rows, padded to whole blocks. */
    const Linear *held;
    float *left, *right;
} Merged;

/* A as it is, or B transposed. */
static float *read_factor(const Merged *merged, const Linear *target, Factor factor, Error *err)
{
    int64_t width = factor == FACTOR_A ? target->in : target->out, stride = round_up(width, BLOCK), rank = merged->rank;
    int index = (int)((target - merged->targets.items) * FACTOR_COUNT + factor);
    AUTO_FREE float *stored = NEW_ARRAY(float, width * merged->rank);
    if (!merged->factors->read(merged->factors, index, 0, rank * width, stored, err))
        return NULL;
    float *rows = NEW_ARRAY(float, stride * merged->rank);
    for (int64_t k = 0; k < rank; k++)
        for (int64_t i = 0; i < width; i++)
            rows[k * stride + i] = stored[factor == FACTOR_A ? k * width + i : i * rank + k];
    return rows;
}

static bool hold(Merged *merged, const Linear *target, Error *err)
{
    if (merged->held == target)
        return true;
    free(merged->left);
    free(merged->right);
    merged->left = read_factor(merged, target, target->in_by_out ? FACTOR_A : FACTOR_B, err);
    merged->right = read_factor(merged, target, target->in_by_out ? FACTOR_B : FACTOR_A, err);
    merged->held = merged->left && merged->right ? target : NULL;
    return merged->held;
}

static void add_change(const Merged *merged, const TensorInfo *info, int64_t first, int64_t count, float *out)
{
    int64_t cols = info->shape[1], left_stride = round_up(info->shape[0], BLOCK), right_stride = round_up(cols, BLOCK);
    for (int64_t done = 0; done < count;) {
        int64_t row = (first + done) / cols, col = (first + done) % cols, start = col - col % BLOCK;
        float sums[BLOCK] = {0};
        for (int k = 0; k < merged->rank; k++)
            for (int i = 0; i < BLOCK; i++)
                sums[i] += merged->left[k * left_stride + row] * merged->right[k * right_stride + start + i];
        for (; col < min64(start + BLOCK, cols) && done < count; col++)
            out[done++] += sums[col - start] * merged->scale;
    }
}

static bool read_merged(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    Merged *merged = (Merged *)self;
    if (!merged->base->read(merged->base, index, first, count, out, err))
        return false;
    for (int64_t t = 0; t < merged->targets.count; t++) {
        if (merged->targets.items[t].weight != index)
            continue;
        if (!hold(merged, &merged->targets.items[t], err))
            return false;
        add_change(merged, &self->infos[index], first, count, out);
    }
    return true;
}

static void close_merged(TensorSet *self)
{
    Merged *merged = (Merged *)self;
    tensors_close(merged->base);
    tensors_close(merged->factors);
    free(merged->infos);
    free(merged->targets.items);
    free(merged->left);
    free(merged->right);
    free(merged);
}

TensorSet *merged_weights(TensorSet *base, const Lora *lora, TensorSet *factors)
{
    TensorInfo *infos = memcpy(NEW_ARRAY(TensorInfo, base->count), base->infos, base->count * sizeof *infos);
    Merged *merged = NEW(Merged);
    *merged = (Merged){
        .set = {.count = base->count, .infos = infos, .read = read_merged, .close = close_merged},
        .base = base,
        .factors = factors,
        .infos = infos,
        .rank = lora->rank,
        .scale = lora_scale(lora),
    };
    for (int64_t t = 0; t < lora->targets.count; t++) {
        ARRAY_PUSH(&merged->targets, lora->targets.items[t]);
        infos[lora->targets.items[t].weight].stored_type = TYPE_F32;
    }
    return &merged->set;
}
