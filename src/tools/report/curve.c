#include "tools/report/curve.h"

#include <stdio.h>

enum { MOST_SPANS = 2048 }; /* at least half as many remain, which is about one for each pixel */

static void join(CurveSpan *span, const CurveSpan *next)
{
    span->last_step = next->last_step;
    span->points += next->points;
    span->mean += (next->mean - span->mean) * ((double)next->points / (double)span->points);
    if (next->lowest.value < span->lowest.value)
        span->lowest = next->lowest;
    if (next->highest.value > span->highest.value)
        span->highest = next->highest;
}

static void add_span(Curve *curve, CurveSpan span)
{
    CurveSpan *last = curve->spans.count > 0 ? &curve->spans.items[curve->spans.count - 1] : NULL;
    if (last && (last->first_step - 1) >> curve->shift == (span.first_step - 1) >> curve->shift)
        join(last, &span);
    else
        ARRAY_PUSH(&curve->spans, span);
}

void curve_add(Curve *curve, Point point)
{
    add_span(curve, (CurveSpan){point.step, point.step, 1, point.value, point, point});
    while (curve->spans.count > MOST_SPANS) {
        AUTO_FREE Curve finer = *curve;
        *curve = (Curve){.shift = finer.shift + 1};
        for (int64_t i = 0; i < finer.spans.count; i++)
            add_span(curve, finer.spans.items[i]);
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
    for (int64_t i = 0; i < curve->spans.count; i++) {
        const CurveSpan *span = &curve->spans.items[i];
        Json *row = json_push(rows, json_new_array());
        if (span->points > 1)
            json_push(row, json_new_integer(span->first_step));
        push_point(row, span->last_step, span->mean);
        if (span->points > 1) {
            push_point(row, span->lowest.step, span->lowest.value);
            push_point(row, span->highest.step, span->highest.value);
        }
    }
    return rows;
}
