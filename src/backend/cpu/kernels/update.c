/* Gradient clipping and the optimizers. */
#include "backend/cpu/kernels/kernels.h"

void run_clip(const Call *call)
{
    double squares = 0, limit = call->attributes->limit;
    for (int64_t c = 0; c < call->in[CLIP_IN_SQUARES].cols; c++)
        squares += row_of(&call->in[CLIP_IN_SQUARES], 0)[c];
    double norm = sqrt(squares);
    float *clip = row_of(&call->out[0], 0);
    clip[CLIP_NORM] = norm;
    clip[CLIP_SCALE] = limit == 0 ? 1 : fmin(1, limit / (norm + 1e-6));
    clip[CLIP_SKIP] = !isfinite(norm) || !isfinite(*row_of(&call->in[CLIP_IN_LOSS], 0));
}

static double clip_of(const Call *call, int column)
{
    return row_of(&call->in[UPDATE_CLIP], 0)[column];
}

static double hyper_of(const Call *call, int column)
{
    return row_of(&call->in[UPDATE_HYPER], 0)[column];
}

static bool has_work(const Call *call)
{
    return clip_of(call, CLIP_SKIP) == 0;
}

static double weight_rms(const Call *call)
{
    const float *squares = call->in[UPDATE_WEIGHT_SQUARES].data;
    return squares ? fmax(1e-3, sqrt(*squares / call->attributes->update.terms)) : 1;
}

/* The weights of the old value and of the new term in an exponential moving average. */
typedef struct {
    float old, fresh;
} Ema;

static Ema ema_with_beta(double share)
{
    return (Ema){share, 1 - share};
}

/* Updates the running means where they lie, and returns them. */
INLINE Vec track(float *means, int64_t left, Ema ema, Vec terms)
{
    Vec updated = multiply_add(load_part(means, left), splat(ema.old), terms * ema.fresh);
    store_part(means, left, updated);
    return updated;
}

static void sgd_block(const Call *call, Block block)
{
    double lr = hyper_of(call, HYPER_LR);
    float decay = 1 - lr * call->attributes->update.weight_decay;
    Vec step = splat(-lr * clip_of(call, CLIP_SCALE));
    for (int64_t r = block.row; r < block.row_end; r++) {
        const float *gradient = row_of(&call->in[UPDATE_GRADIENT], r);
        float *w = row_of(&call->out[0], r);
        for (int64_t c = block.col, left = block.col_end - c; left > 0; c += LANES, left -= LANES)
            store_part(w + c, left, multiply_add(load_part(gradient + c, left), step, load_part(w + c, left) * decay));
    }
}

void run_sgd(const Call *call)
{
    if (has_work(call))
        for_each_block(call, partition_elements(&call->out[0]), sgd_block);
}

INLINE void adam_rows(const Call *call, Block block, bool as_torch)
{
    double lr = hyper_of(call, HYPER_LR);
    Ema first = ema_with_beta(call->attributes->update.beta1), second = ema_with_beta(call->attributes->update.beta2);
    float scale = clip_of(call, CLIP_SCALE);
    float epsilon = call->attributes->update.epsilon * (as_torch ? hyper_of(call, HYPER_EPSILON_SCALE) : 1);
    float decay = 1 - lr * call->attributes->update.weight_decay;
    double step_scale = call->attributes->update.step_scale;
    Vec step = splat(-lr * hyper_of(call, HYPER_BIAS_CORRECTION) * weight_rms(call) * step_scale);
    const float *shift = call->in[UPDATE_SHIFT].data;
    for (int64_t r = block.row; r < block.row_end; r++) {
        const float *gradient = row_of(&call->in[UPDATE_GRADIENT], r);
        float *w = row_of(&call->out[ADAM_WEIGHT], r), *m = row_of(&call->out[ADAM_M], r),
              *v = row_of(&call->out[ADAM_V], r);
        for (int64_t c = block.col, left = block.col_end - c; left > 0; c += LANES, left -= LANES) {
            Vec g = load_part(gradient + c, left) * scale;
            Vec mean = track(m + c, left, first, g), spread = square_root(track(v + c, left, second, g * g));
            Vec direction = mean / (spread + epsilon), old = load_part(w + c, left);
            Vec moved =
                as_torch ? multiply_add(direction, step, old * decay) : multiply_add(direction, step, old) * decay;
            if (as_torch && shift)
                moved += load_part(shift + c, left);
            store_part(w + c, left, moved);
        }
    }
}

static void adam_block(const Call *call, Block block)
{
    if (call->attributes->update.as_torch)
        adam_rows(call, block, true);
    else
        adam_rows(call, block, false);
}

void run_adam(const Call *call)
{
    if (has_work(call))
        for_each_block(call, partition_elements(&call->out[ADAM_WEIGHT]), adam_block);
}

static void momentum_block(const Call *call, Block block)
{
    Ema ema = ema_with_beta(call->attributes->update.beta1);
    float scale = clip_of(call, CLIP_SCALE);
    for (int64_t r = block.row; r < block.row_end; r++) {
        const float *gradient = row_of(&call->in[UPDATE_GRADIENT], r);
        float *m = row_of(&call->out[MOMENTUM_BUFFER], r), *nesterov = row_of(&call->out[MOMENTUM_NESTEROV], r);
        for (int64_t c = block.col, left = block.col_end - c; left > 0; c += LANES, left -= LANES) {
            Vec g = load_part(gradient + c, left) * scale;
            store_part(nesterov + c, left, multiply_add(track(m + c, left, ema, g), splat(ema.old), g * ema.fresh));
        }
    }
}

void run_momentum(const Call *call)
{
    if (has_work(call))
        for_each_block(call, partition_elements(&call->out[MOMENTUM_BUFFER]), momentum_block);
}

static void track_squares_block(const Call *call, Block block)
{
    Ema ema = ema_with_beta(hyper_of(call, HYPER_BETA2));
    float scale = clip_of(call, CLIP_SCALE), epsilon = call->attributes->update.epsilon;
    float terms = call->attributes->update.terms;
    for (int64_t r = block.row; r < block.row_end; r++) {
        const float *given = row_of(&call->in[UPDATE_GRADIENT], r);
        for (int64_t c = block.col, left = block.col_end - c; left > 0; c += LANES, left -= LANES) {
            Vec x = load_part(given + c, left), g = x * scale;
            track(row_of(&call->out[0], r) + c, left, ema, (terms > 0 ? x / terms : g * g) + epsilon);
        }
    }
}

void run_track_squares(const Call *call)
{
    if (has_work(call))
        for_each_block(call, partition_elements(&call->out[0]), track_squares_block);
}

/* For 1 / sqrt(column_means). */
int64_t adafactor_scratch(const Call *call)
{
    return call->in[UPDATE_GRADIENT].cols * (int64_t)sizeof(float);
}

static void invert_columns(const Call *call)
{
    const float *means = call->in[UPDATE_COLUMN_MEANS].data;
    for (int64_t c = 0, left = call->in[UPDATE_GRADIENT].cols; means && left > 0; c += LANES, left -= LANES)
        store_part((float *)call->scratch + c, left, 1 / square_root(load_part_or(means + c, left, 1)));
}

/* Forms U, and either steps by it or returns the sum of its squares. */
INLINE double visit_updates(const Call *call, Block band, bool apply, float step, float decay)
{
    const float *mean_of_rows = call->in[UPDATE_MEAN_OF_ROWS].data, *columns = call->scratch;
    double scale = clip_of(call, CLIP_SCALE);
    Sum squares = {0};
    for (int64_t r = band.row; r < band.row_end; r++) {
        const float *gradient = row_of(&call->in[UPDATE_GRADIENT], r);
        const float *v = row_of(&call->in[UPDATE_MEANS], mean_of_rows ? 0 : r);
        float *w = apply ? row_of(&call->out[0], r) : NULL;
        float row_factor = mean_of_rows ? scale * sqrt((double)*mean_of_rows / v[r]) : scale;
        for (int64_t c = 0, left = band.col_end; left > 0; c += LANES, left -= LANES) {
            Vec g = load_part(gradient + c, left);
            Vec u = mean_of_rows ? g * load_part(columns + c, left) : g / square_root(load_part_or(v + c, left, 1));
            u *= row_factor;
            if (apply)
                store_part(w + c, left, multiply_add(u, splat(step), load_part(w + c, left) * decay));
            else
                sum_add(&squares, u * u);
        }
    }
    return sum_total(&squares);
}

static void adafactor_squares_band(const Call *call, Block band)
{
    *row_of(&call->out[0], band.index) = visit_updates(call, band, false, 0, 0);
}

void run_adafactor_squares(const Call *call)
{
    invert_columns(call);
    for_each_block(call, partition_every(&call->in[UPDATE_GRADIENT], call->attributes->band_rows),
                   adafactor_squares_band);
}

static void adafactor_block(const Call *call, Block block)
{
    double rms = sqrt(*row_of(&call->in[UPDATE_SQUARES], 0) / call->attributes->update.terms);
    double lr = hyper_of(call, HYPER_LR) * weight_rms(call);
    visit_updates(call, block, true, -lr / fmax(1, rms), 1 - lr * call->attributes->update.weight_decay);
}

void run_adafactor(const Call *call)
{
    invert_columns(call);
    if (has_work(call))
        for_each_block(call, partition_rows(&call->out[0]), adafactor_block);
}
