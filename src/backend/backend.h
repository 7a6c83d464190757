/* What the graph needs of a device: memory, and a way to run the ops of backend/op.h. */
#pragma once

#include "backend/op.h"
#include "base/error.h"

/* backend/link.h */
typedef struct Link Link;
typedef struct LinkId LinkId;

/* Is told of a device's fault as soon as it is found. */
typedef struct FaultWatcher FaultWatcher;
struct FaultWatcher {
    void (*notice)(FaultWatcher *self, const Error *fault);
};

/* Calls take effect in the order they are made, and only `download` waits for them. One thread makes them. */
typedef struct Backend Backend;
struct Backend {
    const char *device;          /* "cpu" or "gpu" */
    const char *instruction_set; /* with the build, what decides the rounding: "avx512" */
    bool fast_in_bf16;           /* it has hardware for BF16 matmuls */
    bool fast_in_int16;          /* its int16 matmuls are well ahead of F32; only a CPU has them */
    bool int16_activations;      /* set by the caller: a matmul by Q8_0 weights may round the other operand to int16 */
    int threads;
    int sharers; /* processes that share its memory, among which available_memory() divides it */

    /* Of a GPU. */
    const char *model;
    int gpu_count;          /* that this process could have chosen from */
    int gpu_number;         /* among those */
    uint64_t serial;        /* the same in every process that uses this one */
    bool has_older_kernels; /* it has hardware for BF16 and TF32, but this build has no code for that */
    bool has_tf32;
    bool tf32; /* set by the caller: matmuls and attention may round F32 operands to 10 bits of fraction */
    /* The signatures of the ops that graph/self_test.c has found right. Their number bounds its time. */
    uint64_t self_tests[96];
    int self_tests_passed;

    /* After a fault the device does no more work, and every download gives NaN. Call backend_check() before acting on
     * downloaded values. */
    Error fault;
    FaultWatcher *watcher; /* may be NULL */

    /* Zeroed and aligned to 64 bytes, or NULL if the device has no room. */
    void *(*allocate)(Backend *self, int64_t bytes);
    void (*release)(Backend *self, void *memory, int64_t bytes);
    int64_t (*available_memory)(Backend *self);

    void (*upload)(Backend *self, void *to, const void *host, int64_t bytes);
    void (*download)(Backend *self, void *host, const void *from, int64_t bytes);
    /* Within the device, between tensors of one size and of any one type. An absent `from` is zeros. */
    void (*copy)(Backend *self, Tensor from, Tensor to);

    /* Working memory that is enough for `op` and for the same op with fewer rows. It looks at no operand's contents. */
    int64_t (*scratch_bytes)(Backend *self, const Op *op);
    /* Allocates nothing. `scratch` is aligned to 64 bytes. */
    void (*run)(Backend *self, const Op *op, void *scratch);

    /* Floating-point operations a second that large matmuls of that kind are measured to reach, found in a few
     * milliseconds. For estimates shown to the user, never for a choice. */
    double (*measure_speed)(Backend *self, DType type, bool int16);

    /* Records a timestamp in the device's stream, like a CUDA event. Returns its number, from 0. */
    int64_t (*mark)(Backend *self);
    /* Waits, gives the seconds from the first mark to each, and forgets them. */
    void (*read_marks)(Backend *self, double *seconds);

    /* NULL if its memory is the host's, which MPI moves by itself. All ranks call join() together. */
    void (*new_link_id)(Backend *self, LinkId *link_id);
    Link *(*join)(Backend *self, const LinkId *link_id, int ranks, int rank);

    void (*close)(Backend *self);
};

static inline bool backend_check(const Backend *backend, Error *err)
{
    return backend->fault.kind == ERROR_NONE || failure(err, "%s", backend->fault.message);
}

/* `instruction_set` is "amx", "avx512bf16", "avx512vnni", "avx512", "avx2vnni", "avx2", "portable", or NULL for the
 * best that this processor runs. Sets of one vector width differ only in their 16-bit matmuls. */
Backend *cpu_backend_open(int threads, const char *instruction_set, Error *err);

static inline void backend_close(Backend *backend)
{
    backend->close(backend);
}
DEFINE_AUTO(Backend, backend_close)
