#include "tools/breakdown.h"

#include <math.h>

#include "base/words.h"

typedef struct {
    double seconds[PASS_END], flops, bytes;
} Work;

typedef struct {
    char *name;
    int64_t repeats;
    Work work;
} LayerRow;

typedef struct {
    ARRAY(LayerRow) layers; /* one for each name */
    int64_t *row_of_layer;
    Work ops[EVENT_KIND_COUNT][PASS_END];
    double outside[EVENT_KIND_COUNT]; /* the seconds of what is not an op */
    double of_ops, communicating;
} Sums;

static void sums_free(Sums *sums)
{
    for (int64_t i = 0; i < sums->layers.count; i++)
        free(sums->layers.items[i].name);
    free(sums->layers.items);
    free(sums->row_of_layer);
}

static int64_t count_repeats(const Graph *whole, const char *pattern)
{
    int64_t count = 0;
    for (int layer = 0; whole && strchr(pattern, '*') && layer < whole->layers.count; layer++) {
        AUTO_FREE char *other = layer_in_any_block(layer_name(whole, layer));
        count += equal(other, pattern);
    }
    return max64(count, 1);
}

static void name_rows(Sums *sums, const Graph *g, const Graph *whole)
{
    sums->row_of_layer = NEW_ARRAY(int64_t, g->layers.count);
    for (int layer = 0; layer < g->layers.count; layer++) {
        AUTO_FREE char *name = whole ? layer_in_any_block(layer_name(g, layer)) : string_copy(layer_name(g, layer));
        int64_t row = 0;
        while (row < sums->layers.count && !equal(sums->layers.items[row].name, name))
            row++;
        sums->row_of_layer[layer] = row;
        if (row == sums->layers.count)
            ARRAY_PUSH(&sums->layers, (LayerRow){string_copy(name), .repeats = count_repeats(whole, name)});
    }
}

static void count(Work *work, const Event *event, double times)
{
    work->seconds[event->pass] += times * (event->end - event->start);
    work->flops += times * event->flops;
    work->bytes += times * event->bytes;
}

static void add_event(Sums *sums, const Event *event, Extrapolation scale)
{
    double seconds = event->end - event->start;
    if (!event->pass) {
        sums->outside[event->kind] += seconds;
        return;
    }
    LayerRow *row = &sums->layers.items[sums->row_of_layer[event->layer]];
    double times = (double)(row->repeats * (event->pass == PASS_UPDATE ? 1 : scale.rounds)) / scale.steps;
    count(&row->work, event, times);
    count(&sums->ops[event->kind][event->pass], event, times);
    sums->of_ops += times * seconds;
    sums->communicating += event_communicates(event->kind) ? times * seconds : 0;
}

static double seconds_of(const Work *work)
{
    return work->seconds[PASS_FORWARD] + work->seconds[PASS_BACKWARD] + work->seconds[PASS_UPDATE];
}

static Json *add_row(Json *rows, const char *name, const Work *work, double step_seconds)
{
    double seconds = seconds_of(work);
    Json *row = json_push(rows, json_new_object());
    json_set(row, "name", json_new_string(name));
    json_set(row, "seconds", json_new_real(seconds));
    json_set(row, "share", json_new_real(seconds / step_seconds));
    json_set(row, "gflops", json_new_real(work->flops / seconds / 1e9));
    json_set(row, "gb_per_second", json_new_real(work->bytes / seconds / 1e9));
    return row;
}

static Json *layer_rows(const Sums *sums, double step_seconds)
{
    Json *rows = json_new_array();
    for (const LayerRow *layer = sums->layers.items; layer < sums->layers.items + sums->layers.count; layer++) {
        if (seconds_of(&layer->work) == 0)
            continue;
        Json *row = add_row(rows, layer->name, &layer->work, step_seconds);
        json_set(row, "repeats", json_new_integer(layer->repeats));
        for (Pass pass = PASS_FORWARD; pass < PASS_END; pass++)
            json_set(row, pass_name(pass), json_new_real(layer->work.seconds[pass]));
    }
    return rows;
}

static int slower_first(const void *left, const void *right)
{
    double a = seconds_of(*(const Work *const *)left), b = seconds_of(*(const Work *const *)right);
    return (a < b) - (a > b);
}

static Json *op_rows(const Sums *sums, double step_seconds)
{
    enum { CELLS = EVENT_KIND_COUNT * PASS_END };
    const Work *all = (const Work *)sums->ops, *order[CELLS];
    for (int i = 0; i < CELLS; i++)
        order[i] = all + i;
    qsort(order, CELLS, sizeof(const Work *), slower_first);
    Json *rows = json_new_array();
    for (int i = 0; i < CELLS && seconds_of(order[i]) > 0; i++) {
        Json *row = add_row(rows, event_name((int)((order[i] - all) / PASS_END)), order[i], step_seconds);
        json_set(row, "pass", json_new_string(pass_name((Pass)((order[i] - all) % PASS_END))));
    }
    return rows;
}

Json *breakdown_of(const Graph *g, const Events *events, Extrapolation scale)
{
    __attribute__((cleanup(sums_free))) Sums sums = {0};
    name_rows(&sums, g, scale.whole);
    for (int64_t e = 0; e < events->count; e++)
        if (!scale.whole ||
            !event_communicates(events->items[e].kind)) /* with imagined ranks, that took no real time */
            add_event(&sums, &events->items[e], scale);
    double data = sums.outside[EVENT_DATA] / scale.steps;
    double step = scale.whole ? sums.of_ops + scale.network_seconds : sums.outside[EVENT_STEP] / scale.steps + data;

    Json *result = json_new_object();
    json_set(result, "seconds_per_step", json_new_real(step));
    json_set(result, "layers", layer_rows(&sums, step));
    json_set(result, "ops", op_rows(&sums, step));
    Json *waits = json_set(result, "waits", json_new_object());
    json_set(waits, "data", json_new_real(data));
    json_set(waits, "communication", json_new_real(sums.communicating + scale.network_seconds));
    json_set(waits, "save", json_new_real(sums.outside[EVENT_SAVE] > 0 ? sums.outside[EVENT_SAVE] : NAN));
    return result;
}
