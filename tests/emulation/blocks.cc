/* A block's threads, as fibers on one processor thread. Each runs until it needs another, and each warp until the next
 * barrier, so whatever a missing barrier could let happen does. Every other launch and block goes in reverse. */
#include <cstring>
#include <memory>
#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>
#include <vector>
#include <xmmintrin.h>

#include "emulation/emulation.h"
#include "emulation/warpgroups.h"

#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

uint3 threadIdx, blockIdx;

/* swapcontext() makes a system call, which would take most of the time. */
extern "C" void switch_stack(void **own, void *other);
asm(R"(
    .pushsection .text
    .hidden switch_stack
    .globl switch_stack
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

namespace emulation
{
namespace
{

constexpr int LANES = 32, MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = 256 << 10;

enum State { RUNNING, AT_WARP, AT_BARRIER, ENDED };

struct Copy {
    void *to;
    const void *from; /* or NULL, for zeros */
    size_t bytes;
};

struct Fiber {
    const void *stack;
    size_t stack_bytes;
    void *top; /* while it is not running */
    State state;
    WarpInstruction instruction;
    std::vector<Copy> copies;
};

Fiber fibers[MOST_THREADS], scheduler;
void *operands_of[MOST_THREADS];
const std::function<void()> *kernel_body;
char *shared_memory;
size_t shared_bytes;
std::map<const void *, size_t> shared_allowed;

void pass(Fiber &from, Fiber &to)
{
    void *fake_stack = nullptr;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
    switch_stack(&from.top, to.top);
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(fake_stack, &from == &scheduler ? nullptr : &scheduler.stack,
                                        &from == &scheduler ? nullptr : &scheduler.stack_bytes);
}

void pause_as(State state)
{
    fibers[threadIdx.x].state = state;
    pass(fibers[threadIdx.x], scheduler);
}

/* A fiber serves the same thread of every block of every launch. */
[[noreturn]] void serve()
{
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_bytes);
    for (;;) {
        (*kernel_body)();
        REQUIRE(fibers[threadIdx.x].copies.empty());
        pause_as(ENDED);
    }
}

void resume(int thread)
{
    Fiber &fiber = fibers[thread];
    if (!fiber.stack) {
        void *stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(stack != MAP_FAILED);
        /* Staggered, or all would fight over the same lines of the cache. Then six registers, serve() and its caller.
         */
        void **top = reinterpret_cast<void **>(static_cast<char *>(stack) + STACK_BYTES - thread % 64 * 576) - 8;
        top[6] = reinterpret_cast<void *>(serve);
        fiber.stack = stack, fiber.stack_bytes = STACK_BYTES, fiber.top = top;
    }
    threadIdx = {(unsigned)thread, 0, 0};
    pass(scheduler, fiber);
}

/* Returns whether any of its lanes is at the block's barrier. */
bool run_warp(int first, bool reversed)
{
    for (;;) {
        int in_state[ENDED + 1] = {};
        for (int i = 0; i < LANES; i++) {
            int thread = first + (reversed ? LANES - 1 - i : i);
            if (fibers[thread].state != ENDED)
                resume(thread);
            in_state[fibers[thread].state]++;
        }
        if (in_state[AT_WARP] == 0)
            return in_state[AT_BARRIER] > 0;
        for (int thread = first; thread < first + LANES; thread++)
            REQUIRE(fibers[thread].state == AT_WARP && fibers[thread].instruction == fibers[first].instruction);
        fibers[first].instruction(operands_of + first);
    }
}

void run_block(int threads, bool reversed)
{
    memset(shared_memory, 0xff, shared_bytes);
    for (int thread = 0; thread < threads; thread++)
        fibers[thread].state = RUNNING;
    for (bool at_barrier = true; at_barrier;) {
        at_barrier = false;
        for (int first = 0; first < threads; first += LANES)
            at_barrier |= run_warp(reversed ? threads - LANES - first : first, reversed);
        for (int thread = 0; thread < threads && at_barrier; thread++)
            REQUIRE(fibers[thread].state == AT_BARRIER);
        check_warpgroups(threads);
    }
}

void run_grid(const cudaLaunchConfig_t &config, const std::function<void()> &thread)
{
    static bool reversed;
    reversed = !reversed;
    constexpr std::align_val_t ALIGNMENT{1024};
    shared_memory = static_cast<char *>(operator new(config.dynamicSmemBytes, ALIGNMENT));
    shared_bytes = config.dynamicSmemBytes, kernel_body = &thread;
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040); /* as -ftz=true does, it takes what is too small for a normal number as 0 */
    for (unsigned block = 0; block < config.gridDim.x; block++) {
        blockIdx = {reversed ? config.gridDim.x - 1 - block : block, 0, 0};
        run_block((int)config.blockDim.x, reversed == (block % 2 == 0));
    }
    _mm_setcsr(mode);
    operator delete(shared_memory, ALIGNMENT);
}

/* From the table of compute capabilities in the programming guide. */
size_t most_shared_memory()
{
    int c = capability();
    return 1024 * (c == 70 ? 96 : c == 75 ? 64 : c == 80 ? 163 : c == 90 || c == 100 ? 227 : 99);
}

} // namespace

cudaError_t launch(const cudaLaunchConfig_t &config, const void *kernel, std::function<void()> thread)
{
    REQUIRE(config.gridDim.x >= 1 && config.gridDim.x <= INT32_MAX && config.gridDim.y == 1 && config.gridDim.z == 1);
    REQUIRE(config.blockDim.x % LANES == 0 && config.blockDim.x - 1 < MOST_THREADS && config.numAttrs == 0);
    REQUIRE(config.dynamicSmemBytes <= (shared_allowed.count(kernel) ? shared_allowed[kernel] : 48 << 10));
    return enqueue_launch(config.stream, [config, body = std::move(thread)] { run_grid(config, body); });
}

char *block_memory()
{
    return shared_memory;
}

bool is_in_block_memory(const void *start, size_t bytes)
{
    return start >= shared_memory && static_cast<const char *>(start) + bytes <= shared_memory + shared_bytes;
}

void await_block()
{
    pause_as(AT_BARRIER);
}

void join_warp(WarpInstruction instruction, void *operands)
{
    fibers[threadIdx.x].instruction = instruction;
    operands_of[threadIdx.x] = operands;
    pause_as(AT_WARP);
}

/* The copy may land at any time until it is awaited: here the old contents go at once, and the new come last. */
void start_copy(void *to, const void *from, size_t bytes)
{
    REQUIRE((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % bytes == 0);
    REQUIRE(is_in_block_memory(to, bytes) && (!from || is_on_device(from, bytes)));
    memset(to, 0xff, bytes);
    fibers[threadIdx.x].copies.push_back({to, from, bytes});
}

void await_copies()
{
    for (const Copy &copy : fibers[threadIdx.x].copies)
        copy.from ? memcpy(copy.to, copy.from, copy.bytes) : memset(copy.to, 0, copy.bytes);
    fibers[threadIdx.x].copies.clear();
}

} // namespace emulation

cudaError_t cudaFuncSetAttribute(const void *func, cudaFuncAttribute attr, int value)
{
    REQUIRE(attr == cudaFuncAttributeMaxDynamicSharedMemorySize && (size_t)value <= emulation::most_shared_memory());
    REQUIRE((size_t)value >= emulation::shared_allowed[func]); /* or a graph could be left with too little */
    emulation::shared_allowed[func] = value;
    return emulation::broken;
}
