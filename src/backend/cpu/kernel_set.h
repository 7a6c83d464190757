/* All that kernels/ offers, once for each instruction set that it is compiled for. */
#pragma once

#include "backend/backend.h"
#include "backend/cpu/team.h"

/* The product of BF16 blocks, for which some processors have a unit of their own. */
typedef struct PairProduct PairProduct;
typedef void PairMultiplier(const PairProduct *product);
PairMultiplier multiply_pairs_amx, multiply_pairs_avx512bf16;
PairMultiplier multiply_pairs_avx512, multiply_pairs_avx2, multiply_pairs_portable;

/* One op in progress. */
typedef struct {
    const Tensor *in, *out;
    const Attributes *attributes;
    Team *team;
    void *scratch;
    int64_t cache_bytes;
    PairMultiplier *multiply_pairs;
} Call;

typedef struct {
    void (*run[OP_KIND_COUNT])(const Call *call);
    int64_t (*scratch_bytes[OP_KIND_COUNT])(const Call *call); /* NULL if the op needs none */
    /* Keeps this thread's multiply-add units as busy as they can be, and returns the floating-point operations done. */
    int64_t (*saturate)(int64_t rounds);
} KernelSet;

extern const KernelSet kernel_set_avx512, kernel_set_avx2, kernel_set_portable;

typedef struct {
    const char *name;
    const KernelSet *kernels;
    PairMultiplier *multiply_pairs;
    bool (*is_usable)(void), (*is_fast_in_bf16)(void);
} InstructionSet;

/* The set of that name if this processor runs it; for NULL, the best that it runs. */
const InstructionSet *instruction_set_find(const char *name, Error *err);
