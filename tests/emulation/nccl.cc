/* NCCL between the processes of one machine. A message is a file, in a folder that the unique id names. A send goes out
 * as soon as it is queued, since this rank may never wait for it; a receive is left until something needs it.
 *
 * With EMULATED_NETWORK_FAULT_AT=N, the Nth message to the faulty GPU is lost. As in NCCL, the communicator then has an
 * asynchronous error, and its work hangs until another thread aborts it, when it ends as if it had succeeded. */
#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <nccl.h>
#include <unistd.h>
#include <vector>

#include "emulation/emulation.h"

using namespace emulation;

struct ncclComm {
    std::string folder;
    int ranks, rank;
    std::vector<int> sent, received; /* by peer */
    std::atomic<bool> has_error{false}, is_aborted{false};

    std::string message(int from, int to, int number) const
    {
        return folder + "/" + std::to_string(from) + "-" + std::to_string(to) + "-" + std::to_string(number);
    }

    void send(int peer, const void *data, size_t bytes)
    {
        std::string path = message(rank, peer, sent[peer]++);
        std::ofstream(path + ".part").write(static_cast<const char *>(data), (std::streamsize)bytes);
        std::filesystem::rename(path + ".part", path);
    }

    void receive(int peer, void *data, size_t bytes)
    {
        constexpr int NAP_MICROSECONDS = 200, MOST_NAPS = 500000;
        std::string path = message(peer, rank, received[peer]++);
        if (++counts["receives"] == setting("EMULATED_NETWORK_FAULT_AT", 0) && is_faulty_gpu())
            has_error = true;
        for (int naps = 0; has_error || !std::filesystem::exists(path); naps++) {
            if (is_aborted)
                return;
            REQUIRE(naps < MOST_NAPS);
            usleep(NAP_MICROSECONDS);
        }
        REQUIRE(std::filesystem::file_size(path) == bytes);
        std::ifstream(path).read(static_cast<char *>(data), (std::streamsize)bytes);
        std::filesystem::remove(path);
    }
};

namespace
{

struct Message {
    void *data;
    size_t bytes;
    int peer;
    ncclComm_t comm;
};

bool in_group;
std::vector<Message> sends, receives;
cudaStream_t only_stream;

/* Several would let ranks run their communicators' calls in different orders. */
void use_stream(cudaStream_t stream)
{
    REQUIRE(!is_capturing() && (!only_stream || stream == only_stream));
    only_stream = stream;
}

void send_now(const std::function<void()> &work)
{
    enqueue(only_stream, work);
    drain(only_stream);
}

/* Outside a group, two ranks that both send first would wait for each other. */
ncclResult_t post(std::vector<Message> &messages, Message message, ncclDataType_t type, cudaStream_t stream)
{
    REQUIRE(in_group && type == ncclUint8 && message.peer >= 0 && message.peer < message.comm->ranks);
    REQUIRE(!message.comm->is_aborted && is_on_device(message.data, message.bytes));
    use_stream(stream);
    messages.push_back(message);
    return ncclSuccess;
}

} // namespace

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclRemoteError ? "remote process exited or there was a network error" : "invalid usage";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    strcpy(uniqueId->internal, "emulated-link-XXXXXX"); // NOLINT(clang-analyzer-security.insecureAPI.strcpy)
    REQUIRE(mkdtemp(uniqueId->internal));
    return ncclSuccess;
}

/* All ranks wait for each other, and must each have a GPU of their own. */
static ncclResult_t meet(ncclComm &comm)
{
    for (int peer = 0; peer < comm.ranks; peer++)
        comm.send(peer, &current_gpu, sizeof current_gpu);
    for (int peer = 0, gpu = 0; peer < comm.ranks; peer++) {
        comm.receive(peer, &gpu, sizeof gpu);
        REQUIRE((gpu == current_gpu) == (peer == comm.rank));
    }
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    REQUIRE(rank >= 0 && rank < nranks && std::filesystem::is_directory(commId.internal));
    *comm = new ncclComm{commId.internal, nranks, rank, std::vector<int>(nranks), std::vector<int>(nranks)};
    return meet(**comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    REQUIRE(!comm->is_aborted);
    return meet(*std::unique_ptr<ncclComm>(comm));
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    REQUIRE(!comm->is_aborted);
    *asyncError = comm->has_error ? ncclRemoteError : ncclSuccess;
    return ncclSuccess;
}

/* The real one frees the communicator. This one keeps it, to catch any later use. */
ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    REQUIRE(!comm->is_aborted.exchange(true));
    return ncclSuccess;
}

ncclResult_t ncclGroupStart()
{
    REQUIRE(!in_group);
    in_group = true;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd()
{
    REQUIRE(in_group);
    in_group = false;
    if (!sends.empty())
        send_now([messages = sends] {
            for (const Message &m : messages)
                m.comm->send(m.peer, m.data, m.bytes);
        });
    for (const Message &m : receives)
        enqueue(only_stream, [m] { m.comm->receive(m.peer, m.data, m.bytes); });
    sends.clear();
    receives.clear();
    return ncclSuccess;
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return post(sends, {const_cast<void *>(sendbuff), count, peer, comm}, datatype, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return post(receives, {recvbuff, count, peer, comm}, datatype, stream);
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream)
{
    size_t bytes = count * sizeof(float);
    REQUIRE(!comm->is_aborted && !in_group && datatype == ncclFloat32 && op == ncclSum &&
            is_on_device(sendbuff, bytes) && is_on_device(recvbuff, bytes));
    use_stream(stream);
    send_now([=] {
        for (int peer = 0; peer < comm->ranks; peer++)
            comm->send(peer, sendbuff, bytes);
    });
    enqueue(stream, [=] {
        std::vector<float> term(count);
        float *sum = static_cast<float *>(memset(recvbuff, 0, bytes));
        for (int peer = 0; peer < comm->ranks; peer++) {
            comm->receive(peer, term.data(), bytes);
            for (size_t i = 0; i < count; i++)
                sum[i] += term[i];
        }
    });
    return ncclSuccess;
}
