/* The GPUs that the emulated machine has. */
#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "emulation/emulation.h"

using namespace emulation;

int emulation::current_gpu;
cudaError_t emulation::broken;
std::map<std::string, int64_t> emulation::counts;

static struct CountsWriter {
    ~CountsWriter()
    {
        const char *path = getenv("EMULATED_COUNTS"), *before = "{";
        FILE *file = path && !counts.empty() && is_faulty_gpu() ? fopen(path, "w") : nullptr;
        if (!file)
            return;
        for (const auto &[name, count] : counts) {
            fprintf(file, "%s\"%s\": %lld", before, name.c_str(), (long long)count);
            before = ", ";
        }
        fputs("}\n", file);
        fclose(file);
    }
} counts_writer;

void emulation::violation(const char *rule, const char *file, int line)
{
    fprintf(stderr, "%s:%d: a real GPU would need %s\n", file, line, rule);
    abort();
}

int64_t emulation::setting(const char *name, int64_t usual)
{
    const char *text = getenv(name);
    return text ? strtoll(text, nullptr, 10) : usual;
}

bool emulation::is_faulty_gpu()
{
    return current_gpu == setting("EMULATED_FAULTY_GPU", 0);
}

static int chosen_capability, loaded_architecture;

int emulation::capability()
{
    return chosen_capability;
}

int emulation::compiled_for()
{
    return loaded_architecture;
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    *driverVersion = (int)setting("EMULATED_DRIVER", CUDART_VERSION);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    chosen_capability = (int)setting("EMULATED_CAPABILITY", 90);
    int target = std::min(chosen_capability, (int)setting("EMULATED_BUILT_FOR", chosen_capability));
    loaded_architecture = target == 90 && chosen_capability == 90 ? 90 : std::min(target, 80);
    *count = (int)setting("EMULATED_GPUS", 1);
    if (setting("EMULATED_DRIVER", CUDART_VERSION) / 1000 < CUDART_VERSION / 1000)
        return cudaErrorInsufficientDriver;
    return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device)
{
    current_gpu = device;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device)
{
    REQUIRE(device >= 0 && device < setting("EMULATED_GPUS", 1));
    *prop = {};
    snprintf(prop->name, sizeof prop->name, "emulated GPU");
    prop->uuid.bytes[0] = (char)device;
    prop->major = capability() / 10, prop->minor = capability() % 10;
    prop->multiProcessorCount = 2;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attr, const void *func)
{
    REQUIRE(func);
    *attr = {};
    attr->ptxVersion = compiled_for();
    attr->binaryVersion = capability();
    return broken;
}

cudaError_t cudaGetLastError()
{
    return broken;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorECCUncorrectable   ? "uncorrectable ECC error encountered"
           : error == cudaErrorMemoryAllocation ? "out of memory"
                                                : "unknown error";
}
