/* The CUDA back end: memory, the order of its work, its clock, and finding the GPU. */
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
    const Context &context = Gpu::enter_in_order(self).context;
    void *memory = nullptr;
    cudaError_t status = cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
        cudaGetLastError(); /* which cuBLASLt would otherwise take for its own */
        return nullptr;
    }
    if (!context.check(status, "allocating"))
        return nullptr;
    context.check(cudaMemsetAsync(memory, 0, bytes, context.stream), "clearing memory");
    return memory;
}

static void gpu_release(Backend *self, void *memory, int64_t)
{
    const Context &context = Gpu::enter_in_order(self).context;
    context.check(cudaStreamSynchronize(context.stream), "working");
    cudaFree(memory);
}

static int64_t gpu_available_memory(Backend *self)
{
    size_t available = 0, total = 0;
    Gpu::enter(self).context.check(cudaMemGetInfo(&available, &total), "counting its memory");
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
    const Gpu &gpu = Gpu::enter_in_order(self);
    const Context &context = gpu.context;
    if (bytes == 0)
        return;
    context.check(cudaMemcpyAsync(host, from, bytes, cudaMemcpyDeviceToHost, context.stream), "working");
    context.check(cudaStreamSynchronize(context.stream), "working");
    gpu.check_links();
    if (context.has_failed())
        memset(host, 0xff, bytes);
}

static void gpu_copy(Backend *self, Tensor from, Tensor to)
{
    const Context &context = Gpu::enter_in_order(self).context;
    context.copy(from, to, context.stream);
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
        gpu.context.check(cudaEventCreate(&gpu.marks.emplace_back()), "making an event");
    gpu.context.check(cudaEventRecord(gpu.marks[gpu.marks_made], gpu.context.stream), "noting the time");
    return (int64_t)gpu.marks_made++;
}

/* From each mark to the next, since a float of milliseconds would blur the later ones of a long trace. */
static void gpu_read_marks(Backend *self, double *seconds)
{
    Gpu &gpu = Gpu::enter_in_order(self);
    gpu.context.check(cudaStreamSynchronize(gpu.context.stream), "working");
    for (size_t i = 0; i < gpu.marks_made; i++) {
        float milliseconds = 0;
        if (i > 0)
            gpu.context.check(cudaEventElapsedTime(&milliseconds, gpu.marks[i - 1], gpu.marks[i]), "reading the time");
        seconds[i] = i > 0 ? seconds[i - 1] + milliseconds / 1e3 : 0;
    }
    gpu.marks_made = 0;
}

/* A matmul whose side grows until it takes a few milliseconds. The first try of each also loads its kernel. */
static double gpu_measure_speed(Backend *self, DType type, bool /* int16 */)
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
        const Context &context = Gpu::enter(self).context;
        bool is_supported = blas_matmul(context, matmul);
        gpu_mark(self);
        blas_matmul(context, matmul);
        gpu_mark(self);
        gpu_read_marks(self, seconds);
        speed = is_supported && seconds[1] > 0 ? 2.0 * (double)(side * side * side) / seconds[1] : speed;
        gpu_release(self, memory, 3 * bytes);
    }
    return speed;
}

static void gpu_close(Backend *self)
{
    self->watcher = nullptr;
    std::unique_ptr<Gpu> gpu(&Gpu::enter(self));
    for (cudaStream_t stream : {gpu->context.stream, gpu->link_stream}) {
        if (stream) {
            cudaStreamSynchronize(stream);
            cudaStreamDestroy(stream);
        }
    }
    for (cudaEvent_t mark : gpu->marks)
        cudaEventDestroy(mark);
    blas_close(gpu->context);
}

static bool count_gpus(int *count, Error *err)
{
    cudaError_t status = cudaGetDeviceCount(count);
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (status == cudaErrorInsufficientDriver)
        return refuse(err, "NVIDIA's driver is for CUDA %d.%d, and pawl was built with CUDA %d", driver / 1000,
                      driver % 1000 / 10, CUDART_VERSION / 1000);
    if (status == cudaErrorNoDevice)
        return refuse(err, "NVIDIA's driver shows no GPU%s",
                      getenv("CUDA_VISIBLE_DEVICES") ? " among those that CUDA_VISIBLE_DEVICES names" : "");
    return status == cudaSuccess || refuse(err, "NVIDIA's driver does not start: %s", cudaGetErrorString(status));
}

static bool describe_gpu(Gpu &gpu, Error *err)
{
    cudaDeviceProp properties = {};
    if (!gpu.context.check(cudaGetDeviceProperties(&properties, gpu.context.number), "describing itself"))
        return true;
    if (properties.major * 10 + properties.minor < PAWL_OLDEST_CAPABILITY)
        return refuse(err, "the %s has compute capability %d.%d, and this build needs %d.%d%s", properties.name,
                      properties.major, properties.minor, PAWL_OLDEST_CAPABILITY / 10, PAWL_OLDEST_CAPABILITY % 10,
                      properties.major == 7 ? "; build pawl with CUDA 12 for it" : "");
    Context &context = Gpu::enter(&gpu).context;
    if (!context.check(find_loaded_architecture(&context.compiled_for), "loading the kernels"))
        return true;
    context.multiprocessors = properties.multiProcessorCount;
    gpu.name = properties.name;
    /* cuBLASLt repeats its results only on as many multiprocessors of the same design, and in the same version. */
    gpu.arithmetic = gpu.name + ", " + std::to_string(context.multiprocessors) + " multiprocessors, compute_" +
                     std::to_string(context.compiled_for) + ", " + blas_version();
    gpu.model = gpu.name.c_str();
    gpu.instruction_set = gpu.arithmetic.c_str();
    gpu.has_tf32 = gpu.fast_in_bf16 = context.compiled_for >= 80;
    gpu.has_older_kernels = properties.major >= 8 && context.compiled_for < 80;
    uint64_t halves[2];
    memcpy(halves, properties.uuid.bytes, sizeof halves);
    gpu.serial = random_fold(halves[0], halves[1]);
    return true;
}

static bool start(Gpu &gpu, GpuRequest request, Error *err)
{
    if (!describe_gpu(gpu, err) || (request.linked && !offer_links(gpu, err)))
        return false;
    Gpu::enter(&gpu).context.check(cudaStreamCreateWithFlags(&gpu.context.stream, cudaStreamNonBlocking),
                                   "making a stream");
    gpu.uploads.open();
    blas_open(gpu.context);
    return !gpu.context.has_failed() || refuse(err, "%s", gpu.fault.message);
}

static Backend *gpu_open(GpuRequest request, Error *err)
{
    int gpu_count = 0;
    if (!count_gpus(&gpu_count, err))
        return nullptr;
    Gpu *gpu = new Gpu;
    gpu->context.backend = gpu;
    gpu->gpu_number = gpu->context.number = request.host_rank % gpu_count;
    gpu->device = "gpu";
    gpu->threads = gpu->sharers = 1;
    gpu->gpu_count = gpu_count;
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
