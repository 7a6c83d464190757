#include "backend/cpu/kernels/gemm_tiles.h"

void gemm(const Gemm *args)
{
    multiply_tiles(false, args);
}
