/* Device memory is mapped between guard pages, and locked whenever the host's own code runs. */
#include <algorithm>
#include <cstring>
#include <sys/mman.h>

#include "emulation/emulation.h"

using namespace emulation;

namespace
{

constexpr size_t PAGE = 4096, ALIGNMENT = 256;

using Allocations = std::map<char *, size_t, std::greater<>>;
Allocations on_device, pinned;
int users;

bool holds(const Allocations &allocations, const void *start, size_t bytes)
{
    auto found = allocations.lower_bound(static_cast<const char *>(start));
    return found != allocations.end() && static_cast<const char *>(start) + bytes <= found->first + found->second;
}

size_t rounded(size_t bytes, size_t multiple)
{
    return (bytes + multiple - 1) / multiple * multiple;
}

char *first_page(char *start)
{
    return start - reinterpret_cast<uintptr_t>(start) % PAGE;
}

void protect_all(int protection)
{
    for (auto [start, bytes] : on_device)
        REQUIRE(mprotect(first_page(start), rounded(bytes, PAGE), protection) == 0);
}

size_t total_bytes()
{
    return setting("EMULATED_MEGABYTES", 4096) << 20;
}

size_t free_bytes()
{
    size_t left = total_bytes();
    for (auto [start, bytes] : on_device)
        left -= bytes;
    return left;
}

size_t extent(size_t pitch, size_t width, size_t height)
{
    return (height - 1) * pitch + width;
}

} // namespace

bool emulation::is_on_device(const void *start, size_t bytes)
{
    return holds(on_device, start, bytes);
}

bool emulation::is_pinned(const void *start, size_t bytes)
{
    return holds(pinned, start, bytes);
}

MemoryInUse::MemoryInUse()
{
    if (users++ == 0)
        protect_all(PROT_READ | PROT_WRITE);
}

MemoryInUse::~MemoryInUse()
{
    if (--users == 0)
        protect_all(PROT_NONE);
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    *free = free_bytes(), *total = total_bytes();
    return broken;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    constexpr size_t MOST_POISONED = 1 << 20;
    REQUIRE(!is_capturing() && size > 0);
    counts["allocations"]++;
    if (broken || size > free_bytes())
        return broken ? broken : cudaErrorMemoryAllocation;
    size_t pages = rounded(size, PAGE);
    void *mapped = mmap(nullptr, pages + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(mapped != MAP_FAILED);
    char *start = static_cast<char *>(mapped) + PAGE + pages - rounded(size, ALIGNMENT);
    on_device[start] = size;
    MemoryInUse in_use;
    *devPtr = memset(start, 0xff, std::min(size, MOST_POISONED));
    return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr)
{
    char *start = static_cast<char *>(devPtr);
    if (start) {
        REQUIRE(on_device.count(start));
        drain_all();
        munmap(first_page(start) - PAGE, rounded(on_device[start], PAGE) + 2 * PAGE);
        on_device.erase(start);
    }
    return broken;
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags)
{
    REQUIRE(flags == cudaHostAllocDefault);
    *pHost = malloc(size);
    pinned[static_cast<char *>(*pHost)] = size;
    return broken;
}

cudaError_t cudaFreeHost(void *ptr)
{
    drain_all();
    REQUIRE(!ptr || pinned.erase(static_cast<char *>(ptr)));
    free(ptr);
    return broken;
}

cudaError_t cudaMemcpy2DAsync(void *dst, size_t dpitch, const void *src, size_t spitch, size_t width, size_t height,
                              cudaMemcpyKind kind, cudaStream_t stream)
{
    REQUIRE(width > 0 && height > 0 && width <= dpitch && width <= spitch && std::max(dpitch, spitch) <= INT32_MAX);
    REQUIRE(is_on_device(dst, extent(dpitch, width, height)) == (kind != cudaMemcpyDeviceToHost));
    /* A copy from memory that is not pinned would make the host wait. */
    REQUIRE((kind == cudaMemcpyHostToDevice ? is_pinned : is_on_device)(src, extent(spitch, width, height)));
    return enqueue(stream, [=] {
        for (size_t row = 0; row < height; row++)
            memcpy(static_cast<char *>(dst) + row * dpitch, static_cast<const char *>(src) + row * spitch, width);
    });
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind, cudaStream_t stream)
{
    if (kind == cudaMemcpyDeviceToHost)
        counts["last_download"] = counts["waits"] + 1; /* the wait that ends it */
    return cudaMemcpy2DAsync(dst, count, src, count, count, 1, kind, stream);
}

cudaError_t cudaMemset2DAsync(void *devPtr, size_t pitch, int value, size_t width, size_t height, cudaStream_t stream)
{
    REQUIRE(width > 0 && height > 0 && width <= pitch && is_on_device(devPtr, extent(pitch, width, height)));
    return enqueue(stream, [=] {
        for (size_t row = 0; row < height; row++)
            memset(static_cast<char *>(devPtr) + row * pitch, value, width);
    });
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    return cudaMemset2DAsync(devPtr, count, value, count, 1, stream);
}
