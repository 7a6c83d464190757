#include "data/sources/mixture.h"

#include "data/pipeline/stats.h"

enum { ALL_SHARES = 1 << 20 };

/* Bytes of text, or pairs. */
static bool measure(Source *source, const Settings *settings, InputSpec input_spec, int64_t sources, Error *err)
{
    if (source->dataset.records) {
        source->size = source->dataset.count;
    } else if (source->index || source->instructions) {
        source->size = reads_pairs(settings) ? source_amount(source).documents : source_amount(source).bytes;
    } else {
        AUTO_SOURCE_STATS stats = {0};
        input_spec.tokenizer = NULL;
        if (!source_stats_add(&(ReadOptions){settings, source, .input_spec = input_spec}, 1,
                              max64(64 * MIB / sources, 2 * MIB), &stats, err))
            return false;
        source->size = (int64_t)((double)stats.bytes / fmax(stats.share_read, 1e-12));
    }
    source->size = max64(source->size, 1);
    return true;
}

bool mixture_share_out(Sources *sources, double temperature, const Settings *settings, InputSpec input_spec, Error *err)
{
    bool by_size = temperature > 0 && sources->count > 1;
    AUTO_FREE double *logs = NEW_ARRAY(double, sources->count + 1); /* which keep a low temperature from overflowing */
    double largest = -INFINITY, sum = 0;
    for (int64_t s = 0; s < sources->count; s++) {
        Source *source = &sources->items[s];
        if (by_size && source->size <= 0 && !measure(source, settings, input_spec, sources->count, err))
            return false;
        logs[s] = log(source->weight) + (by_size ? log((double)source->size) / temperature : 0);
        largest = fmax(largest, logs[s]);
    }
    for (int64_t s = 0; s < sources->count; s++)
        sum += exp(logs[s] - largest);
    for (int64_t s = 0; s < sources->count; s++)
        sources->items[s].share = max64(1, llround(ALL_SHARES * exp(logs[s] - largest) / sum));
    return true;
}

void mixture_report(const Sources *sources, Reporter *reporter)
{
    enum { SHOWN = 8 };
    if (sources->count < 2)
        return;
    AUTO_FREE Buffer text = {0};
    for (int64_t s = 0; s < min64(sources->count, SHOWN); s++)
        buffer_printf(&text, "%s%.3g%% %s", s ? ", " : "", 100.0 * (double)sources->items[s].share / ALL_SHARES,
                      sources->items[s].name);
    if (sources->count > SHOWN)
        buffer_printf(&text, " and %" PRId64 " more", sources->count - SHOWN);
    report_note(reporter, "the mixture is %s", text.items);
}
