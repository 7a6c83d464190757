#include "graph/memory_plan.h"

#include <string.h>

#include "graph/op_info.h"

/* A block of the arena, live from node `first` to node `last`. Each arena value has one, unless it aliases another's.
 */
typedef struct {
    int value;
    int64_t bytes, offset;
    int64_t first, last;
    int owner; /* the value whose block this one uses; itself at first */
    bool live_at_peak;
} Block;

static bool in_arena(const Graph *g, Value value)
{
    return present(value) && (info_of(g, value)->home == HOME_ARENA || info_of(g, value)->home == HOME_CARRIED);
}

static void extend(Block *block, int64_t first, int64_t last)
{
    block->first = min64(block->first, first);
    block->last = max64(block->last, last);
}

static void trace_lifetimes(const Graph *g, Block *blocks)
{
    int64_t phase_first = 0, phase_last = -1;
    for (int64_t n = 0; n < g->nodes.count; n++) {
        const Node *node = &g->nodes.items[n];
        if (n > phase_last) {
            phase_first = phase_last = n;
            while (phase_last + 1 < g->nodes.count && g->nodes.items[phase_last + 1].phase == node->phase)
                phase_last++;
        }
        for (int i = 0; i < OP_MAX_INPUTS + OP_MAX_OUTPUTS; i++) {
            Value operand = i < OP_MAX_INPUTS ? node->in[i] : node->out[i - OP_MAX_INPUTS];
            Value root = present(operand) ? graph_root(g, operand) : NO_VALUE;
            if (!in_arena(g, root))
                continue;
            /* A phase may run several times, so what it reads from earlier phases is live throughout it. What it
             * carries over also outlasts their running again. */
            Block *block = &blocks[root.id];
            if (info_of(g, root)->home == HOME_CARRIED)
                extend(block, 0, phase_last + 1);
            else if (block->first < phase_first)
                extend(block, phase_first, phase_last + 1);
            extend(block, n, n);
        }
    }
}

static bool may_overwrite(const Graph *g, const Block *blocks, int64_t n, int input, Value out)
{
    const Node *node = &g->nodes.items[n];
    Value in = node->in[input];
    if (!present(in) || info_of(g, in)->home != HOME_ARENA || blocks[blocks[in.id].owner].last != n)
        return false;
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        if (i != input && present(node->in[i]) && graph_root(g, node->in[i]).id == in.id)
            return false;
    return shapes_equal(shape_of(g, in), shape_of(g, out));
}

static void share_in_place(const Graph *g, Block *blocks)
{
    for (int64_t n = 0; n < g->nodes.count; n++) {
        const Node *node = &g->nodes.items[n];
        for (int o = 0; o < OP_MAX_OUTPUTS; o++) {
            Value out = node->out[o];
            if (!present(out) || info_of(g, out)->home != HOME_ARENA || blocks[out.id].first != n)
                continue;
            /* The addend comes last and is tried first: an op that sums in place moves less memory. */
            for (int i = OP_MAX_INPUTS - 1; i >= 0 && blocks[out.id].owner == out.id; i--) {
                if ((op_info(node->kind)->out[o].aliases & ALIASES(i)) && may_overwrite(g, blocks, n, i, out)) {
                    blocks[out.id].owner = blocks[node->in[i].id].owner;
                    extend(&blocks[blocks[out.id].owner], n, blocks[out.id].last);
                }
            }
        }
    }
}

static void mark_peak(Block **blocks, int64_t count, int64_t nodes)
{
    AUTO_FREE int64_t *growth = NEW_ARRAY(int64_t, nodes + 2);
    for (int64_t b = 0; b < count; b++) {
        growth[blocks[b]->first] += blocks[b]->bytes;
        growth[blocks[b]->last + 1] -= blocks[b]->bytes;
    }
    int64_t peak = 0;
    for (int64_t n = 0, live = 0, most = 0; n < nodes; n++) {
        live += growth[n];
        if (live > most) {
            most = live;
            peak = n;
        }
    }
    for (int64_t b = 0; b < count; b++)
        blocks[b]->live_at_peak = blocks[b]->first <= peak && peak <= blocks[b]->last;
}

/* The blocks that are live at the peak go first, and so leave no gaps. Oldest first, they form a stack, which the
 * backward pass frees from the top. The rest go largest first. */
static int in_placing_order(const void *left, const void *right)
{
    const Block *a = *(Block *const *)left, *b = *(Block *const *)right;
    if (a->live_at_peak != b->live_at_peak)
        return b->live_at_peak - a->live_at_peak;
    if (a->live_at_peak && a->first != b->first)
        return a->first < b->first ? -1 : 1;
    return a->bytes != b->bytes ? (a->bytes < b->bytes ? 1 : -1) : a->value - b->value;
}

/* A copy that is quick to scan: a large model has tens of thousands. */
typedef struct {
    int64_t offset, end;
    int32_t first, last;
} Placed;

/* Each block takes the lowest gap among those that are alive with it. Returns the bytes needed. */
static int64_t place(Block **blocks, int64_t count)
{
    qsort(blocks, count, sizeof *blocks, in_placing_order);
    AUTO_FREE Placed *by_offset = NEW_ARRAY(Placed, count);
    int64_t total = 0;
    for (int64_t placed = 0; placed < count; placed++) {
        Block *block = blocks[placed];
        Placed candidate = {0, block->bytes, (int32_t)block->first, (int32_t)block->last};
        int64_t slot = 0;
        for (; slot < placed && by_offset[slot].offset < candidate.end; slot++) {
            const Placed *other = &by_offset[slot];
            if ((other->first <= candidate.last) & (candidate.first <= other->last) && other->end > candidate.offset) {
                candidate.offset = other->end;
                candidate.end = candidate.offset + block->bytes;
            }
        }
        while (slot > 0 && by_offset[slot - 1].offset > candidate.offset)
            slot--;
        memmove(by_offset + slot + 1, by_offset + slot, (placed - slot) * sizeof candidate);
        by_offset[slot] = candidate;
        block->offset = candidate.offset;
        total = max64(total, candidate.end);
    }
    return total;
}

MemoryPlan plan_memory(const Graph *g)
{
    int count = (int)g->values.count;
    AUTO_FREE Block *blocks = NEW_ARRAY(Block, count);
    for (int v = 1; v < count; v++) {
        int64_t bytes = round_up(shape_bytes(shape_of(g, (Value){v})), TENSOR_ALIGNMENT);
        blocks[v] = (Block){.value = v, .bytes = bytes, .first = INT64_MAX, .last = -1, .owner = v};
    }
    trace_lifetimes(g, blocks);
    share_in_place(g, blocks);

    AUTO_FREE ARRAY(Block *) needed = {0};
    ARRAY_RESERVE(&needed, count);
    for (int v = 1; v < count; v++)
        if (blocks[v].last >= 0 && blocks[v].owner == v)
            ARRAY_PUSH(&needed, &blocks[v]);
    mark_peak(needed.items, needed.count, g->nodes.count);

    MemoryPlan plan = {.offsets = NEW_ARRAY(int64_t, count), .arena_bytes = place(needed.items, needed.count)};
    for (int v = 1; v < count; v++) {
        bool is_host = info_of(g, (Value){v})->home == HOME_HOST;
        plan.offsets[v] = is_host ? plan.host_bytes : blocks[blocks[v].owner].offset;
        plan.host_bytes += is_host ? blocks[v].bytes : 0;
    }
    return plan;
}
