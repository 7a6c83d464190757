/* Links between GPUs, over NCCL. It is loaded only for a mesh, since CUDA does not come with it.
 *
 * All of a GPU's links share one stream. NCCL can deadlock when two ranks run the calls of different communicators in
 * different orders, and every rank queues them in the same. */
#include "backend/cuda/parts.h"

extern "C" {
#include "backend/link.h"
}

#if __has_include(<nccl.h>)

#include <cstring>
#include <dlfcn.h>
#include <future>
#include <mutex>
#include <nccl.h>

namespace
{

struct Nccl {
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    std::string problem = library ? "" : dlerror();

    void *find(const char *name)
    {
        void *function = library ? dlsym(library, name) : nullptr;
        if (library && !function)
            problem = dlerror();
        return function;
    }

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name
#define FUNCTION(name) decltype(&nccl##name) name = reinterpret_cast<decltype(&nccl##name)>(find("nccl" #name))
    FUNCTION(GetUniqueId);
    FUNCTION(CommInitRank);
    FUNCTION(CommDestroy);
    FUNCTION(CommAbort);
    FUNCTION(CommGetAsyncError);
    FUNCTION(GroupStart);
    FUNCTION(GroupEnd);
    FUNCTION(Send);
    FUNCTION(Recv);
    FUNCTION(AllReduce);
    FUNCTION(GetErrorString);
};

const Nccl &nccl()
{
    static const Nccl functions;
    return functions;
}

bool check(const Context &context, ncclResult_t status, const char *doing = "exchanging tensors")
{
    return status == ncclSuccess || context.fail(doing, nccl().GetErrorString(status));
}

/* For rows with gaps between them, which NCCL does not take. */
constexpr int64_t STAGING_BYTES = 64 * MIB;

struct NcclLink : Link {
    Gpu *gpu = nullptr;
    int ranks = 0, rank = 0;
    ncclComm_t communicator = nullptr;
    char *staging = nullptr;
    cudaEvent_t meeting = nullptr;
    std::vector<cudaEvent_t> idle_events; /* a Transfer is the event that ends it */

    std::timed_mutex in_use; /* held around NCCL's calls, since an abort frees the communicator */
    std::promise<void> closing;
    std::future<bool> was_aborted; /* the watchdog's result */
};

/* After a network fault NCCL's kernels spin until their communicator is aborted. By then the host may be blocked in any
 * call, even a launch once the stream is full, so as in PyTorch a thread polls for faults. Each link has its own, and
 * all abort at any one's fault, because an abort can wait for the other links' kernels. */
bool watch(NcclLink &link, const std::future<void> &closing)
{
    using namespace std::chrono_literals;
    std::atomic<const char *> &fault = link.gpu->link_fault;
    while (!fault && closing.wait_for(100ms) == std::future_status::timeout) {
        ncclResult_t state = ncclSuccess, status = nccl().CommGetAsyncError(link.communicator, &state);
        status = status == ncclSuccess ? state : status;
        if (status != ncclSuccess && status != ncclInProgress)
            fault = nccl().GetErrorString(status);
    }
    if (!fault)
        return false;
    /* A call that keeps the lock for this long is stuck too, and only the abort can end it. */
    std::unique_lock lock(link.in_use, 2s);
    nccl().CommAbort(link.communicator);
    return true;
}

template <class Calls> void unless_aborted(NcclLink &link, const Calls &calls)
{
    std::lock_guard lock(link.in_use);
    if (!link.gpu->link_fault)
        calls();
    link.gpu->check_links();
}

int64_t bytes_of(Tensor tensor)
{
    return tensor.rows * tensor.cols * dtype_size(tensor.type);
}

bool has_gaps(Tensor tensor)
{
    return bytes_of(tensor) > 0 && tensor.rows > 1 && tensor.stride != tensor.cols;
}

/* Makes the links' stream wait for the ops so far. */
NcclLink &enter(Link *self)
{
    NcclLink &link = *static_cast<NcclLink *>(self);
    const Context &context = Gpu::enter_in_order(link.gpu).context;
    context.order(context.stream, link.gpu->link_stream, link.meeting);
    return link;
}

void post_group(const NcclLink &link, const SendRecv *peers)
{
    const Context &context = link.gpu->context;
    cudaStream_t stream = link.gpu->link_stream;
    check(context, nccl().GroupStart());
    for (int peer = 0; peer < link.ranks; peer++) {
        Tensor sent = peers[peer].sent, received = peers[peer].received;
        assert(peer == link.rank || (!has_gaps(sent) && !has_gaps(received)));
        if (peer != link.rank && bytes_of(sent) > 0)
            check(context, nccl().Send(sent.data, bytes_of(sent), ncclUint8, peer, link.communicator, stream));
        if (peer != link.rank && bytes_of(received) > 0)
            check(context, nccl().Recv(received.data, bytes_of(received), ncclUint8, peer, link.communicator, stream));
    }
    check(context, nccl().GroupEnd());
}

void send_recv(NcclLink &link, const SendRecv *peers)
{
    unless_aborted(link, [&] { post_group(link, peers); });
}

/* The rows of `tensor` that go in one round, and the place where they lie packed. Both ends cut a tensor alike. */
struct Piece {
    Tensor rows, packed;
};

Piece piece_of(Tensor tensor, int64_t round, char *place, int64_t place_bytes)
{
    if (bytes_of(tensor) == 0)
        return {};
    int64_t size = dtype_size(tensor.type), most = place_bytes / (tensor.cols * size);
    assert(most > 0);
    int64_t first = min64(round * most, tensor.rows), count = min64(most, tensor.rows - first);
    return {{static_cast<char *>(tensor.data) + first * tensor.stride * size, count, tensor.cols, tensor.stride,
             tensor.type},
            {place, count, tensor.cols, tensor.cols, tensor.type}};
}

void send_recv_staged(NcclLink &link, const SendRecv *peers)
{
    const Context &context = link.gpu->context;
    int64_t place_bytes = STAGING_BYTES / (2 * link.ranks) / 64 * 64;
    for (int64_t round = 0, moved = 1; moved > 0; round++) {
        std::vector<SendRecv> packed(link.ranks);
        std::vector<Piece> arriving;
        moved = 0;
        for (int peer = 0; peer < link.ranks; peer++) {
            if (peer == link.rank)
                continue;
            char *place = link.staging + 2 * peer * place_bytes;
            Piece sent = piece_of(peers[peer].sent, round, place, place_bytes);
            arriving.push_back(piece_of(peers[peer].received, round, place + place_bytes, place_bytes));
            context.copy(sent.rows, sent.packed, link.gpu->link_stream);
            packed[peer] = {sent.packed, arriving.back().packed};
            moved += bytes_of(packed[peer].sent) + bytes_of(packed[peer].received);
        }
        send_recv(link, packed.data());
        for (const Piece &piece : arriving)
            context.copy(piece.packed, piece.rows, link.gpu->link_stream);
    }
}

Transfer *start(Link *self, const SendRecv *peers, bool with_gaps)
{
    NcclLink &link = enter(self);
    const Context &context = link.gpu->context;
    (with_gaps ? send_recv_staged : send_recv)(link, peers);
    context.copy(peers[link.rank].sent, peers[link.rank].received, link.gpu->link_stream);

    if (link.idle_events.empty())
        link.idle_events.push_back(context.new_event());
    cudaEvent_t end = link.idle_events.back();
    link.idle_events.pop_back();
    context.check(cudaEventRecord(end, link.gpu->link_stream), "exchanging tensors");
    return reinterpret_cast<Transfer *>(end);
}

/* Only the GPU waits. */
void finish(Link *self, Transfer *transfer)
{
    NcclLink &link = *static_cast<NcclLink *>(self);
    const Context &context = Gpu::enter_in_order(link.gpu).context;
    link.idle_events.push_back(reinterpret_cast<cudaEvent_t>(transfer));
    context.check(cudaStreamWaitEvent(context.stream, link.idle_events.back(), 0), "exchanging tensors");
}

void all_reduce(Link *self, Tensor x, Tensor out)
{
    NcclLink &link = enter(self);
    const Context &context = link.gpu->context;
    cudaStream_t stream = link.gpu->link_stream;
    unless_aborted(link, [&] {
        if (bytes_of(x) > 0)
            check(context,
                  nccl().AllReduce(x.data, out.data, x.rows * x.cols, ncclFloat32, ncclSum, link.communicator, stream));
    });
    context.order(stream, context.stream, link.meeting);
}

void close_link(Link *self)
{
    NcclLink *link = static_cast<NcclLink *>(self);
    cudaStreamSynchronize(Gpu::enter(link->gpu).link_stream);
    link->closing.set_value();
    if (link->was_aborted.valid() && !link->was_aborted.get())
        nccl().CommDestroy(link->communicator);
    cudaFree(link->staging);
    cudaEventDestroy(link->meeting);
    for (cudaEvent_t event : link->idle_events)
        cudaEventDestroy(event);
    delete link;
}

static_assert(sizeof(LinkId) == sizeof(ncclUniqueId));

void new_link_id(Backend *self, LinkId *link_id)
{
    ncclUniqueId id = {};
    check(Gpu::enter(self).context, nccl().GetUniqueId(&id), "starting NCCL");
    memcpy(link_id, &id, sizeof id);
}

Link *join(Backend *self, const LinkId *link_id, int ranks, int rank)
{
    Gpu &gpu = Gpu::enter_in_order(self);
    NcclLink *link = new NcclLink;
    static_cast<Link &>(*link) = {start, nullptr, finish, all_reduce, close_link};
    link->gpu = &gpu, link->ranks = ranks, link->rank = rank;
    if (!gpu.link_stream) {
        /* First in line, or a transfer would wait for a gap among the ops that it should run beside. */
        int least = 0, greatest = 0;
        gpu.context.check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "making a stream");
        gpu.context.check(cudaStreamCreateWithPriority(&gpu.link_stream, cudaStreamNonBlocking, greatest),
                          "making a stream");
    }
    link->meeting = gpu.context.new_event();
    gpu.context.check(cudaMalloc(&link->staging, STAGING_BYTES), "making room for transfers");
    ncclUniqueId id;
    memcpy(&id, link_id, sizeof id);
    if (check(gpu.context, nccl().CommInitRank(&link->communicator, ranks, id, rank),
              "joining the other ranks (NCCL_DEBUG=WARN tells more)"))
        link->was_aborted = std::async(std::launch::async, watch, std::ref(*link), link->closing.get_future());
    return link;
}

} // namespace

bool offer_links(Gpu &gpu, Error *err)
{
    gpu.new_link_id = new_link_id;
    gpu.join = join;
    return nccl().problem.empty() || refuse(err, "several GPUs need NCCL (%s)", nccl().problem.c_str());
}

#else

bool offer_links(Gpu &, Error *err)
{
    return refuse(err, "several GPUs need NCCL, and this pawl was built without its header");
}

#endif
