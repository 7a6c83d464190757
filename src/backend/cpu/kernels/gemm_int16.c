/* The int16 GEMM. It has a file to itself because it is built once more for each width of VNNI. */
#include "backend/cpu/kernels/gemm_tiles.h"

void PER_UNIT(gemm_int16)(const Gemm *args)
{
    multiply_tiles(true, args);
}
