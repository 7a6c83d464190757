#include "train/schedule.h"

#include <math.h>

static double cosine_rate(const Settings *settings, double done)
{
    double peak = settings->optim.base_lr, last = settings->optim.final_cosine, start = settings->optim.warmup_start;
    double warmup = (double)settings->optim.warmup_steps, total = (double)settings->optim.total_steps;
    if (done < warmup)
        return peak * (start + (1 - start) * done / warmup);
    return last + (peak - last) * (1 + cos(M_PI * (done - warmup) / fmax(total - warmup, 1))) / 2;
}

/* The original T5's: the inverse square root, then a straight line to 0 over the last tenth. */
static double legacy_rate(const Settings *settings, double done)
{
    double total = (double)settings->optim.total_steps, turn = ceil(0.9 * total);
    double rate = fmin(0.01, 1 / sqrt(fmax(fmin(done, turn), 1)));
    return done < turn ? rate : rate * (total - done) / fmax(total - turn, 1);
}

double schedule_rate(const Settings *settings, int64_t done)
{
    switch (settings->optim.lr_scheduler) {
    case SCHEDULE_COSINE:
        return cosine_rate(settings, (double)done);
    case SCHEDULE_LEGACY:
        return legacy_rate(settings, (double)done);
    case SCHEDULE_CONSTANT:
        break;
    }
    return settings->optim.base_lr;
}
