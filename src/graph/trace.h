/* When each op of one rank ran, and what else took its time. */
#pragma once

#include "graph/graph.h"

/* Beside the kinds of node. */
enum {
    EVENT_AGREE = NODE_KIND_COUNT, /* the ranks agree on whether to stop */
    EVENT_STEP,
    EVENT_DATA, /* on the other ranks, the wait for whatever rank 0 does between steps */
    EVENT_SAVE,
    EVENT_EVALUATION,
    EVENT_KIND_COUNT
};

typedef struct {
    int kind, layer;
    Pass pass;           /* 0 unless it is part of a step */
    double start, end;   /* seconds, once the trace has ended */
    double flops, bytes; /* that it reads and writes, or sends */
} Event;

typedef ARRAY(Event) Events;

/* {0} is off. Times are the device's, which may lag far behind the host, so they are kept as marks until the end. */
typedef struct {
    Events events;
    Backend *clock; /* NULL while it is off */
} Trace;

/* Its times count from here. */
void trace_start(Trace *trace, Backend *clock);
void trace_end(Trace *trace);

/* For an event's start. `trace` may be NULL here and below. */
double trace_now(const Trace *trace);
/* The event ends now. */
void trace_add(Trace *trace, Event event);

const char *event_name(int kind);
const char *pass_name(Pass pass);
const char *layer_name(const Graph *g, int layer);
/* The name with a * for its block's number. */
char *layer_in_any_block(const char *name);

static inline bool event_communicates(int kind)
{
    return kind >= NODE_ALL_REDUCE && kind <= EVENT_AGREE;
}
