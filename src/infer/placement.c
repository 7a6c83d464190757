#include "infer/placement.h"

#include "base/machine.h"

Backend *placement_open(Settings *settings, Reporter *reporter, Error *err)
{
    if (settings->device == DEVICE_GPU) {
        refuse(err, "device=gpu, but this build of pawl has no GPU back end; use device=cpu");
        return NULL;
    }
    if (settings->precision == PRECISION_BF16 || settings->precision == PRECISION_TF32)
        report_note(reporter, "precision: this build computes in fp32 on the CPU");
    settings_choose(settings, "device", json_new_string("cpu"));
    settings_choose(settings, "precision", json_new_string("fp32"));
    if (settings->threads == 0)
        settings_choose(settings, "threads", json_new_integer(min64(machine_cores(), MOST_THREADS)));
    return cpu_backend_open((int)settings->threads, getenv("PAWL_INSTRUCTION_SET"), err);
}

int64_t placement_room(Backend *backend)
{
    return backend->available_memory(backend) / 10 * 9;
}
