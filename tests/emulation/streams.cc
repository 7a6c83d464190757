/* Streams, events and graphs. A stream runs only as far as someone waits for it. The GPU's clock goes on by 5 ms with
 * each launch, so that no test depends on time. */
#include <deque>
#include <list>
#include <memory>
#include <vector>

#include "emulation/emulation.h"

using namespace emulation;
using Work = std::function<void()>;

struct CUstream_st {
    std::deque<Work> waiting;
    uint64_t done = 0;
    bool destroyed = false;

    uint64_t end() const
    {
        return done + waiting.size();
    }
};

struct CUevent_st {
    bool timed;
    cudaStream_t stream = nullptr;
    uint64_t position = 0;
    std::shared_ptr<int64_t> time = nullptr;
};

struct CUgraph_st {
    std::vector<Work> nodes;
};

struct CUgraphExec_st {
    std::shared_ptr<const std::vector<Work>> nodes;
};

static std::list<CUstream_st> streams;
static cudaStream_t captured_stream;
static cudaGraph_t captured_graph;
static int64_t milliseconds;

static void run_to(cudaStream_t stream, uint64_t position)
{
    REQUIRE(!is_capturing());
    if (!stream || stream->done >= position)
        return;
    MemoryInUse in_use;
    for (; stream->done < position; stream->done++, stream->waiting.pop_front())
        if (!broken)
            stream->waiting.front()();
}

bool emulation::is_capturing()
{
    return captured_stream != nullptr;
}

cudaError_t emulation::enqueue(cudaStream_t stream, Work work)
{
    REQUIRE(stream && !stream->destroyed); /* the default stream would wait for no other, and is never meant */
    if (stream == captured_stream)
        captured_graph->nodes.push_back(std::move(work));
    else if (!broken)
        stream->waiting.push_back(std::move(work));
    return broken;
}

cudaError_t emulation::enqueue_launch(cudaStream_t stream, Work work)
{
    counts[is_capturing() ? "captured" : "launches"]++;
    if (!is_capturing() && counts["launches"] == setting("EMULATED_LOST_LAUNCH", 0) && is_faulty_gpu())
        return broken;
    return enqueue(stream, [launched = std::move(work)] {
        launched();
        milliseconds += 5;
    });
}

void emulation::drain(cudaStream_t stream)
{
    run_to(stream, stream->end());
}

void emulation::drain_all()
{
    for (CUstream_st &stream : streams)
        drain(&stream);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    *leastPriority = 0, *greatestPriority = -5;
    return broken;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int)
{
    REQUIRE(flags == cudaStreamNonBlocking);
    *pStream = &streams.emplace_back();
    return broken;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags)
{
    return cudaStreamCreateWithPriority(pStream, flags, 0);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    REQUIRE(!stream->destroyed);
    stream->destroyed = true;
    return broken;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    REQUIRE(stream && !stream->destroyed);
    if (++counts["waits"] == setting("EMULATED_FAULT_AT", 0) && is_faulty_gpu())
        broken = cudaErrorECCUncorrectable;
    drain(stream);
    return broken;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    *event = new CUevent_st{!(flags & cudaEventDisableTiming)};
    return broken;
}

cudaError_t cudaEventCreate(cudaEvent_t *event)
{
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    delete event;
    return broken;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    REQUIRE(!is_capturing());
    event->time = std::make_shared<int64_t>();
    cudaError_t status = enqueue(stream, [time = event->time] { *time = milliseconds; });
    event->stream = stream, event->position = stream->end();
    return status;
}

/* For the event as it was last recorded before this call. */
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    REQUIRE(!is_capturing() && flags == 0 && event->stream);
    return enqueue(stream, [other = event->stream, position = event->position] { run_to(other, position); });
}

/* One that was never recorded counts as done. */
cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    run_to(event->stream, event->position);
    return broken;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    for (cudaEvent_t event : {start, end})
        REQUIRE(event->timed && event->stream && event->stream->done >= event->position);
    *ms = (float)(*end->time - *start->time);
    return broken;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode)
{
    REQUIRE(stream && !is_capturing());
    if (!broken)
        captured_stream = stream, captured_graph = new CUgraph_st;
    return broken;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    REQUIRE(stream == captured_stream);
    captured_stream = nullptr;
    *pGraph = captured_graph;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long flags)
{
    REQUIRE(flags == 0);
    *pGraphExec = new CUgraphExec_st{std::make_shared<std::vector<Work>>(graph->nodes)};
    return broken;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    delete graph;
    return broken;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    counts["graph_launches"]++;
    return enqueue(stream, [nodes = graphExec->nodes] {
        for (const Work &node : *nodes)
            node();
    });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
    delete graphExec;
    return broken;
}
