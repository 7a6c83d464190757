#include "backend/gpu.h"

#include <dlfcn.h>
#include <string.h>

#include "base/installation.h"
#include "base/memory.h"
#include "base/platform.h"
#include "pawl.h"

static const char DRIVER[] = "libcuda.so.1", PLUG_IN[] = "pawl-cuda.so";

char *gpu_plug_in_path(void)
{
    /* In a build folder, from the installed library, and from the installed program. */
    static const char *const places[] = {".", "pawl", PAWL_PLUG_INS_FROM_PROGRAM};
    char *found = NULL;
    for (size_t i = 0; !found && i < COUNT_OF(places); i++) {
        AUTO_FREE char *path = string_format("%s/%s", places[i], PLUG_IN);
        found = installed_file(path);
    }
    return found;
}

/* Nothing is unloaded again: NVIDIA's libraries leave threads and exit handlers behind. */
static const GpuPlugIn *load_plug_in(Error *err)
{
    /* The driver first, since the plug-in brings half a gigabyte of cuBLASLt with it. */
    if (!dlopen(DRIVER, RTLD_LAZY)) {
        refuse(err, "NVIDIA's driver is not installed (%s)", dlerror());
        return NULL;
    }
    AUTO_FREE char *path = gpu_plug_in_path();
    if (!path) {
        refuse(err, "this pawl has no %s, which is built only where nvcc is on the PATH", PLUG_IN);
        return NULL;
    }
    void *library = dlopen(path, RTLD_NOW);
    const GpuPlugIn *plug_in = library ? dlsym(library, "pawl_gpu_plug_in") : NULL;
    if (!plug_in)
        refuse(err, "%s does not load (%s)", path, dlerror());
    else if (strcmp(plug_in->version, pawl_version()) != 0 || plug_in->layout != GPU_LAYOUT)
        refuse(err, "%s belongs to another build of pawl", path);
    else
        return plug_in;
    return NULL;
}

Backend *gpu_backend_open(GpuRequest request, Error *err)
{
    const GpuPlugIn *plug_in = load_plug_in(err);
    return plug_in ? plug_in->open(request, err) : NULL;
}

/* The bus shows a GPU that has no driver, and the driver one that a virtual machine hides from the bus. */
bool gpu_is_fitted(void)
{
    enum { NVIDIA = 0x10de };
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (!*visible || strcmp(visible, "-1") == 0))
        return false;
    return platform_has_gpu_of(NVIDIA) || dlopen(DRIVER, RTLD_LAZY);
}
