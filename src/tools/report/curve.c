#include "tools/report/curve.h"

#include <stdio.h>

enum { MAX_BINS = 2048 }; /* at least half as many remain, which is about one for each pixel */

static void join(Bin *bin, const Bin *next)
{
    bin->last_step = next->last_step;
    bin->points += next->points;
    bin->mean += (next->mean - bin->mean) * ((double)next->points / (double)bin->points);
    if (next->lowest.value < bin->lowest.value)
        bin->lowest = next->lowest;
    if (next->highest.value > bin->highest.value)
        bin->highest = next->highest;
}

static void add_bin(Curve *curve, Bin bin)
{
    Bin *last = curve->bins.count > 0 ? &curve->bins.items[curve->bins.count - 1] : NULL;
    if (last && (last->first_step - 1) >> curve->shift == (bin.first_step - 1) >> curve->shift)
        join(last, &bin);
    else
        ARRAY_PUSH(&curve->bins, bin);
}

void curve_add(Curve *curve, Point point)
{
    add_bin(curve, (Bin){point.step, point.step, 1, point.value, point, point});
    while (curve->bins.count > MAX_BINS) {
        AUTO_FREE Curve finer = *curve;
        *curve = (Curve){.shift = finer.shift + 1};
        for (int64_t i = 0; i < finer.bins.count; i++)
            add_bin(curve, finer.bins.items[i]);
    }
}

/* A float's digits. More would only lengthen the page. */
static void push_point(Json *row, int64_t step, double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.7g", value);
    json_push(row, json_new_integer(step));
    json_push(row, json_new_real(strtod(text, NULL)));
}

Json *curve_json(const Curve *curve)
{
    Json *rows = json_new_array();
    for (int64_t i = 0; i < curve->bins.count; i++) {
        const Bin *bin = &curve->bins.items[i];
        Json *row = json_push(rows, json_new_array());
        if (bin->points > 1)
            json_push(row, json_new_integer(bin->first_step));
        push_point(row, bin->last_step, bin->mean);
        if (bin->points > 1) {
            push_point(row, bin->lowest.step, bin->lowest.value);
            push_point(row, bin->highest.step, bin->highest.value);
        }
    }
    return rows;
}
