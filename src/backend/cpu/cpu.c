/* The CPU back end: device memory is the process's own, and an op is done by the time run() returns. */
#include <string.h>

#include "backend/cpu/host.h"
#include "backend/cpu/kernel_set.h"
#include "base/machine.h"
#include "base/memory.h"

typedef struct {
    Backend backend;
    const InstructionSet *set;
    ThreadPool *pool;
    int64_t cache_bytes;
    ARRAY(double) marks;
} Cpu;

static void *cpu_allocate(Backend *self, int64_t bytes)
{
    (void)self;
    return pages_map(bytes);
}

static void cpu_release(Backend *self, void *memory, int64_t bytes)
{
    (void)self;
    pages_unmap(memory, bytes);
}

static int64_t cpu_available_memory(Backend *self)
{
    return machine_available_memory(self->sharers);
}

static void cpu_copy_bytes(Backend *self, void *to, const void *from, int64_t bytes)
{
    (void)self;
    if (bytes > 0)
        memcpy(to, from, bytes);
}

static void cpu_copy(Backend *self, Tensor from, Tensor to)
{
    (void)self;
    int64_t size = dtype_size(to.type);
    for (int64_t row = 0; row < to.rows && from.data != to.data; row++) {
        char *place = (char *)to.data + row * to.stride * size;
        if (from.data)
            memcpy(place, (char *)from.data + row * from.stride * size, to.cols * size);
        else
            memset(place, 0, to.cols * size);
    }
}

static Call call_of(const Cpu *cpu, const Op *op, void *scratch)
{
    return (Call){op->in,
                  op->out,
                  &op->attributes,
                  cpu->pool,
                  scratch,
                  cpu->cache_bytes,
                  cpu->set->gemm_bf16,
                  cpu->set->gemm_int16,
                  .matmul_q8 = cpu->backend.int16_activations ? cpu->set->matmul_q8 : NULL};
}

static int64_t cpu_scratch_bytes(Backend *self, const Op *op)
{
    const Cpu *cpu = (Cpu *)self;
    const KernelSet *kernels = cpu->set->kernels;
    Call call = call_of(cpu, op, NULL);
    return kernels->scratch_bytes[op->kind] ? kernels->scratch_bytes[op->kind](&call) : 0;
}

static void cpu_run(Backend *self, const Op *op, void *scratch)
{
    const Cpu *cpu = (Cpu *)self;
    Call call = call_of(cpu, op, scratch);
    uint64_t callers_mode = float_mode_enter();
    cpu->set->kernels->run[op->kind](&call);
    float_mode_leave(callers_mode);
}

/* The best of a few matmuls, the first of which also brings in the pages and wakes the threads. */
static double cpu_measure_speed(Backend *self, DType type, bool int16)
{
    enum { SIDE = 256, TRIES = 4 };
    int64_t rows = SIDE * (int64_t)self->threads, bytes = (SIDE + 2 * rows) * SIDE * (int64_t)sizeof(float);
    AUTO_FREE float *memory = allocate(bytes, 1);
    Tensor weight = {memory, SIDE, SIDE, SIDE, type};
    Tensor x = {memory + SIDE * SIDE, rows, SIDE, SIDE, type};
    Tensor y = {memory + (SIDE + rows) * SIDE, rows, SIDE, SIDE, type};
    Op matmul = {OP_MATMUL, .in = {x, weight}, .out = {y}, .attributes = {.int16 = int16, .matmul.transpose_b = true}};
    double best = 0;
    for (int i = 0; i < TRIES; i++) {
        double start = machine_seconds();
        cpu_run(self, &matmul, NULL);
        double speed = 2.0 * rows * SIDE * SIDE / (machine_seconds() - start);
        best = speed > best ? speed : best;
    }
    return best;
}

static int64_t cpu_mark(Backend *self)
{
    Cpu *cpu = (Cpu *)self;
    ARRAY_PUSH(&cpu->marks, machine_seconds());
    return cpu->marks.count - 1;
}

static void cpu_read_marks(Backend *self, double *seconds)
{
    Cpu *cpu = (Cpu *)self;
    for (int64_t i = 0; i < cpu->marks.count; i++)
        seconds[i] = cpu->marks.items[i] - cpu->marks.items[0];
    cpu->marks.count = 0;
}

static void cpu_close(Backend *self)
{
    free(((Cpu *)self)->marks.items);
    pool_stop(((Cpu *)self)->pool);
    free(self);
}

Backend *cpu_backend_open(int threads, const char *instruction_set, Error *err)
{
    assert(threads > 0);
    const InstructionSet *set = instruction_set_find(instruction_set, err);
    ThreadPool *pool = set ? pool_start(threads, err) : NULL;
    if (!pool)
        return NULL;
    Cpu *cpu = NEW(Cpu);
    cpu->set = set;
    cpu->pool = pool;
    cpu->cache_bytes = core_cache_bytes();
    cpu->backend = (Backend){
        .device = "cpu",
        .instruction_set = set->name,
        .fast_in_bf16 = set->is_fast_in_bf16(),
        .fast_in_int16 = set->is_fast_in_int16(),
        .threads = threads,
        .sharers = 1,
        .allocate = cpu_allocate,
        .release = cpu_release,
        .available_memory = cpu_available_memory,
        .upload = cpu_copy_bytes,
        .download = cpu_copy_bytes,
        .copy = cpu_copy,
        .scratch_bytes = cpu_scratch_bytes,
        .run = cpu_run,
        .measure_speed = cpu_measure_speed,
        .mark = cpu_mark,
        .read_marks = cpu_read_marks,
        .close = cpu_close,
    };
    return &cpu->backend;
}
