/* Hopper's wgmma. As on the GPU, a multiplication has no result until it is awaited. */
#pragma once

#include <cstdint>

namespace emulation
{

struct WarpgroupProduct {
    float (*sums)[4];
    int cols;
    bool adds;
    bool a_in_registers; /* and then b is not transposed: its rows lie along K */
    uint32_t a[4];
    uint64_t a_descriptor, b_descriptor;
};

void open_warpgroup_batch();
void start_warpgroup_product(const WarpgroupProduct &product);
void close_warpgroup_batch();
void await_warpgroup();

/* Called at each barrier, and as a block ends: nothing may be in flight, and a warpgroup's warps have all done the
 * same. */
void check_warpgroups(int threads);

} // namespace emulation
