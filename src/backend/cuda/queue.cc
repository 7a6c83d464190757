#include "backend/cuda/queue.h"

#include "backend/cuda/call.h"

/* A segment is short enough that the GPU starts early, and long enough that a graph saves launches. */
static constexpr size_t SHORTEST_GRAPH = 8, LONGEST_SEGMENT = 128, MOST_SEGMENTS = 512;
/* Batches of varying length often agree twice by chance, and a capture costs several launches. */
static constexpr int SIGHTINGS_TO_CAPTURE = 3;

/* Field by field, since the padding between them holds anything. */
template <class... Fields> static void sign(std::string &signature, const Fields &...fields)
{
    (signature.append(reinterpret_cast<const char *>(&fields), sizeof fields), ...);
}

static void sign_operand(std::string &signature, const Tensor &tensor)
{
    sign(signature, tensor.data != nullptr);
    if (tensor.data)
        sign(signature, tensor.data, tensor.rows, tensor.cols, tensor.stride, tensor.type);
}

void Queue::add(const Op &op, void *scratch)
{
    if (ops.size() == LONGEST_SEGMENT || scratch != ops_scratch)
        send();
    ops.push_back(op);
    ops_scratch = scratch;
    sign(signature, op.kind, op.attributes); /* which are copied whole from the graph, and so keep their padding */
    for (const Tensor &tensor : op.in)
        sign_operand(signature, tensor);
    for (const Tensor &tensor : op.out)
        sign_operand(signature, tensor);
}

static const char *end_of(const Tensor &t)
{
    return static_cast<const char *>(t.data) + ((t.rows - 1) * t.stride + t.cols) * dtype_size(t.type);
}

static bool overlap(const Tensor &a, const Tensor &b)
{
    if (!a.data || !b.data || a.rows * a.cols == 0 || b.rows * b.cols == 0)
        return false;
    const char *first_a = static_cast<const char *>(a.data), *first_b = static_cast<const char *>(b.data);
    bool columns_of_one_table = a.cols == 1 && b.cols == 1 && a.stride == b.stride && a.type == b.type;
    if (columns_of_one_table && (first_a - first_b) % (a.stride * dtype_size(a.type)) != 0)
        return false;
    return first_a < end_of(b) && first_b < end_of(a);
}

static bool writes_to_operand(const Op &writer, const Op &other)
{
    for (const Tensor &written : writer.out) {
        for (const Tensor &operand : other.in)
            if (overlap(written, operand))
                return true;
        for (const Tensor &operand : other.out)
            if (overlap(written, operand))
                return true;
    }
    return false;
}

/* How many ops from `first` can run at once. */
static int count_together(const Op *first, const Op *end)
{
    int count = 1;
    for (const Op *next = first + 1; next < end && count < MOST_TOGETHER; next++, count++) {
        if (next->kind != first->kind || !runs_together(*first) || !runs_together(*next))
            break;
        for (const Op *earlier = first; earlier < next; earlier++)
            if (writes_to_operand(*earlier, *next) || writes_to_operand(*next, *earlier))
                return count;
    }
    return count;
}

void Queue::launch_ops()
{
    for (const Op *op = ops.data(), *end = op + ops.size(); op < end && !context.has_failed();) {
        Call call(&context, op, count_together(op, end), ops_scratch);
        run_call(call);
        op += call.count;
    }
}

cudaGraphExec_t Queue::capture_ops()
{
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t ready = nullptr;
    /* Thread-local, since NCCL's own threads go on calling CUDA. */
    if (!context.check(cudaStreamBeginCapture(context.stream, cudaStreamCaptureModeThreadLocal), "recording a graph"))
        return nullptr;
    launch_ops();
    if (context.check(cudaStreamEndCapture(context.stream, &graph), "recording a graph")) {
        context.check(cudaGraphInstantiateWithFlags(&ready, graph, 0), "preparing a graph");
        cudaGraphDestroy(graph);
    }
    return ready;
}

void Queue::send()
{
    if (ops.empty())
        return;
    cudaGraphExec_t graph = nullptr;
    if (ops.size() >= SHORTEST_GRAPH && !context.has_failed()) {
        if (segments.size() > MOST_SEGMENTS)
            forget_segments();
        sign(signature, ops_scratch, context.backend->tf32);
        Segment &segment = segments[signature];
        if (!segment.graph && ++segment.sightings == SIGHTINGS_TO_CAPTURE)
            segment.graph = capture_ops();
        graph = segment.graph;
    }
    if (graph && !context.has_failed())
        context.check(cudaGraphLaunch(graph, context.stream), "launching a graph");
    else
        launch_ops();
    ops.clear();
    signature.clear();
}

/* A graph that is still running is freed when it ends. */
void Queue::forget_segments()
{
    for (auto &entry : segments)
        if (entry.second.graph)
            cudaGraphExecDestroy(entry.second.graph);
    segments.clear();
}

Queue::~Queue()
{
    forget_segments();
}
