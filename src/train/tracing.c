/* The ranks' traces as one file in the Trace Event Format: a process for each rank, and in it steps, which hold layers,
 * which hold ops. */
#include "train/tracing.h"

#include <fcntl.h>
#include <string.h>

#include "base/files.h"
#include "base/shortage.h"
#include "store/checkpoint/layout.h"

void tracing_start(Coordinator *c)
{
    /* The first barrier wakes every rank, so that they all leave the second at nearly the same time. */
    for (int barrier = 0; barrier < 2; barrier++)
        c->mesh->all_reduce_min(c->mesh, 0);
    trace_start(&c->engine->trace, c->engine->backend);
    c->idle_since = 0;
}

/* In microseconds, to the nanosecond: Perfetto misplaces slices of no length. No name needs escaping. */
static void append_slice(Buffer *json, int rank, const char *name, const char *category, Event event)
{
    double start = event.start * 1e6, end = event.end * 1e6;
    buffer_printf(json,
                  ",\n{\"name\":\"%s\",\"cat\":\"%s\",\"ph\":\"X\",\"ts\":%.3f,\"dur\":%.3f,\"pid\":%d,\"tid\":%d",
                  name, category, start, end - start, rank + 1, rank + 1);
    if (event.pass)
        buffer_printf(json, ",\"args\":{\"pass\":\"%s\",\"flops\":%.0f,\"bytes\":%.0f}", pass_name(event.pass),
                      event.flops, event.bytes);
    buffer_printf(json, "}");
}

/* Of the ops from `first` that share its layer and pass. Returns the event after them. */
static const Event *append_layer(Buffer *json, int rank, const Graph *g, const Event *first, const Event *end)
{
    const double margin = 4e-9; /* more than rounding takes, and less than lies between two marks */
    Event layer = {.pass = first->pass, .start = first->start - margin};
    const Event *after = first;
    for (; after < end && after->layer == first->layer && after->pass == first->pass; after++) {
        layer.end = after->end + margin;
        layer.flops += after->flops;
        layer.bytes += after->bytes;
    }
    append_slice(json, rank, layer_name(g, first->layer), "layer", layer);
    for (const Event *op = first; op < after; op++)
        append_slice(json, rank, event_name(op->kind), event_communicates(op->kind) ? "communication" : "op", *op);
    return after;
}

static void append_rank(Buffer *json, int rank, const Graph *g, const Events *events)
{
    for (int i = 0; i < 2; i++)
        buffer_printf(json,
                      "%s\n{\"name\":\"%s_name\",\"ph\":\"M\",\"pid\":%d,\"tid\":%d,\"args\":{\"name\":\"rank %d\"}}",
                      rank + i ? "," : "", i ? "thread" : "process", rank + 1, rank + 1, rank);
    if (events->count == 0)
        return;
    const Event *end = events->items + events->count;
    for (const Event *event = events->items; event < end; event++)
        if (!event->pass)
            append_slice(json, rank, event_name(event->kind), event->kind == EVENT_STEP ? "step" : "wait", *event);
    for (const Event *event = events->items; event < end;)
        event = event->pass ? append_layer(json, rank, g, event, end) : event + 1;
}

static const char OPENING[] = "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[";

/* PyTorch's profiler, for one, uses the same name. */
static bool is_foreign_trace(const char *path)
{
    AUTO_CLOSE int file = is_file(path) ? open_optional(path, O_RDONLY, 0) : -1;
    char start[sizeof OPENING - 1];
    return is_file(path) &&
           (!read_at(file, path, 0, start, sizeof start, &(Error){0}) || memcmp(start, OPENING, sizeof start) != 0);
}

bool tracing_finish(Coordinator *c, const TrainJob *job, Error *err)
{
    Mesh *mesh = c->mesh;
    const Events *local = &c->engine->trace.events;
    trace_end(&c->engine->trace);
    if (mesh->rank > 0) {
        mesh->send(mesh, &local->count, sizeof local->count);
        mesh->send(mesh, local->items, local->count * (int64_t)sizeof(Event));
        return true;
    }
    const Graph *g = program_graph(c->engine->train_step->program);
    AUTO_FREE Buffer json = {0};
    buffer_printf(&json, "%s", OPENING);
    append_rank(&json, 0, g, local);
    for (int rank = 1; rank < mesh->ranks; rank++) {
        AUTO_FREE Events theirs = {0};
        mesh->receive(mesh, rank, &theirs.count, sizeof theirs.count);
        theirs.items = NEW_ARRAY(Event, theirs.count);
        mesh->receive(mesh, rank, theirs.items, theirs.count * (int64_t)sizeof(Event));
        append_rank(&json, rank, g, &theirs);
    }
    buffer_printf(&json, "\n]}\n");
    AUTO_FREE char *out = job->folder ? run_folder_path(job->folder) : string_copy(job->settings->out);
    AUTO_FREE char *path = path_join(out, RUN_TRACE);
    if ((is_foreign_trace(path) && !keep_as_old(hooks_disk(job->hooks), path, job->reporter, err)) ||
        !disk_replace(hooks_disk(job->hooks), path, json.items, json.count, err))
        return false;
    report_note(job->reporter, "wrote %s, which ui.perfetto.dev opens", path);
    return true;
}
