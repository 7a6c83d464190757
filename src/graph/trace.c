#include "graph/trace.h"

#include <math.h>
#include <string.h>

#include "graph/op_info.h"

void trace_start(Trace *trace, Backend *clock)
{
    trace->clock = clock;
    trace->events.count = 0;
    trace_now(trace);
}

void trace_end(Trace *trace)
{
    const double tick = 20e-9; /* a GPU gives close marks the same time, and their order would be lost */
    int64_t count = (int64_t)trace_now(trace) + 1;
    AUTO_FREE double *seconds = NEW_ARRAY(double, count);
    Backend *clock = TAKE(trace->clock);
    clock->read_marks(clock, seconds);
    for (int64_t i = 1; i < count; i++)
        seconds[i] = fmax(seconds[i], seconds[i - 1] + tick);
    for (Event *event = trace->events.items; event < trace->events.items + trace->events.count; event++) {
        event->start = seconds[(int64_t)event->start];
        event->end = seconds[(int64_t)event->end];
    }
}

double trace_now(const Trace *trace)
{
    return trace && trace->clock ? (double)trace->clock->mark(trace->clock) : 0;
}

void trace_add(Trace *trace, Event event)
{
    event.end = trace_now(trace);
    if (trace && trace->clock)
        ARRAY_PUSH(&trace->events, event);
}

const char *event_name(int kind)
{
    static const char *const names[EVENT_KIND_COUNT] = {
        [EVENT_AGREE] = "agree",           [EVENT_STEP] = "step", [EVENT_DATA] = "data", [EVENT_SAVE] = "save",
        [EVENT_EVALUATION] = "evaluation",
    };
    return kind < NODE_KIND_COUNT ? op_info(kind)->name : names[kind];
}

const char *pass_name(Pass pass)
{
    return pass == PASS_FORWARD ? "forward" : pass == PASS_BACKWARD ? "backward" : "update";
}

const char *layer_name(const Graph *g, int layer)
{
    return *g->layers.items[layer].name ? g->layers.items[layer].name : "(top level)";
}

/* A block's number is the first in its layers' names. */
char *layer_in_any_block(const char *name)
{
    static const char digits[] = "0123456789";
    int stem = (int)strcspn(name, digits);
    return name[stem] ? string_format("%.*s*%s", stem, name, name + stem + strspn(name + stem, digits))
                      : string_copy(name);
}
