#include "store/model/placement.h"

#include "backend/gpu.h"
#include "base/machine.h"
#include "base/words.h"

Backend *placement_backend(Device device, int64_t threads, const Mesh *mesh, Error *err)
{
    if (device == DEVICE_GPU)
        return gpu_backend_open(mesh ? (GpuRequest){mesh->host_rank, mesh->ranks > 1} : (GpuRequest){0}, err);
    if (threads == 0)
        threads = min64(max64(machine_cores() / (mesh ? mesh->core_sharers : 1), 1), MOST_THREADS);
    Backend *backend = cpu_backend_open((int)threads, getenv("PAWL_INSTRUCTION_SET"), err);
    if (backend && mesh)
        backend->sharers = mesh->host_ranks;
    return backend;
}

/* Only a GPU that the user asks for is insisted on: a run that began on one continues wherever it is started. */
static Backend *open_device(Settings *settings, const Mesh *mesh, Reporter *reporter, Error *err)
{
    Backend *gpu = settings->device == DEVICE_CPU ? NULL : placement_backend(DEVICE_GPU, 0, mesh, err);
    if (gpu)
        return gpu;
    if (settings->device == DEVICE_GPU && settings_given(settings, "device")) {
        error_prepend(err, "device=gpu cannot be used");
        error_append(err, "; device=cpu needs no card");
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

Backend *placement_choose(Settings *settings, const Mesh *mesh, Reporter *reporter, Error *err)
{
    Backend *backend = open_device(settings, mesh, reporter, err);
    if (backend) {
        settings_choose(settings, "device", json_new_string(backend->device));
        settings_choose(settings, "threads", json_new_integer(backend->threads));
    }
    return backend;
}

static bool choose_precision(Settings *settings, const Backend *backend, Error *err)
{
    const char *wish = getenv("PAWL_PRECISION");
    if (!wish || !*wish)
        wish = backend->fast_in_bf16 ? "bf16" : "fp32";
    if (!equal(wish, "fp32") && !equal(wish, "bf16"))
        return refuse(err, "PAWL_PRECISION is \"%s\", but must be fp32 or bf16", wish);
    settings_choose(settings, "precision", json_new_string(wish));
    return true;
}

bool placement_settle_precision(Settings *settings, Backend *backend, Reporter *reporter, Error *err)
{
    if (settings->precision == PRECISION_AUTO && !choose_precision(settings, backend, err))
        return false;
    bool in_bf16 = settings->precision == PRECISION_BF16, is_gpu = settings->device == DEVICE_GPU;
    bool lacks =
        in_bf16 ? is_gpu && !backend->fast_in_bf16 : settings->precision == PRECISION_TF32 && !backend->has_tf32;
    if (lacks)
        report_note(reporter, "precision: the %s has no %s, and computes in fp32", is_gpu ? backend->model : "CPU",
                    settings_text(settings, "precision"));
    else if (in_bf16 && !backend->fast_in_bf16)
        report_note(reporter, "precision: on %s, bf16 saves memory, but precision=fp32 is faster",
                    backend->instruction_set);
    backend->tf32 = backend->has_tf32 && settings->precision != PRECISION_FP32;
    if (lacks || !in_bf16)
        settings_choose(settings, "precision", json_new_string(backend->tf32 ? "tf32" : "fp32"));
    return true;
}

Backend *placement_open(Settings *settings, Reporter *reporter, Error *err)
{
    Backend *backend = placement_choose(settings, NULL, reporter, err);
    if (!backend)
        return NULL;
    Precision asked = settings->precision;
    backend->tf32 = backend->has_tf32 && asked != PRECISION_AUTO && asked != PRECISION_FP32;
    const char *used = backend->tf32 ? "tf32" : "fp32";
    if (asked == PRECISION_BF16)
        report_note(reporter, "precision: only training steps use bf16; this is computed in %s", used);
    else if (asked == PRECISION_TF32 && !backend->tf32)
        report_note(reporter, "precision: there is no tf32 here, so this is computed in fp32");
    settings_choose(settings, "precision", json_new_string(used));
    return backend;
}

int64_t placement_room_in(int64_t memory)
{
    return memory / 10 * 9;
}

int64_t placement_room(Backend *backend)
{
    return placement_room_in(backend->available_memory(backend));
}
