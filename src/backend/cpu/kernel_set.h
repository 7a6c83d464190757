/* All that kernels/ offers, once for each instruction set that it is compiled for. */
#pragma once

#include "backend/backend.h"
#include "backend/cpu/team.h"

/* One op in progress. */
typedef struct {
    const Tensor *in, *out;
    const Attributes *attributes;
    Team *team;
    void *scratch;
    int64_t cache_bytes;
} Call;

typedef struct {
    void (*run)(const Call *call);
    int64_t (*scratch_bytes)(const Call *call); /* NULL if it needs none */
} Kernel;

typedef struct {
    const char *name;
    Kernel ops[OP_KIND_COUNT];
    /* Keeps this thread's multiply-add units as busy as they can be, and returns the floating-point operations done. */
    int64_t (*saturate)(int64_t rounds);
} KernelSet;

extern const KernelSet kernel_set_avx512, kernel_set_avx2, kernel_set_portable;

/* The set of that name if this processor runs it; for NULL, the best that it runs. */
const KernelSet *kernel_set_find(const char *name, Error *err);
