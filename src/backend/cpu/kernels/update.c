/* The last phase of a step: the verdict on its gradient, and the optimizers. */
#include "backend/cpu/kernels/kernels.h"

void run_clip(const Call *call)
{
    double squares = 0, limit = call->attributes->limit;
    for (int64_t c = 0; c < call->in[0].cols; c++)
        squares += row_of(&call->in[0], 0)[c];
    double norm = sqrt(squares);
    float *verdict = row_of(&call->out[0], 0);
    verdict[VERDICT_NORM] = norm;
    verdict[VERDICT_SCALE] = limit == 0 ? 1 : fmin(1, limit / (norm + 1e-6));
    verdict[VERDICT_SKIP] = !isfinite(norm) || !isfinite(*row_of(&call->in[1], 0));
}

static double verdict_of(const Call *call, int column)
{
    return row_of(&call->in[UPDATE_VERDICT], 0)[column];
}

static double rates_of(const Call *call, int column)
{
    return row_of(&call->in[UPDATE_RATES], 0)[column];
}

static double element_count(const Call *call)
{
    return (double)call->out[0].rows * (double)call->out[0].cols;
}

static bool has_work(const Call *call)
{
    return verdict_of(call, VERDICT_SKIP) == 0 && element_count(call) > 0;
}

static double weight_size(const Call *call)
{
    const float *squares = call->in[UPDATE_WEIGHT_SQUARES].data;
    return squares ? fmax(1e-3, sqrt(*squares / element_count(call))) : 1;
}

/* The shares of a running mean's old value and of its new term. */
typedef struct {
    float old, fresh;
} Blend;

static Blend blend_keeping(double share)
{
    return (Blend){share, 1 - share};
}

/* Updates the running means where they lie, and returns them. */
INLINE Vec track(float *means, int64_t left, Blend blend, Vec terms)
{
    Vec updated = multiply_add(load_part(means, left), splat(blend.old), terms * blend.fresh);
    store_part(means, left, updated);
    return updated;
}

static void sgd_block(const Call *call, Block block)
{
    double rate = rates_of(call, RATES_RATE);
    float kept = 1 - rate * call->attributes->update.weight_decay;
    Vec step = splat(-rate * verdict_of(call, VERDICT_SCALE));
    for (int64_t r = block.row; r < block.row_end; r++) {
        const float *gradient = row_of(&call->in[UPDATE_GRADIENT], r);
        float *w = row_of(&call->out[0], r);
        for (int64_t c = block.col, left = block.col_end - c; left > 0; c += LANES, left -= LANES)
            store_part(w + c, left, multiply_add(load_part(gradient + c, left), step, load_part(w + c, left) * kept));
    }
}

void run_sgd(const Call *call)
{
    if (has_work(call))
        for_each_block(call, cut_anywhere(&call->out[0]), sgd_block);
}

INLINE void adam_rows(const Call *call, Block block, bool as_torch)
{
    double rate = rates_of(call, RATES_RATE);
    Blend first = blend_keeping(call->attributes->update.beta1), second = blend_keeping(call->attributes->update.beta2);
    float scale = verdict_of(call, VERDICT_SCALE);
    float epsilon = call->attributes->update.epsilon * (as_torch ? rates_of(call, RATES_SPREAD) : 1);
    float kept = 1 - rate * call->attributes->update.weight_decay;
    double copies = fmax(call->attributes->update.copies, 1);
    Vec step = splat(-rate * rates_of(call, RATES_CORRECTION) * weight_size(call) * copies);
    const float *bias_before = call->in[UPDATE_BIAS_BEFORE].data, *bias_after = call->in[UPDATE_BIAS_AFTER].data;
    for (int64_t r = block.row; r < block.row_end; r++) {
        const float *gradient = row_of(&call->in[UPDATE_GRADIENT], r);
        float *w = row_of(&call->out[0], r), *m = row_of(&call->out[1], r), *v = row_of(&call->out[2], r);
        for (int64_t c = block.col, left = block.col_end - c; left > 0; c += LANES, left -= LANES) {
            Vec g = load_part(gradient + c, left) * scale;
            Vec mean = track(m + c, left, first, g), spread = square_root(track(v + c, left, second, g * g));
            Vec direction = mean / (spread + epsilon), old = load_part(w + c, left);
            Vec moved =
                as_torch ? multiply_add(direction, step, old * kept) : multiply_add(direction, step, old) * kept;
            if (as_torch && bias_before)
                moved += load_part(bias_after + c, left) - load_part(bias_before + c, left) * kept;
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
        for_each_block(call, cut_anywhere(&call->out[0]), adam_block);
}

/* Adafactor reads the gradient three times: to track its squares, to measure U, and to apply U. This scratch carries
 * what one pass leaves to the next. */
typedef struct {
    double band_squares[MOST_BANDS]; /* of U */
    float mean_of_rows, step, kept;
    /* When factored: a row that ends as 1 / sqrt(cols), then a row of column sums for each band. */
    float columns[];
} Adafactor;

static bool is_factored(const Call *call)
{
    return call->out[2].data != NULL;
}

int64_t adafactor_scratch(const Call *call)
{
    int64_t rows = 1 + min64(call->out[0].rows, MOST_BANDS);
    return (int64_t)(sizeof(Adafactor) + rows * call->out[0].cols * sizeof(float));
}

static void track_squares_band(const Call *call, Block band)
{
    Blend blend = blend_keeping(rates_of(call, RATES_DECAY));
    float scale = verdict_of(call, VERDICT_SCALE), epsilon = call->attributes->update.epsilon;
    bool factored = is_factored(call);
    int64_t cols = band.col_end;
    float *column_sums = ((Adafactor *)call->scratch)->columns + (1 + band.index) * cols;
    memset(column_sums, 0, cols * sizeof(float));
    for (int64_t r = band.row; r < band.row_end; r++) {
        const float *gradient = row_of(&call->in[UPDATE_GRADIENT], r);
        Sum row_sum = {0};
        for (int64_t c = 0, left = cols; left > 0; c += LANES, left -= LANES) {
            Vec g = load_part(gradient + c, left) * scale, squares = g * g;
            if (factored) {
                sum_add(&row_sum, squares);
                store_part(column_sums + c, left, load_part(column_sums + c, left) + squares);
            } else {
                track(row_of(&call->out[1], r) + c, left, blend, squares + epsilon);
            }
        }
        if (factored)
            track(row_of(&call->out[1], 0) + r, 1, blend, splat(sum_total(&row_sum) / cols + epsilon));
    }
}

static void finish_factors(const Call *call, Cut cut)
{
    Adafactor *state = call->scratch;
    float *columns = state->columns;
    sum_columns(call->team, dense_matrix(columns + cut.cols, block_count(cut), cut.cols),
                dense_matrix(columns, 1, cut.cols));
    Blend blend = blend_keeping(rates_of(call, RATES_DECAY));
    for (int64_t c = 0, left = cut.cols; left > 0; c += LANES, left -= LANES) {
        Vec means = load_part(columns + c, left) / (float)cut.rows + call->attributes->update.epsilon;
        store_part(columns + c, left, 1 / square_root(track(row_of(&call->out[2], 0) + c, left, blend, means)));
    }
    double sum = 0;
    for (int64_t r = 0; r < cut.rows; r++)
        sum += row_of(&call->out[1], 0)[r];
    state->mean_of_rows = sum / cut.rows;
}

/* Forms U, and either sums its squares or steps by it. */
INLINE void visit_updates(const Call *call, Block band, bool apply)
{
    Adafactor *state = call->scratch;
    bool factored = is_factored(call);
    double scale = verdict_of(call, VERDICT_SCALE);
    Sum squares = {0};
    for (int64_t r = band.row; r < band.row_end; r++) {
        const float *gradient = row_of(&call->in[UPDATE_GRADIENT], r), *v = row_of(&call->out[1], factored ? 0 : r);
        float *w = row_of(&call->out[0], r);
        float row_factor = factored ? scale * sqrt((double)state->mean_of_rows / v[r]) : scale;
        for (int64_t c = 0, left = band.col_end; left > 0; c += LANES, left -= LANES) {
            Vec g = load_part(gradient + c, left);
            Vec u = factored ? g * load_part(state->columns + c, left) : g / square_root(load_part_or(v + c, left, 1));
            u *= row_factor;
            if (apply)
                store_part(w + c, left, multiply_add(u, splat(state->step), load_part(w + c, left) * state->kept));
            else
                sum_add(&squares, u * u);
        }
    }
    state->band_squares[band.index] = sum_total(&squares);
}

static void measure_band(const Call *call, Block band)
{
    visit_updates(call, band, false);
}

static void apply_band(const Call *call, Block band)
{
    visit_updates(call, band, true);
}

void run_adafactor(const Call *call)
{
    if (!has_work(call))
        return;
    Cut cut = cut_into_bands(&call->out[0]);
    for_each_block(call, cut, track_squares_band);
    if (is_factored(call))
        finish_factors(call, cut);
    for_each_block(call, cut, measure_band);

    Adafactor *state = call->scratch;
    double rms = sqrt(sum_in_order(state->band_squares, block_count(cut)) / element_count(call));
    double rate = rates_of(call, RATES_RATE) * weight_size(call);
    state->step = -rate / fmax(1, rms);
    state->kept = 1 - rate * call->attributes->update.weight_decay;
    for_each_block(call, cut, apply_band);
}
