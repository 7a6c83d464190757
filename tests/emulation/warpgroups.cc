/* By "Asynchronous Warpgroup Level Matrix Multiply-Accumulate" in the PTX manual, for the 128-byte swizzle alone. Each
 * warp works out its own 16 rows. */
#include "emulation/warpgroups.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "emulation/emulation.h"

namespace emulation
{
namespace
{

constexpr int LANES = 32, WARPGROUP = 4 * LANES, DEPTH = 16, MOST_COLS = 64;

struct Thread {
    std::vector<WarpgroupProduct> started;
    bool in_batch;
    int awaited;
} threads_of_block[1024];

/* Sixteen bytes of the matrix that a descriptor names. The swizzle is a function of the address. */
const uint16_t *piece_at(uint64_t descriptor, int row, int piece)
{
    REQUIRE(descriptor >> 46 == 1 << 16);
    size_t start = (descriptor & 0x3fff) * 16, eight_rows = (descriptor >> 32 & 0x3fff) * 16;
    REQUIRE(start % 1024 < 128); /* or else it would need a base offset */
    size_t address = start + row / 8 * eight_rows + row % 8 * 128 + piece * 16;
    const char *place = block_memory() + (address ^ (address >> 7 & 7) << 4);
    REQUIRE(is_in_block_memory(place, 16));
    return reinterpret_cast<const uint16_t *>(place);
}

float widened(uint32_t bits)
{
    return bits_as<float>(bits << 16);
}

struct Factors {
    float a[16][DEPTH], b[DEPTH][MOST_COLS];

    __attribute__((no_sanitize("address", "undefined"))) void read(const WarpgroupProduct *const *lanes, int first_row)
    {
        const WarpgroupProduct &p = *lanes[0];
        for (int lane = 0; lane < LANES; lane++) {
            REQUIRE(lanes[lane]->a_descriptor == p.a_descriptor && lanes[lane]->b_descriptor == p.b_descriptor);
            for (int i = 0; i < 8 && p.a_in_registers; i++)
                a[lane / 4 + i / 2 % 2 * 8][lane % 4 * 2 + i % 2 + i / 4 * 8] =
                    widened(lanes[lane]->a[i / 2] >> i % 2 * 16);
        }
        for (int piece = 0; piece < 16 * DEPTH / 8 && !p.a_in_registers; piece++)
            std::transform(piece_at(p.a_descriptor, first_row + piece / 2, piece % 2),
                           piece_at(p.a_descriptor, first_row + piece / 2, piece % 2) + 8, &a[piece / 2][piece % 2 * 8],
                           widened);
        int across = (p.a_in_registers ? p.cols : DEPTH) / 8;
        for (int piece = 0; piece < DEPTH * p.cols / 8; piece++) {
            int row = piece / across, col = piece % across * 8;
            const uint16_t *elements = piece_at(p.b_descriptor, row, piece % across);
            for (int i = 0; i < 8; i++)
                (p.a_in_registers ? b[row][col + i] : b[col + i][row]) = widened(elements[i]);
        }
    }

    /* The tensor cores' products are exact, and their sums are cut short rather than rounded. */
    __attribute__((no_sanitize("address", "undefined"))) void add_to(const WarpgroupProduct *const *lanes) const
    {
        double sums[16][MOST_COLS] = {};
        for (int row = 0; row < 16; row++)
            for (int k = 0; k < DEPTH; k++)
                for (int col = 0; col < MOST_COLS; col++)
                    sums[row][col] += (double)a[row][k] * b[k][col];
        for (int lane = 0; lane < LANES; lane++) {
            for (int i = 0; i < lanes[lane]->cols / 2; i++) {
                float &result = lanes[lane]->sums[i / 4][i % 4];
                double sum =
                    (lanes[lane]->adds ? result : 0) + sums[lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2];
                result = (float)bits_as<double>(bits_as<uint64_t>(sum) >> 29 << 29);
            }
        }
    }
};

void finish_products(void *const *operands)
{
    auto threads = reinterpret_cast<Thread *const *>(operands);
    int first_row = (int)(threads[0] - threads_of_block) % WARPGROUP / LANES * 16;
    for (size_t number = 0; number < threads[0]->started.size(); number++) {
        const WarpgroupProduct *lanes[LANES];
        for (int lane = 0; lane < LANES; lane++) {
            REQUIRE(threads[lane]->started.size() == threads[0]->started.size());
            lanes[lane] = &threads[lane]->started[number];
        }
        Factors factors = {};
        factors.read(lanes, first_row);
        factors.add_to(lanes);
    }
}

} // namespace

void open_warpgroup_batch()
{
    REQUIRE(compiled_for() == 90);
    threads_of_block[threadIdx.x].in_batch = true;
}

void start_warpgroup_product(const WarpgroupProduct &product)
{
    REQUIRE(threads_of_block[threadIdx.x].in_batch);
    threads_of_block[threadIdx.x].started.push_back(product);
}

void close_warpgroup_batch()
{
    threads_of_block[threadIdx.x].in_batch = false;
}

void await_warpgroup()
{
    Thread &thread = threads_of_block[threadIdx.x];
    REQUIRE(!thread.in_batch);
    join_warp(finish_products, &thread);
    thread.awaited += (int)thread.started.size();
    thread.started.clear();
}

void check_warpgroups(int threads)
{
    for (int first = 0; first < threads; first += LANES)
        REQUIRE(threads_of_block[first].started.empty() &&
                threads_of_block[first].awaited == threads_of_block[first / WARPGROUP * WARPGROUP].awaited);
    for (int first = 0; first < threads; first += LANES)
        threads_of_block[first].awaited = 0;
}

} // namespace emulation
