#include "infer/placement.h"

#include "base/machine.h"

bool placement_settle(Settings *settings, Reporter *reporter, Error *err)
{
    if (settings->device == DEVICE_GPU)
        return refuse(err, "device=gpu, but this build of pawl has no GPU back end; use device=cpu");
    if (settings->precision == PRECISION_BF16 || settings->precision == PRECISION_TF32)
        report_note(reporter, "precision: this build computes in fp32 on the CPU");
    settings_choose(settings, "device", json_new_string("cpu"));
    settings_choose(settings, "precision", json_new_string("fp32"));
    return true;
}

Backend *placement_backend(int64_t threads, int core_sharers, Error *err)
{
    if (threads == 0)
        threads = min64(max64(machine_cores() / core_sharers, 1), MOST_THREADS);
    return cpu_backend_open((int)threads, getenv("PAWL_INSTRUCTION_SET"), err);
}

Backend *placement_open(Settings *settings, Reporter *reporter, Error *err)
{
    Backend *backend = placement_settle(settings, reporter, err) ? placement_backend(settings->threads, 1, err) : NULL;
    if (backend)
        settings_choose(settings, "threads", json_new_integer(backend->threads));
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
