#include "train/optim/schedule.h"

#include <math.h>

static const double LEGACY_PEAK = 0.01;

static double warmup_lr(const Settings *settings, double done)
{
    double start = settings->optim.warmup_start;
    return settings->optim.base_lr * (start + (1 - start) * done / (double)settings->optim.warmup_steps);
}

static double cosine_lr(const Settings *settings, double done)
{
    double peak = settings->optim.base_lr, last = settings->optim.final_cosine;
    double warmup = (double)settings->optim.warmup_steps, total = (double)settings->optim.total_steps;
    if (done < warmup)
        return warmup_lr(settings, done);
    double decay_steps =
        settings->optim.anneal_steps > 0 ? (double)settings->optim.anneal_steps : fmax(total - warmup, 1);
    return last + (peak - last) * (1 + cos(M_PI * fmin(done - warmup, decay_steps) / decay_steps)) / 2;
}

/* The original T5's: the inverse square root, then a straight line to 0 over the last tenth. */
static double legacy_lr(const Settings *settings, double done)
{
    double total = (double)settings->optim.total_steps, decay_start = ceil(0.9 * total);
    double lr = fmin(LEGACY_PEAK, 1 / sqrt(fmax(fmin(done, decay_start), 1)));
    return done < decay_start ? lr : lr * fmax(total - done, 0) / fmax(total - decay_start, 1);
}

static double inverse_sqrt_lr(const Settings *settings, double done)
{
    double flat = fmax((double)settings->optim.warmup_steps, 1);
    return settings->optim.base_lr * sqrt(flat / fmax(done, flat));
}

/* BERT's: the line falls from step 0, so the learning rate drops to meet it when the warm-up ends. */
static double linear_lr(const Settings *settings, double done)
{
    if (done < (double)settings->optim.warmup_steps)
        return warmup_lr(settings, done);
    return settings->optim.base_lr * fmax(1 - done / (double)settings->optim.total_steps, 0);
}

/* Warm-up, stable, decay. Where the two lines overlap the lower one holds, so that a short run still ends annealed. */
static double wsd_lr(const Settings *settings, double done)
{
    double total = (double)settings->optim.total_steps, peak = settings->optim.base_lr;
    double share_steps = ceil(total / (1 / settings->optim.anneal_share)); /* 15 * 0.2 would be just over 3 */
    double decay_steps = settings->optim.anneal_steps > 0 ? (double)settings->optim.anneal_steps : share_steps;
    double stable = done < (double)settings->optim.warmup_steps ? warmup_lr(settings, done) : peak;
    return fmin(stable, peak * fmax(total - done, 0) / decay_steps);
}

double scheduled_lr(const Settings *settings, int64_t done)
{
    double step = (double)max64(done + settings->optim.schedule_shift, 0);
    switch (settings->optim.lr_scheduler) {
    case SCHEDULE_COSINE:
        return cosine_lr(settings, step);
    case SCHEDULE_LEGACY:
        return legacy_lr(settings, step);
    case SCHEDULE_INVERSE_SQRT:
        return inverse_sqrt_lr(settings, step);
    case SCHEDULE_LINEAR:
        return linear_lr(settings, step);
    case SCHEDULE_WSD:
        return wsd_lr(settings, step);
    case SCHEDULE_CONSTANT:
        break;
    }
    return settings->optim.base_lr;
}

double peak_lr(const Settings *settings)
{
    return settings->optim.lr_scheduler == SCHEDULE_LEGACY ? LEGACY_PEAK : settings->optim.base_lr;
}
