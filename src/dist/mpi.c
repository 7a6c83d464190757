/* The mesh over MPI. It also links CPUs, whose tensors are host memory; other devices only exchange a ticket through
 * it.
 *
 * MPI's own waits spin, which starves rank 0 if it shares a core and is busy with a vocabulary or a save. So every
 * call here is the kind that returns at once, and wait_for() does the waiting. */
#include <math.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/machine.h"
#include "base/memory.h"
#include "base/platform.h"
#include "base/words.h"
#include "dist/launch.h"
#include "dist/watchdog.h"

enum { MOST_AT_ONCE = 1 << 28 }; /* MPI counts in int */

typedef struct {
    Mesh mesh;
    MPI_Comm flags, ring;
    MPI_Request delayed, heartbeat;
    int flag;
    int64_t heartbeats_sent, heartbeats_received;
    Watchdog *watchdog;
} Mpi;

typedef struct {
    Link link;
    Backend *backend;
    MPI_Comm axis;
    int ranks, rank;
} HostLink;

struct Transfer {
    int count;
    MPI_Request requests[];
};

static atomic_bool has_polled; /* since the last heartbeat */

/* Polls, and sleeps once MPI has had nothing to do for a while. Yielding would not do: beside a busy process, each
 * yield gives a whole time slice away. */
static void wait_for(MPI_Request *requests, int count)
{
    const double idle_poll = 5e-6, patience = 100e-6, longest_sleep = 1e-3;
    double now = machine_seconds(), last_work = now;
    for (int done = 0;;) {
        double before = machine_seconds();
        MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE);
        atomic_store_explicit(&has_polled, true, memory_order_relaxed);
        if (done)
            return;
        now = machine_seconds();
        if (now - before > idle_poll && before - last_work < patience)
            last_work = now;
        else if (now - last_work > patience)
            usleep((useconds_t)(1e6 * fmin((now - last_work) / 50, longest_sleep)) + 1);
    }
}

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it does not know that MPI_Testall ends a request
static void broadcast(Mesh *self, void *bytes, int64_t count)
{
    (void)self;
    for (int64_t at = 0; at < count; at += MOST_AT_ONCE) {
        MPI_Request request;
        MPI_Ibcast((char *)bytes + at, (int)min64(count - at, MOST_AT_ONCE), MPI_BYTE, 0, MPI_COMM_WORLD, &request);
        wait_for(&request, 1);
    }
}

static void send_to_rank0(Mesh *self, const void *bytes, int64_t count)
{
    (void)self;
    for (int64_t at = 0; at < count; at += MOST_AT_ONCE) {
        MPI_Request request;
        MPI_Isend((const char *)bytes + at, (int)min64(count - at, MOST_AT_ONCE), MPI_BYTE, 0, 0, MPI_COMM_WORLD,
                  &request);
        wait_for(&request, 1);
    }
}

static void receive(Mesh *self, int rank, void *bytes, int64_t count)
{
    (void)self;
    for (int64_t at = 0; at < count; at += MOST_AT_ONCE) {
        MPI_Request request;
        MPI_Irecv((char *)bytes + at, (int)min64(count - at, MOST_AT_ONCE), MPI_BYTE, rank, 0, MPI_COMM_WORLD,
                  &request);
        wait_for(&request, 1);
    }
}

static int64_t all_reduce_min(Mesh *self, int64_t value)
{
    (void)self;
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_MIN, MPI_COMM_WORLD, &request);
    wait_for(&request, 1);
    return value;
}

static void all_reduce_sum(Mesh *self, uint64_t *values, int count)
{
    (void)self;
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD, &request);
    wait_for(&request, 1);
}

static void all_to_all(Mesh *self, const Buffer *sent, Buffer *received)
{
    AUTO_FREE int64_t *counts = NEW_ARRAY(int64_t, self->ranks);
    for (int peer = 0; peer < self->ranks; peer++)
        counts[peer] = sent[peer].count;
    MPI_Request request;
    MPI_Ialltoall(MPI_IN_PLACE, 1, MPI_INT64_T, counts, 1, MPI_INT64_T, MPI_COMM_WORLD, &request);
    wait_for(&request, 1);
    AUTO_FREE ARRAY(MPI_Request) requests = {0};
    for (int distance = 1; distance < self->ranks; distance++) {
        int peer = (self->rank + distance) % self->ranks;
        received[peer].count = 0;
        ARRAY_RESERVE(&received[peer], counts[peer]);
        received[peer].count = counts[peer];
        for (int64_t at = 0; at < counts[peer]; at += MOST_AT_ONCE) {
            MPI_Irecv(received[peer].items + at, (int)min64(counts[peer] - at, MOST_AT_ONCE), MPI_BYTE, peer, 0,
                      MPI_COMM_WORLD, &request);
            ARRAY_PUSH(&requests, request);
        }
        for (int64_t at = 0; at < sent[peer].count; at += MOST_AT_ONCE) {
            MPI_Isend(sent[peer].items + at, (int)min64(sent[peer].count - at, MOST_AT_ONCE), MPI_BYTE, peer, 0,
                      MPI_COMM_WORLD, &request);
            ARRAY_PUSH(&requests, request);
        }
    }
    wait_for(requests.items, (int)requests.count);
}

static int all_reduce_max_delayed(Mesh *self, int flag)
{
    Mpi *mpi = (Mpi *)self;
    wait_for(&mpi->delayed, 1);
    int agreed = mpi->flag;
    mpi->flag = flag;
    MPI_Iallreduce(MPI_IN_PLACE, &mpi->flag, 1, MPI_INT, MPI_MAX, mpi->flags, &mpi->delayed);
    return agreed;
}

/* Messages between two ranks keep their order, so they need no tags. */
static void post(Transfer *transfer, Tensor tensor, bool sends, int peer, MPI_Comm axis)
{
    if (tensor.rows == 0 || tensor.cols == 0)
        return;
    MPI_Datatype rows, element = dtype_size(tensor.type) == 2 ? MPI_UINT16_T : MPI_UINT32_T;
    MPI_Type_vector((int)tensor.rows, (int)tensor.cols, (int)tensor.stride, element, &rows);
    MPI_Type_commit(&rows);
    if (sends)
        MPI_Isend(tensor.data, 1, rows, peer, 0, axis, &transfer->requests[transfer->count++]);
    else
        MPI_Irecv(tensor.data, 1, rows, peer, 0, axis, &transfer->requests[transfer->count++]);
    MPI_Type_free(&rows);
}

static Transfer *start(Link *self, const SendRecv *peers, bool with_gaps)
{
    (void)with_gaps;
    const HostLink *link = (HostLink *)self;
    int size = link->ranks, self_rank = link->rank;
    Transfer *transfer = allocate(1, sizeof(Transfer) + 2 * (size_t)size * sizeof(MPI_Request));
    for (int distance = 1; distance < size;
         distance++) { /* so that the ranks do not all send to the same one at once */
        int from = (self_rank + size - distance) % size, to = (self_rank + distance) % size;
        post(transfer, peers[from].received, false, from, link->axis);
        post(transfer, peers[to].sent, true, to, link->axis);
    }
    link->backend->copy(link->backend, peers[self_rank].sent, peers[self_rank].received);
    return transfer;
}

/* A probe that finds nothing makes MPI work on all its transfers, and none of them has this tag. */
static void progress(Link *self)
{
    int found;
    MPI_Iprobe(MPI_ANY_SOURCE, 1, ((HostLink *)self)->axis, &found, MPI_STATUS_IGNORE);
}

static void finish(Link *self, Transfer *transfer)
{
    (void)self;
    wait_for(transfer->requests, transfer->count);
    free(transfer);
}

static void all_reduce(Link *self, Tensor x, Tensor out)
{
    const HostLink *link = (HostLink *)self;
    link->backend->copy(link->backend, x, out);
    for (int64_t at = 0, count = out.rows * out.cols; at < count; at += MOST_AT_ONCE) {
        MPI_Request request;
        MPI_Iallreduce(MPI_IN_PLACE, (float *)out.data + at, (int)min64(count - at, MOST_AT_ONCE), MPI_FLOAT, MPI_SUM,
                       link->axis, &request);
        wait_for(&request, 1);
    }
}

static int neighbour(const Mesh *mesh, int offset)
{
    return (mesh->rank + mesh->ranks + offset) % mesh->ranks;
}

/* A heartbeat is an empty message with a tag. They do not queue up for a rank that takes none. */
static Heartbeat heartbeat(Mesh *self, Heartbeat own)
{
    Mpi *mpi = (Mpi *)self;
    own = atomic_exchange(&has_polled, false) ? HEARTBEAT_BUSY : own;
    int sent, found;
    MPI_Test(&mpi->heartbeat, &sent, MPI_STATUS_IGNORE);
    mpi->heartbeats_sent += sent != 0;
    if (sent)
        MPI_Isend(NULL, 0, MPI_BYTE, neighbour(self, 1), (int)own, mpi->ring, &mpi->heartbeat);
    Heartbeat heard = HEARTBEAT_NONE;
    for (MPI_Status next; MPI_Iprobe(neighbour(self, -1), MPI_ANY_TAG, mpi->ring, &found, &next), found;) {
        MPI_Recv(NULL, 0, MPI_BYTE, next.MPI_SOURCE, next.MPI_TAG, mpi->ring, MPI_STATUS_IGNORE);
        mpi->heartbeats_received++;
        heard = (Heartbeat)max64(heard, next.MPI_TAG);
    }
    return heard;
}

/* MPI wants every message received before it ends. The ranks count them, so that each knows when it has the last. */
static void drain_ring(Mpi *mpi)
{
    int64_t sent = mpi->heartbeats_sent;
    int previous = neighbour(&mpi->mesh, -1);
    MPI_Sendrecv_replace(&sent, 1, MPI_INT64_T, neighbour(&mpi->mesh, 1), 0, previous, 0, mpi->flags,
                         MPI_STATUS_IGNORE);
    for (; mpi->heartbeats_received < sent; mpi->heartbeats_received++)
        MPI_Recv(NULL, 0, MPI_BYTE, previous, MPI_ANY_TAG, mpi->ring, MPI_STATUS_IGNORE);
    wait_for(&mpi->heartbeat, 1);
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

static void close_link(Link *self)
{
    MPI_Comm_free(&((HostLink *)self)->axis);
    free(self);
}

static Link *link_axis(Mesh *self, Grid grid, Axis axis, Backend *backend)
{
    MPI_Comm along;
    MPI_Comm_split(MPI_COMM_WORLD, grid.index[axis == AXIS_DATA ? AXIS_TENSOR : AXIS_DATA], self->rank, &along);
    if (!backend->join) {
        HostLink *link = NEW(HostLink);
        *link = (HostLink){
            {start, progress, finish, all_reduce, close_link}, backend, along, grid.size[axis], grid.index[axis]};
        return &link->link;
    }
    LinkId link_id = {0};
    if (grid.index[axis] == 0)
        backend->new_link_id(backend, &link_id);
    MPI_Bcast(&link_id, sizeof link_id, MPI_BYTE, 0, along);
    MPI_Barrier(along); /* some MPIs finish a broadcast only in a later call, and joining waits outside them */
    MPI_Comm_free(&along);
    return backend->join(backend, &link_id, grid.size[axis], grid.index[axis]);
}

/* The one place below the command that prints: rank 0 may be waiting in a collective. */
static void abort_all(Mesh *self, const Error *reason)
{
    (void)self;
    fprintf(stderr, "pawl: error: %s; the same command continues from the last checkpoint\n", reason->message);
    launcher_resume();
    MPI_Abort(MPI_COMM_WORLD, (int)reason->kind);
}

/* Every rank that has arrived gets here at about the same time, and the first to exit ends the job. The lowest goes
 * first, so that they do not all speak. MPI does not tell which rank is missing. */
static void give_up_waiting(double minutes)
{
    enum { TURN_SECONDS = 3 };
    Launch launch = launch_find();
    sleep(TURN_SECONDS * (unsigned)min64(launch.rank, 2));
    const char *missing = launch.ranks != 2 ? "a rank" : launch.rank == 0 ? "rank 1" : "rank 0";
    fprintf(stderr, "pawl: error: %s hangs: rank %d has waited %s for it to join or leave MPI (mesh.timeout_minutes)\n",
            missing, launch.rank, human_duration(minutes * 60).text);
    _exit(ERROR_FAILURE);
}

static void close_mpi(Mesh *self)
{
    Mpi *mpi = (Mpi *)self;
    wait_for(&mpi->delayed, 1);
    all_reduce_min(self, 0); /* a barrier, up to which the watchdog is needed */
    watchdog_stop(mpi->watchdog);
    Watchdog *timer = watchdog_start_timer(self->timeout_minutes, give_up_waiting);
    drain_ring(mpi);
    MPI_Finalize();
    watchdog_stop(timer);
    free(self);
}

static void start_watchdog(Mpi *mpi)
{
    char host[MPI_MAX_PROCESSOR_NAME], name[sizeof host + 64];
    MPI_Get_processor_name(host, &(int){0});
    snprintf(name, sizeof name, "rank %d (process %d on %s)", mpi->mesh.rank, (int)getpid(), host);
    MPI_Sendrecv_replace(name, sizeof name, MPI_BYTE, neighbour(&mpi->mesh, 1), 0, neighbour(&mpi->mesh, -1), 0,
                         mpi->flags, MPI_STATUS_IGNORE);
    mpi->watchdog = watchdog_start(&mpi->mesh, name);
}

static void survey_host(Mesh *mesh)
{
    MPI_Comm host;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, mesh->rank, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &mesh->host_rank);
    MPI_Comm_size(host, &mesh->host_ranks);
    Cores mine = platform_cores_of(0);
    AUTO_FREE Cores *all = NEW_ARRAY(Cores, mesh->host_ranks);
    MPI_Allgather(&mine, sizeof mine, MPI_BYTE, all, sizeof mine, MPI_BYTE, host);
    Cores used = {0};
    for (const Cores *other = all; other < all + mesh->host_ranks; other++) {
        bool shares = mine.count == 0 && other->count == 0;
        for (int core = 0; core < MOST_CORES; core++) {
            shares |= mine.has[core] && other->has[core];
            used.count += other->has[core] && !used.has[core];
            used.has[core] |= other->has[core];
        }
        mesh->core_sharers += shares;
    }
    mesh->leaves_cores_idle = !getenv("SLURM_JOB_ID") && used.count < platform_cores_of(getppid()).count;
    MPI_Comm_free(&host);
}

char *mesh_mpi_version(Error *err)
{
    (void)err;
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Get_library_version(version, &(int){0});
    return string_format("%.*s", (int)strcspn(version, ",\n"), version);
}

/* Defaults for Open MPI, which the user's own take precedence over. Ranks on one host need no network, and looking for
 * one is slow, and often fails in a container. */
static void configure_open_mpi(void)
{
    setenv("OMPI_MCA_mpi_yield_when_idle", "0", false);
    const char *here = getenv("OMPI_COMM_WORLD_LOCAL_SIZE"), *all = getenv("OMPI_COMM_WORLD_SIZE");
    if (here && all && equal(here, all)) {
        setenv("OMPI_MCA_pml", "ob1", false);
        setenv("OMPI_MCA_btl", "self,vader", false);
    }
}

static Mesh *join(double timeout_minutes, Error *err)
{
    int provided;
    if (MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided) != MPI_SUCCESS) {
        failure(err, "MPI did not start");
        return NULL;
    }
    Mpi *mpi = NEW(Mpi);
    mpi->delayed = mpi->heartbeat = MPI_REQUEST_NULL;
    mpi->mesh = (Mesh){.timeout_minutes = timeout_minutes,
                       .link = link_axis,
                       .broadcast = broadcast,
                       .send = send_to_rank0,
                       .receive = receive,
                       .all_reduce_min = all_reduce_min,
                       .all_reduce_sum = all_reduce_sum,
                       .all_to_all = all_to_all,
                       .all_reduce_max_delayed = all_reduce_max_delayed,
                       .heartbeat = heartbeat,
                       .abort = abort_all,
                       .close = close_mpi};
    MPI_Comm_rank(MPI_COMM_WORLD, &mpi->mesh.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &mpi->mesh.ranks);
    MPI_Comm_dup(MPI_COMM_WORLD, &mpi->flags);
    MPI_Comm_dup(MPI_COMM_WORLD, &mpi->ring);
    survey_host(&mpi->mesh);
    if (provided == MPI_THREAD_MULTIPLE && mpi->mesh.ranks > 1)
        start_watchdog(mpi);
    return &mpi->mesh;
}

Mesh *mesh_over_mpi(double timeout_minutes, Error *err)
{
    configure_open_mpi();
    Watchdog *timer = watchdog_start_timer(timeout_minutes, give_up_waiting);
    Mesh *mesh = join(timeout_minutes, err);
    watchdog_stop(timer);
    return mesh;
}
