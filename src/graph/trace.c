#include "graph/trace.h"

#include <math.h>
#include <string.h>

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
        [OP_FILL] = "fill",
        [OP_ADD] = "add",
        [OP_ADD_BIAS] = "add_bias",
        [OP_ACCUMULATE] = "accumulate",
        [OP_COLUMN_SUMS] = "column_sums",
        [OP_EMBEDDING] = "embedding",
        [OP_EMBEDDING_GRAD] = "embedding_grad",
        [OP_SCATTER] = "scatter",
        [OP_MATMUL] = "matmul",
        [OP_RMS_NORM] = "rms_norm",
        [OP_RMS_NORM_GRAD] = "rms_norm_grad",
        [OP_LAYER_NORM] = "layer_norm",
        [OP_LAYER_NORM_GRAD] = "layer_norm_grad",
        [OP_ROTARY] = "rotary",
        [OP_ACTIVATION] = "activation",
        [OP_ACTIVATION_GRAD] = "activation_grad",
        [OP_ATTENTION] = "attention",
        [OP_ATTENTION_GRAD] = "attention_grad",
        [OP_CROSS_ENTROPY] = "cross_entropy",
        [OP_CROSS_ENTROPY_GRAD] = "cross_entropy_grad",
        [OP_MAP] = "map",
        [OP_REDUCE_ROWS] = "reduce_rows",
        [OP_SUM_SQUARES] = "sum_squares",
        [OP_CLIP] = "clip",
        [OP_SGD] = "sgd",
        [OP_ADAM] = "adam",
        [OP_MOMENTUM] = "momentum",
        [OP_TRACK_SQUARES] = "track_squares",
        [OP_ADAFACTOR] = "adafactor",
        [OP_ADAFACTOR_SQUARES] = "adafactor_squares",
        [NODE_ALL_REDUCE] = "all_reduce",
        [NODE_ALL_TO_ALL] = "all_to_all",
        [NODE_ALL_GATHER] = "all_gather",
        [NODE_GATHER_TO_ROOT] = "all_to_one",
        [NODE_SCATTER_FROM_ROOT] = "one_to_all",
        [NODE_WAIT] = "wait",
        [EVENT_AGREE] = "agree",
        [EVENT_STEP] = "step",
        [EVENT_DATA] = "data",
        [EVENT_SAVE] = "save",
        [EVENT_EVALUATION] = "evaluation",
    };
    assert(names[kind]);
    return names[kind];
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
