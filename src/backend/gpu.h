/* NVIDIA's GPUs, through a plug-in, so that the same program runs where there is no driver. */
#pragma once

#include "backend/backend.h"

typedef struct {
    int host_rank; /* of this process among the ranks on its host, which decides its GPU */
    bool linked;   /* it will exchange tensors with other ranks */
} GpuRequest;

/* A refusal says what is missing. */
Backend *gpu_backend_open(GpuRequest request, Error *err);

/* Whether the machine has a GPU, usable or not, that the user has not hidden. */
bool gpu_is_fitted(void);

/* Where the plug-in is installed, or NULL. The caller frees it. */
char *gpu_plug_in_path(void);

/* What the plug-in exports, under the name pawl_gpu_plug_in. */
typedef struct {
    const char *version;
    uint64_t layout;
    Backend *(*open)(GpuRequest request, Error *err);
} GpuPlugIn;

/* Tells a plug-in that is left over from other sources of the same version. */
#define GPU_LAYOUT ((uint64_t)sizeof(Op) << 32 | sizeof(Backend) << 16 | OP_KIND_COUNT)
