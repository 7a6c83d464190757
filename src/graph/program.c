#include "graph/program.h"

#include "base/words.h"
#include "graph/memory_plan.h"
#include "graph/op_info.h"
#include "graph/self_test.h"

typedef struct {
    Link *link;
    Transfer *transfer;
} OpenTransfer;

/* A call of program_write() if it has a value, and otherwise of program_bind(). */
typedef struct {
    Value value;
    Extent extent;
    int64_t number; /* the extent's count, or where the value's bytes begin in Script.bytes */
} InputCall;

/* What rank 0 has done to a program since it last ran. */
typedef struct {
    ARRAY(InputCall) calls;
    Buffer bytes;
} Script;

struct Program {
    Graph *g;
    Backend *backend;
    MemoryPlan plan;
    int64_t scratch_bytes; /* follows the arena's values */
    int64_t *extents;
    DeviceBlock *host_block;
    char **addresses; /* by value */
    char *scratch;
    Link *const *links;
    Trace *trace;
    OpenTransfer *transfers; /* by the value that each fills */
    int64_t transfers_open;
    Link *last_link; /* that one was started on */
    Mesh *followers; /* or NULL */
    Script script;
};

static int64_t bound_rows(const Program *program, Value value)
{
    Rows rows = shape_of(program->g, value).rows;
    return min64(max64(program->extents[rows.extent] + rows.offset, 0), rows.capacity);
}

static Tensor tensor_of(const Program *program, Value value)
{
    if (!present(value))
        return (Tensor){0};
    const Graph *g = program->g;
    Shape shape = shape_of(g, value);
    /* Before it is placed, a back end still has to tell a present operand from an absent one. */
    void *data = program->addresses ? program->addresses[value.id] : (void *)program;
    return (Tensor){data, bound_rows(program, value), shape.cols, shape_of(g, graph_root(g, value)).cols, shape.type};
}

static Tensor operand_of(const Program *program, const Node *node, Value value)
{
    Tensor t = tensor_of(program, value);
    if (!node->head_dim || !present(value) || !shape_of(program->g, value).rows.extent)
        return t;
    int64_t heads = shape_of(program->g, node->in[0]).cols / node->head_dim;
    assert(t.stride == t.cols && t.cols % heads == 0);
    return (Tensor){t.data, t.rows * heads, t.cols / heads, t.cols / heads, t.type};
}

static Op op_of(const Program *program, const Node *node)
{
    Op op = {.kind = node->kind, .attributes = node->attributes};
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        op.in[i] = operand_of(program, node, node->in[i]);
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        op.out[i] = operand_of(program, node, node->out[i]);
    return op;
}

Program *program_new(Graph *g, Backend *backend)
{
    Program *program = NEW(Program);
    *program = (Program){g, backend, plan_memory(g), .extents = NEW_ARRAY(int64_t, g->extents.count)};
    for (int64_t e = 0; e < g->extents.count; e++)
        program->extents[e] = g->extents.items[e].capacity;
    for (int64_t n = 0; n < g->nodes.count; n++) {
        Op op = op_of(program, &g->nodes.items[n]);
        if (g->nodes.items[n].kind < OP_KIND_COUNT)
            program->scratch_bytes = max64(program->scratch_bytes, backend->scratch_bytes(backend, &op));
    }
    return program;
}

void program_free(Program *program)
{
    if (program->followers)
        mesh_decide(program->followers, false);
    free(program->script.calls.items);
    free(program->script.bytes.items);
    if (program->host_block)
        device_block_free(program->host_block);
    graph_free(program->g);
    free(program->plan.offsets);
    free(program->extents);
    free(program->addresses);
    free(program->transfers);
    free(program);
}

const Graph *program_graph(const Program *program)
{
    return program->g;
}

int64_t program_arena_bytes(const Program *program)
{
    return program->plan.arena_bytes + program->scratch_bytes;
}

int64_t program_bytes(const Program *program)
{
    return program_arena_bytes(program) + program->plan.host_bytes;
}

static char *declared_address(const DeviceTensors *tensors, const Param *param)
{
    int64_t index = params_find(&tensors->params, param->name);
    assert(index >= 0);
    return (char *)device_tensor(tensors, index);
}

static char *root_address(const Program *program, Value root, const DeviceBlock *arena, const DeviceTensors *weights,
                          const DeviceTensors *state)
{
    const ValueInfo *info = info_of(program->g, root);
    if (info->home == HOME_PARAM)
        return declared_address(weights, &program->g->params.items[info->index]);
    if (info->home == HOME_STATE)
        return declared_address(state, &program->g->state.items[info->index]);
    assert(info->home != HOME_VIEW);
    return (info->home == HOME_HOST ? program->host_block : arena)->data + program->plan.offsets[root.id];
}

static bool passes_self_test(const Program *program, Error *err)
{
    const Nodes *nodes = &program->g->nodes;
    for (const Node *node = nodes->items; node < nodes->items + nodes->count; node++) {
        Op op = op_of(program, node);
        if (node->kind < OP_KIND_COUNT && !self_test_op(program->backend, &op, err)) {
            error_append(err, "; device=cpu needs no GPU");
            return false;
        }
    }
    return true;
}

bool program_place(Program *program, const DeviceBlock *arena, const DeviceTensors *weights, const DeviceTensors *state,
                   Error *err)
{
    const Graph *g = program->g;
    assert(!program->addresses && arena->bytes >= program_arena_bytes(program));
    if (!passes_self_test(program, err))
        return false;
    program->host_block = device_block_new(program->backend, program->plan.host_bytes, "inputs and results", err);
    if (!program->host_block)
        return false;
    program->scratch = arena->data + program->plan.arena_bytes;

    program->addresses = NEW_ARRAY(char *, g->values.count);
    for (int v = 1; v < g->values.count; v++) {
        const ValueInfo *info = &g->values.items[v];
        Value root = graph_root(g, (Value){v});
        int64_t start = (info->first_row * shape_of(g, root).cols + info->first_col) * dtype_size(info->shape.type);
        program->addresses[v] = root_address(program, root, arena, weights, state) + start;
        if (info->constant)
            program_write(program, (Value){v}, info->constant);
    }
    return true;
}

void program_attach(Program *program, Link *const links[AXES], Trace *trace)
{
    program->links = links;
    program->trace = trace;
    program->transfers = NEW_ARRAY(OpenTransfer, program->g->values.count);
}

void program_bind(Program *program, Extent extent, int64_t count)
{
    assert(count <= program->g->extents.items[extent].capacity);
    program->extents[extent] = count;
    if (program->followers)
        ARRAY_PUSH(&program->script.calls, (InputCall){.extent = extent, .number = count});
}

static int64_t host_bytes(const Program *program, Value value)
{
    const ValueInfo *info = info_of(program->g, value);
    assert(info->home == HOME_HOST);
    return bound_rows(program, value) * info->shape.cols * dtype_size(info->shape.type);
}

static void upload(Program *program, Value value, const void *host)
{
    program->backend->upload(program->backend, program->addresses[value.id], host, host_bytes(program, value));
}

static void bind_blocks(Program *program, Extent blocks, const int32_t *token_offsets)
{
    const ExtentInfo *info = &program->g->extents.items[blocks];
    int64_t examples = bound_rows(program, info->offsets) - 1;
    AUTO_FREE int32_t *offsets = NEW_ARRAY(int32_t, examples + 1);
    AUTO_FREE int32_t *ids = NEW_ARRAY(int32_t, token_offsets[examples]);
    for (int64_t e = 0; e < examples; e++) {
        int32_t length = token_offsets[e + 1] - token_offsets[e], count = length / info->block_size;
        offsets[e + 1] = offsets[e] + count;
        for (int32_t i = 0; i < length; i++)
            ids[token_offsets[e] + i] = count > 0 ? offsets[e] + (int32_t)min64(i / info->block_size, count - 1) : -1;
    }
    assert(program->extents[info->tokens] == token_offsets[examples]);
    program_bind(program, blocks, offsets[examples]);
    upload(program, info->offsets, offsets);
    upload(program, info->block_ids, ids);
}

void program_write(Program *program, Value value, const void *host)
{
    if (program->followers) {
        Script *script = &program->script;
        ARRAY_PUSH(&script->calls, (InputCall){value, .number = script->bytes.count});
        buffer_append(&script->bytes, host, host_bytes(program, value));
    }
    upload(program, value, host);
    const ExtentInfo *extents = program->g->extents.items;
    for (Extent e = 1; e < program->g->extents.count; e++)
        if (extents[e].tokens && extents[extents[e].tokens].offsets.id == value.id)
            bind_blocks(program, e, host);
}

void program_read(Program *program, Value value, void *host)
{
    program->backend->download(program->backend, host, program->addresses[value.id], host_bytes(program, value));
}

bool program_check(const Program *program, Error *err)
{
    return backend_check(program->backend, err);
}

static Tensor part_of(Tensor whole, Range part, bool of_columns)
{
    whole.data = (char *)whole.data + part.first * (of_columns ? 1 : whole.stride) * dtype_size(whole.type);
    *(of_columns ? &whole.cols : &whole.rows) = part.count;
    return whole;
}

static SendRecv send_recv_with(const Node *node, Tensor from, Tensor to, int rank, int peer)
{
    const Collective *collective = &node->collective;
    int ranks = collective->division.parts;
    Range theirs = division_part(collective->division, peer);
    bool is_root = rank == collective->root, with_root = peer == collective->root;
    const Tensor nothing = {0};
    switch (node->kind) {
    case NODE_ALL_TO_ALL:
        return (SendRecv){part_of(from, theirs, false),
                          part_of(to, (Range){peer * to.rows / ranks, to.rows / ranks}, false)};
    case NODE_GATHER_TO_ROOT:
        return (SendRecv){with_root ? from : nothing, is_root ? part_of(to, theirs, collective->of_columns) : nothing};
    case NODE_SCATTER_FROM_ROOT:
        return (SendRecv){is_root ? part_of(from, theirs, collective->of_columns) : nothing, with_root ? to : nothing};
    default:
        return (SendRecv){from, part_of(to, theirs, collective->of_columns)};
    }
}

static void start_transfer(Program *program, const Node *node, Tensor from, Tensor to)
{
    const Collective *collective = &node->collective;
    int ranks = collective->division.parts;
    AUTO_FREE SendRecv *peers = NEW_ARRAY(SendRecv, ranks);
    for (int peer = 0; peer < ranks; peer++)
        peers[peer] = send_recv_with(node, from, to, program->g->grid.index[collective->axis], peer);
    Link *link = program->links[collective->axis];
    OpenTransfer open = program->transfers[node->out[0].id] =
        (OpenTransfer){link, link->start(link, peers, collective->of_columns)};
    program->transfers_open += open.transfer != NULL;
    program->last_link = link;
}

static void finish_transfer(Program *program, Value filled)
{
    OpenTransfer *open = &program->transfers[filled.id];
    if (!open->transfer)
        return;
    open->link->finish(open->link, TAKE(open->transfer));
    program->transfers_open--;
}

static OpCost cost_of(const Program *program, const Node *node, const Op *op)
{
    return op_info(node->kind)->cost((BoundNode){node, op->in, op->out, program->g->grid});
}

static void run_node(Program *program, const Node *node)
{
    Op op = op_of(program, node);
    double start = trace_now(program->trace);
    if (node->kind == NODE_ALL_REDUCE)
        program->links[node->collective.axis]->all_reduce(program->links[node->collective.axis], op.in[0], op.out[0]);
    else if (node->kind == NODE_WAIT)
        finish_transfer(program, node->in[WAIT_RESULT]);
    else if (node->kind >= OP_KIND_COUNT)
        start_transfer(program, node, op.in[0], op.out[0]);
    else
        program->backend->run(program->backend, &op, program->scratch);
    if (program->trace && program->trace->clock) {
        OpCost cost = cost_of(program, node, &op);
        trace_add(program->trace, (Event){node->kind, node->layer, node->pass, start, 0, cost.flops, cost.bytes});
    }
}

/* On a mesh the ranks must agree, which takes a message. */
static bool is_interrupted(Program *program, const Node *node, Interrupt *interrupt)
{
    if (!interrupt || grid_ranks(program->g->grid) == 1)
        return interrupt && interrupt->requested(interrupt);
    if (node > program->g->nodes.items && node[-1].layer == node->layer)
        return false;
    double start = trace_now(program->trace);
    bool interrupted = interrupt->requested(interrupt);
    trace_add(program->trace, (Event){EVENT_AGREE, node->layer, node->pass, .start = start});
    return interrupted;
}

/* MPI makes progress only while it is being called. That time is traced as waiting. */
static void progress_transfers(Program *program, const Node *node)
{
    double start = trace_now(program->trace);
    program->last_link->progress(program->last_link);
    trace_add(program->trace, (Event){NODE_WAIT, node->layer, node->pass, .start = start});
}

static void broadcast_run(Mesh *mesh, Script *script, int *phase)
{
    BROADCAST(mesh, *phase);
    BROADCAST_ARRAY(mesh, &script->calls);
    BROADCAST_ARRAY(mesh, &script->bytes);
}

bool program_run(Program *program, int phase, Interrupt *interrupt)
{
    if (program->followers && mesh_proceed(program->followers)) {
        broadcast_run(program->followers, &program->script, &phase);
        program->script.calls.count = program->script.bytes.count = 0;
    }
    const Nodes *nodes = &program->g->nodes;
    for (const Node *node = nodes->items; node < nodes->items + nodes->count; node++) {
        if (node->phase != phase)
            continue;
        if (is_interrupted(program, node, interrupt)) {
            for (int v = 1; program->transfers_open > 0; v++) /* every rank has started the same ones */
                finish_transfer(program, (Value){v});
            return false;
        }
        if (program->transfers_open > 0 && program->last_link->progress && node->kind == OP_MATMUL)
            progress_transfers(program, node);
        run_node(program, node);
    }
    return true;
}

void program_lead(Program *program, Mesh *mesh)
{
    program->followers = mesh;
}

void program_follow(Program *program, Mesh *mesh, Interrupt *interrupt)
{
    Script *script = &program->script;
    for (int phase = 0; mesh_decide(mesh, false); program_run(program, phase, interrupt)) {
        broadcast_run(mesh, script, &phase);
        for (int64_t i = 0; i < script->calls.count; i++) {
            InputCall call = script->calls.items[i];
            if (present(call.value))
                program_write(program, call.value, script->bytes.items + call.number);
            else
                program_bind(program, call.extent, call.number);
        }
    }
}

Cost program_cost(const Program *program, int phase)
{
    Cost cost = {0};
    const Nodes *nodes = &program->g->nodes;
    for (const Node *node = nodes->items; node < nodes->items + nodes->count; node++) {
        if (node->phase != phase)
            continue;
        Op op = op_of(program, node);
        OpCost one = cost_of(program, node, &op);
        cost.flops += one.flops;
        cost.sent[node->collective.axis] += node->kind >= OP_KIND_COUNT ? one.bytes : 0;
    }
    return cost;
}

void program_note_if_slow(const Program *program, double flops, const char *what, Reporter *reporter)
{
    enum { SILENT_SECONDS = 10 };
    Backend *backend = program->backend;
    double slowest = backend->gpu_count > 0 ? 1e12 : 5e9; /* FLOP/s; what is quick even so needs no measurement */
    if (!reporter || flops < SILENT_SECONDS * slowest)
        return;
    /* Attention and the small ops bring a program to about half the speed of a matmul. */
    double seconds = 2 * flops / backend->measure_speed(backend, TYPE_F32, false);
    if (seconds >= SILENT_SECONDS)
        report_note(reporter, "%s takes about %s", what, human_duration(seconds).text);
}
