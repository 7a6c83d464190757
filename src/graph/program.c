#include "graph/program.h"

#include <math.h>

#include "graph/layout.h"
#include "graph/passes.h"

struct Program {
    Graph *g;
    Backend *backend;
    Layout layout;
    int64_t scratch_bytes; /* follows the arena's values */
    int64_t *extents;
    DeviceBlock *host_block;
    char **addresses; /* by value */
    char *scratch;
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

static Op op_of(const Program *program, const Node *node)
{
    Op op = {.kind = node->kind, .attributes = node->attributes};
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        op.in[i] = tensor_of(program, node->in[i]);
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        op.out[i] = tensor_of(program, node->out[i]);
    return op;
}

Program *program_new(Graph *g, Backend *backend)
{
    graph_lower(g);
    Program *program = NEW(Program);
    *program = (Program){g, backend, layout_plan(g), .extents = NEW_ARRAY(int64_t, g->extents.count)};
    for (int64_t e = 0; e < g->extents.count; e++)
        program->extents[e] = g->extents.items[e].capacity;
    for (int64_t n = 0; n < g->nodes.count; n++) {
        Op op = op_of(program, &g->nodes.items[n]);
        program->scratch_bytes = max64(program->scratch_bytes, backend->scratch_bytes(backend, &op));
    }
    return program;
}

void program_free(Program *program)
{
    if (program->host_block)
        device_block_free(program->host_block);
    graph_free(program->g);
    free(program->layout.offsets);
    free(program->extents);
    free(program->addresses);
    free(program);
}

const Graph *program_graph(const Program *program)
{
    return program->g;
}

int64_t program_arena_bytes(const Program *program)
{
    return program->layout.arena_bytes + program->scratch_bytes;
}

int64_t program_bytes(const Program *program)
{
    return program_arena_bytes(program) + program->layout.host_bytes;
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
    return (info->home == HOME_HOST ? program->host_block : arena)->data + program->layout.offsets[root.id];
}

bool program_place(Program *program, const DeviceBlock *arena, const DeviceTensors *weights, const DeviceTensors *state,
                   Error *err)
{
    const Graph *g = program->g;
    assert(!program->addresses && arena->bytes >= program_arena_bytes(program));
    program->host_block = device_block_new(program->backend, program->layout.host_bytes, "inputs and results", err);
    if (!program->host_block)
        return false;
    program->scratch = arena->data + program->layout.arena_bytes;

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

void program_bind(Program *program, Extent extent, int64_t count)
{
    assert(count <= program->g->extents.items[extent].capacity);
    program->extents[extent] = count;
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

bool program_run(Program *program, int phase, Interrupt *interrupt)
{
    const Nodes *nodes = &program->g->nodes;
    for (const Node *node = nodes->items; node < nodes->items + nodes->count; node++) {
        if (node->phase != phase)
            continue;
        if (interrupt && interrupt->requested(interrupt))
            return false;
        Op op = op_of(program, node);
        program->backend->run(program->backend, &op, program->scratch);
    }
    return true;
}

static double op_flops(const Op *op)
{
    if (op->kind == OP_MATMUL) {
        int64_t depth = op->attributes.matmul.transpose_a ? op->in[0].rows : op->in[0].cols;
        return 2.0 * (double)op->out[0].rows * (double)op->out[0].cols * (double)depth;
    }
    if (op->kind != OP_ATTENTION && op->kind != OP_ATTENTION_GRAD)
        return 0;
    double keys = (double)op->in[ATTENTION_K].rows / (double)max64(op->in[ATTENTION_K_OFFSETS].rows - 1, 1);
    if (op->attributes.attention.window > 0)
        keys = fmin(keys, 2.0 * op->attributes.attention.window + 1);
    double product = 2.0 * (double)op->in[ATTENTION_Q].rows * keys * (double)op->in[ATTENTION_Q].cols;
    return product * (op->kind == OP_ATTENTION ? 2 : 4);
}

double program_flops(const Program *program)
{
    double flops = 0;
    for (int64_t n = 0; n < program->g->nodes.count; n++) {
        Op op = op_of(program, &program->g->nodes.items[n]);
        flops += op_flops(&op);
    }
    return flops;
}
