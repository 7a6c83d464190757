/* The CUDA back end: memory, the order of its work, its clock, and finding the card. */
#include <cstring>
#include <memory>

#include "backend/cuda/blas.h"
#include "backend/cuda/call.h"
#include "backend/cuda/parts.h"

extern "C" {
#include "backend/gpu.h"
#include "base/random.h"
}

static void *gpu_allocate(Backend *self, int64_t bytes)
{
    const Card &card = Gpu::enter_in_order(self).card;
    void *memory = nullptr;
    cudaError_t status = cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
        cudaGetLastError(); /* which cuBLASLt would otherwise take for its own */
        return nullptr;
    }
    if (!card.check(status, "allocating"))
        return nullptr;
    card.check(cudaMemsetAsync(memory, 0, bytes, card.stream), "clearing memory");
    return memory;
}

static void gpu_release(Backend *self, void *memory, int64_t)
{
    const Card &card = Gpu::enter_in_order(self).card;
    card.check(cudaStreamSynchronize(card.stream), "working");
    cudaFree(memory);
}

static int64_t gpu_available_memory(Backend *self)
{
    size_t available = 0, total = 0;
    Gpu::enter(self).card.check(cudaMemGetInfo(&available, &total), "counting its memory");
    return (int64_t)available;
}

static void gpu_upload(Backend *self, void *to, const void *host, int64_t bytes)
{
    Gpu &gpu = Gpu::enter(self);
    gpu.queue.send();
    gpu.uploads.add(static_cast<char *>(to), static_cast<const char *>(host), bytes);
}

static void gpu_download(Backend *self, void *host, const void *from, int64_t bytes)
{
    const Card &card = Gpu::enter_in_order(self).card;
    if (bytes == 0)
        return;
    card.check(cudaMemcpyAsync(host, from, bytes, cudaMemcpyDeviceToHost, card.stream), "working");
    card.check(cudaStreamSynchronize(card.stream), "working");
    if (card.has_failed())
        memset(host, 0xff, bytes);
}

static void gpu_copy(Backend *self, Tensor from, Tensor to)
{
    const Card &card = Gpu::enter_in_order(self).card;
    card.copy(from, to, card.stream);
}

static int64_t gpu_scratch_bytes(Backend *self, const Op *op)
{
    Call call(nullptr, op, 1, self); /* any address will do, to tell scratch from an absent operand */
    run_call(call);
    return call.taken;
}

static void gpu_run(Backend *self, const Op *op, void *scratch)
{
    Gpu &gpu = Gpu::enter(self);
    gpu.uploads.send();
    gpu.queue.add(*op, scratch);
}

static int64_t gpu_mark(Backend *self)
{
    Gpu &gpu = Gpu::enter_in_order(self);
    if (gpu.marks_made == gpu.marks.size())
        gpu.card.check(cudaEventCreate(&gpu.marks.emplace_back()), "making an event");
    gpu.card.check(cudaEventRecord(gpu.marks[gpu.marks_made], gpu.card.stream), "noting the time");
    return (int64_t)gpu.marks_made++;
}

/* From each mark to the next, since a float of milliseconds would blur the later ones of a long trace. */
static void gpu_read_marks(Backend *self, double *seconds)
{
    Gpu &gpu = Gpu::enter_in_order(self);
    gpu.card.check(cudaStreamSynchronize(gpu.card.stream), "working");
    for (size_t i = 0; i < gpu.marks_made; i++) {
        float milliseconds = 0;
        if (i > 0)
            gpu.card.check(cudaEventElapsedTime(&milliseconds, gpu.marks[i - 1], gpu.marks[i]), "reading the time");
        seconds[i] = i > 0 ? seconds[i - 1] + milliseconds / 1e3 : 0;
    }
    gpu.marks_made = 0;
}

/* A matmul whose side grows until it takes a few milliseconds. The first try of each also loads its kernel. */
static double gpu_measure_speed(Backend *self, DType type)
{
    constexpr int64_t FIRST_SIDE = 128, LAST_SIDE = 4096;
    constexpr double ENOUGH_SECONDS = 2e-3;
    double speed = 1, seconds[2] = {};
    for (int64_t side = FIRST_SIDE; side <= LAST_SIDE && seconds[1] < ENOUGH_SECONDS; side *= 2) {
        int64_t bytes = side * side * dtype_size(type);
        char *memory = static_cast<char *>(gpu_allocate(self, 3 * bytes));
        if (!memory)
            break;
        auto matrix = [&](int index) { return Tensor{memory + index * bytes, side, side, side, type}; };
        Matmul matmul = {matrix(0), matrix(1), {}, {}, matrix(2), false, true};
        const Card &card = Gpu::enter(self).card;
        blas_matmul(card, matmul);
        gpu_mark(self);
        blas_matmul(card, matmul);
        gpu_mark(self);
        gpu_read_marks(self, seconds);
        speed = seconds[1] > 0 ? 2.0 * (double)(side * side * side) / seconds[1] : speed;
        gpu_release(self, memory, 3 * bytes);
    }
    return speed;
}

static void gpu_close(Backend *self)
{
    self->watcher = nullptr;
    std::unique_ptr<Gpu> gpu(&Gpu::enter(self));
    for (cudaStream_t stream : {gpu->card.stream, gpu->link_stream}) {
        if (stream) {
            cudaStreamSynchronize(stream);
            cudaStreamDestroy(stream);
        }
    }
    for (cudaEvent_t mark : gpu->marks)
        cudaEventDestroy(mark);
    blas_close(gpu->card);
}

static bool count_cards(int *count, Error *err)
{
    cudaError_t status = cudaGetDeviceCount(count);
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (status == cudaErrorInsufficientDriver)
        return refuse(err, "NVIDIA's driver is for CUDA %d.%d, and pawl was built with CUDA %d", driver / 1000,
                      driver % 1000 / 10, CUDART_VERSION / 1000);
    if (status == cudaErrorNoDevice)
        return refuse(err, "NVIDIA's driver shows no card%s",
                      getenv("CUDA_VISIBLE_DEVICES") ? " among those that CUDA_VISIBLE_DEVICES names" : "");
    return status == cudaSuccess || refuse(err, "NVIDIA's driver does not start: %s", cudaGetErrorString(status));
}

static bool describe_card(Gpu &gpu, Error *err)
{
    cudaDeviceProp card = {};
    if (!gpu.card.check(cudaGetDeviceProperties(&card, gpu.card.number), "describing itself"))
        return true;
    if (card.major * 10 + card.minor < PAWL_OLDEST_CAPABILITY)
        return refuse(err, "the %s has compute capability %d.%d, and this build needs %d.%d%s", card.name, card.major,
                      card.minor, PAWL_OLDEST_CAPABILITY / 10, PAWL_OLDEST_CAPABILITY % 10,
                      card.major == 7 ? "; build pawl with CUDA 12 for it" : "");
    gpu.name = card.name;
    /* cuBLASLt repeats its results only on as many multiprocessors of the same design, and in the same version. */
    gpu.arithmetic = gpu.name + ", " + std::to_string(card.multiProcessorCount) + " multiprocessors, " + blas_version();
    gpu.model = gpu.name.c_str();
    gpu.instruction_set = gpu.arithmetic.c_str();
    gpu.has_tf32 = gpu.fast_in_bf16 = card.major >= 8;
    uint64_t halves[2];
    memcpy(halves, card.uuid.bytes, sizeof halves);
    gpu.serial = random_fold(halves[0], halves[1]);
    return true;
}

static bool start(Gpu &gpu, GpuRequest request, Error *err)
{
    if (!describe_card(gpu, err) || (request.linked && !offer_links(gpu, err)))
        return false;
    Gpu::enter(&gpu).card.check(cudaStreamCreateWithFlags(&gpu.card.stream, cudaStreamNonBlocking), "making a stream");
    gpu.uploads.open();
    blas_open(gpu.card);
    return !gpu.card.has_failed() || refuse(err, "%s", gpu.fault.message);
}

static Backend *gpu_open(GpuRequest request, Error *err)
{
    int cards = 0;
    if (!count_cards(&cards, err))
        return nullptr;
    Gpu *gpu = new Gpu;
    gpu->card.backend = gpu;
    gpu->card.number = request.host_rank % cards;
    gpu->device = "gpu";
    gpu->threads = gpu->sharers = 1;
    gpu->cards = cards;
    gpu->allocate = gpu_allocate;
    gpu->release = gpu_release;
    gpu->available_memory = gpu_available_memory;
    gpu->upload = gpu_upload;
    gpu->download = gpu_download;
    gpu->copy = gpu_copy;
    gpu->scratch_bytes = gpu_scratch_bytes;
    gpu->run = gpu_run;
    gpu->mark = gpu_mark;
    gpu->read_marks = gpu_read_marks;
    gpu->measure_speed = gpu_measure_speed;
    gpu->close = gpu_close;
    if (start(*gpu, request, err))
        return gpu;
    gpu_close(gpu);
    return nullptr;
}

extern "C" __attribute__((visibility("default")))
const GpuPlugIn pawl_gpu_plug_in = {PAWL_VERSION, GPU_LAYOUT, gpu_open};
