/* The instructions that a warp carries out as one. Each matrix is put together from the lanes by the PTX manual's
 * formulas for its fragments, in which groupID is lane / 4 and threadID_in_group is lane % 4. */
#include <cmath>

#include "emulation/emulation.h"

namespace emulation
{

constexpr int LANES = 32;

void synchronise(void *const *)
{
}

void shuffle(void *const *operands)
{
    auto lanes = reinterpret_cast<Shuffle *const *>(operands);
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane]->taken = lanes[lanes[lane]->from]->given;
}

static void load_matrices(void *const *operands, bool transposed)
{
    auto lanes = reinterpret_cast<MatrixLoad *const *>(operands);
    REQUIRE(capability() >= 75);
    for (int lane = 0; lane < LANES; lane++)
        REQUIRE(reinterpret_cast<uintptr_t>(lanes[lane]->row) % 16 == 0 && is_in_block_memory(lanes[lane]->row, 16));
    for (int lane = 0; lane < LANES; lane++) {
        for (int matrix = 0; matrix < 4; matrix++) {
            auto element = [&](int row, int col) -> uint32_t {
                return transposed ? lanes[8 * matrix + col]->row[row] : lanes[8 * matrix + row]->row[col];
            };
            lanes[lane]->matrices[matrix] = element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
        }
    }
}

void load_matrices(void *const *operands)
{
    load_matrices(operands, false);
}

void load_matrices_transposed(void *const *operands)
{
    load_matrices(operands, true);
}

template <int Depth> struct Factors {
    float a[16][Depth], b[Depth][8];

    /* The tensor cores' products are exact, and their sums are cut short rather than rounded. */
    __attribute__((no_sanitize("address", "undefined"))) void add_to(MatrixProduct *const *lanes) const
    {
        REQUIRE(compiled_for() >= 80);
        double sums[16][8] = {};
        for (int row = 0; row < 16; row++)
            for (int k = 0; k < Depth; k++)
                for (int col = 0; col < 8; col++)
                    sums[row][col] += (double)a[row][k] * b[k][col];
        for (int lane = 0; lane < LANES; lane++) {
            for (int i = 0; i < 4; i++) {
                double sum = lanes[lane]->sum[i] + sums[lane / 4 + (i < 2 ? 0 : 8)][lane % 4 * 2 + (i & 1)];
                lanes[lane]->sum[i] = (float)bits_as<double>(bits_as<uint64_t>(sum) >> 29 << 29);
            }
        }
    }
};

void multiply_bf16(void *const *operands)
{
    auto lanes = reinterpret_cast<MatrixProduct *const *>(operands);
    auto element = [](const uint32_t *registers, int i) {
        return bits_as<float>(registers[i / 2] >> i % 2 * 16 << 16);
    };
    Factors<16> factors;
    for (int lane = 0; lane < LANES; lane++) {
        int group = lane / 4, thread = lane % 4;
        for (int i = 0; i < 8; i++)
            factors.a[i < 2 || (i >= 4 && i < 6) ? group : group + 8][thread * 2 + (i & 1) + (i < 4 ? 0 : 8)] =
                element(lanes[lane]->a, i);
        for (int i = 0; i < 4; i++)
            factors.b[thread * 2 + (i & 1) + (i < 2 ? 0 : 8)][group] = element(lanes[lane]->b, i);
    }
    factors.add_to(lanes);
}

void multiply_tf32(void *const *operands)
{
    auto lanes = reinterpret_cast<MatrixProduct *const *>(operands);
    auto element = [](uint32_t bits) { return bits_as<float>(bits >> 13 << 13); };
    Factors<8> factors;
    for (int lane = 0; lane < LANES; lane++) {
        int group = lane / 4, thread = lane % 4;
        for (int i = 0; i < 4; i++)
            factors.a[i == 0 || i == 2 ? group : group + 8][i < 2 ? thread : thread + 4] = element(lanes[lane]->a[i]);
        for (int i = 0; i < 2; i++)
            factors.b[i == 0 ? thread : thread + 4][group] = element(lanes[lane]->b[i]);
    }
    factors.add_to(lanes);
}

uint16_t bf16_of(float x)
{
    auto bits = bits_as<uint32_t>(x);
    return std::isnan(x) ? 0x7fff : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* Ties go away from zero. */
uint32_t tf32_of(float x)
{
    return std::isnan(x) ? 0x7fffe000 : (bits_as<uint32_t>(x) + 0x1000) >> 13 << 13;
}

} // namespace emulation
