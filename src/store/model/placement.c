#include "store/model/placement.h"

#include "backend/gpu.h"
#include "base/machine.h"
#include "base/words.h"
#include "graph/self_test.h"

static Backend *open_tested_gpu(GpuRequest request, Error *err)
{
    AUTO(Backend) *gpu = gpu_backend_open(request, err);
    return gpu && self_test_device(gpu, err) ? TAKE(gpu) : NULL;
}

Backend *placement_backend(Device device, int64_t threads, const Mesh *mesh, Error *err)
{
    if (device == DEVICE_GPU)
        return open_tested_gpu(mesh ? (GpuRequest){mesh->host_rank, mesh->ranks > 1} : (GpuRequest){0}, err);
    if (threads == 0)
        threads = min64(max64(machine_cores() / (mesh ? mesh->core_sharers : 1), 1), MOST_THREADS);
    Backend *backend = cpu_backend_open((int)threads, getenv("PAWL_INSTRUCTION_SET"), err);
    if (backend && mesh)
        backend->sharers = mesh->host_ranks;
    return backend;
}

/* A missing GPU is an error only if the user asks for one. A run that merely began on a GPU can go on without it. */
static Backend *open_device(const Settings *settings, const Mesh *mesh, Reporter *reporter, Error *err)
{
    Backend *gpu = settings->device == DEVICE_CPU ? NULL : placement_backend(DEVICE_GPU, 0, mesh, err);
    if (gpu)
        return gpu;
    if (settings->device == DEVICE_GPU && settings_given(settings, "device")) {
        error_prepend(err, "device=gpu cannot be used");
        error_append(err, "; device=cpu needs no GPU");
        return NULL;
    }
    if (settings->device == DEVICE_GPU)
        report_warning(reporter, "the run was on a GPU, and goes on with the CPU: %s", err->message);
    else if (settings->device == DEVICE_AUTO && gpu_is_fitted())
        report_warning(reporter, "the GPU is not used: %s; device=cpu silences this", err->message);
    else if (!settings_given(settings, "device") && gpu_is_fitted())
        report_note(reporter, "the run stays on the CPU, where it was; device=gpu moves it");
    *err = (Error){0}; /* doing without a GPU is no failure */
    return placement_backend(DEVICE_CPU, settings->threads, mesh, err);
}

static const char *fp32_or_tf32(const Backend *backend)
{
    return backend->tf32 ? "tf32" : "fp32";
}

Backend *placement_for_training(const Settings *settings, const Mesh *mesh, const char **precision, Reporter *reporter,
                                Error *err)
{
    AUTO(Backend) *backend = open_device(settings, mesh, reporter, err);
    if (!backend)
        return NULL;
    const char *asked = settings_text(settings, "precision");
    if (settings->precision == PRECISION_AUTO) {
        asked = getenv("PAWL_PRECISION");
        if (!asked || !*asked)
            asked = backend->fast_in_bf16 ? "bf16" : backend->fast_in_int16 ? "int16" : "fp32";
        if (!equal(asked, "fp32") && !equal(asked, "bf16") && !equal(asked, "int16")) {
            refuse(err, "PAWL_PRECISION is \"%s\", but must be fp32, bf16 or int16", asked);
            return NULL;
        }
    }
    bool in_bf16 = equal(asked, "bf16"), in_int16 = equal(asked, "int16"), is_gpu = equal(backend->device, "gpu");
    bool unsupported = in_bf16    ? is_gpu && !backend->fast_in_bf16
                       : in_int16 ? is_gpu
                                  : equal(asked, "tf32") && !backend->has_tf32;
    if (backend->has_older_kernels && settings->precision != PRECISION_FP32)
        report_note(reporter,
                    "precision: pawl was built for older GPUs than the %s, so it computes in fp32; "
                    "building it without PAWL_CUDA_TARGETS adds bf16 and tf32",
                    backend->model);
    else if (unsupported)
        report_note(reporter, "precision: the %s has no %s, and computes in fp32", is_gpu ? backend->model : "CPU",
                    asked);
    else if (in_bf16 && !backend->fast_in_bf16)
        report_note(reporter, "precision: on %s, bf16 saves memory, but precision=fp32 is faster",
                    backend->instruction_set);
    else if (in_int16 && !backend->fast_in_int16)
        report_note(reporter, "precision: on this processor, int16 is little or no faster than precision=fp32");
    backend->tf32 = backend->has_tf32 && !equal(asked, "fp32") && !in_int16;
    *precision = unsupported || !(in_bf16 || in_int16) ? fp32_or_tf32(backend) : in_bf16 ? "bf16" : "int16";
    return TAKE(backend);
}

Backend *placement_open(const Settings *settings, Reporter *reporter, Error *err)
{
    Backend *backend = open_device(settings, NULL, reporter, err);
    if (!backend)
        return NULL;
    Precision asked = settings->precision;
    backend->tf32 = backend->has_tf32 && asked != PRECISION_AUTO && asked != PRECISION_FP32;
    backend->int16_activations = asked != PRECISION_FP32;
    if (asked == PRECISION_BF16 || (asked == PRECISION_INT16 && settings->dtype != STORE_Q8_0))
        report_note(reporter, "precision: only training steps use %s; this is computed in %s",
                    settings_text(settings, "precision"), fp32_or_tf32(backend));
    else if (asked == PRECISION_TF32 && !backend->tf32)
        report_note(reporter, "precision: there is no tf32 here, so this is computed in fp32");
    return backend;
}

bool placement_check_mesh(const Settings *settings, int ranks, Error *err)
{
    int64_t tensor = settings->mesh.tensor, needed = settings->mesh.data * tensor;
    if (needed == ranks)
        return true;
    if (settings_given(settings, "mesh.data"))
        refuse(err, "mesh.data=%" PRId64 "%s and mesh.tensor=%" PRId64 " need %" PRId64 " rank%s", settings->mesh.data,
               settings_origin(settings, "mesh.data") == ORIGIN_FILE ? ", from the settings file," : "", tensor, needed,
               needed == 1 ? "" : "s");
    else
        refuse(err, "mesh.tensor=%" PRId64 " needs a multiple of %" PRId64 " ranks", tensor, tensor);
    bool is_planned = settings->plan.devices > 0;
    const char *count = is_planned ? "plan.devices is" : ranks == 1 ? "there is" : "there are";
    error_append(err, ", but %s %d; the meshes that match (data x tensor) are", count, ranks);
    for (int size = 1; size <= ranks; size++)
        if (ranks % size == 0)
            error_append(err, "%s %dx%d", size == 1 ? "" : ",", ranks / size, size);
    if (ranks == 1 && !is_planned)
        error_append(err, ", and mpirun -np N pawl ... starts more");
    return false;
}

bool placement_ranks_to_plan(const Settings *settings, const Mesh *mesh, int *ranks, Error *err)
{
    int64_t count = settings->plan.devices > 0 ? settings->plan.devices
                    : mesh->ranks > 1          ? mesh->ranks
                                               : max64(settings->mesh.data, 1) * settings->mesh.tensor;
    *ranks = (int)min64(count, MOST_RANKS);
    return count <= MOST_RANKS ||
           refuse(err, "mesh.data and mesh.tensor make %" PRId64 " ranks, and the most is %d", count, MOST_RANKS);
}

int64_t placement_room_in(int64_t memory)
{
    return memory / 10 * 9;
}

int64_t placement_room(Backend *backend)
{
    return placement_room_in(backend->available_memory(backend));
}
