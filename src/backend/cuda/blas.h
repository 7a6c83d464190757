/* Matmuls, by cuBLASLt. */
#pragma once

#include <string>

#include "backend/cuda/card.h"

void blas_open(Card &card);
void blas_close(Card &card);
std::string blas_version();

/* As OP_MATMUL, but a and b have one type, the addend and the bias have c's, and no dimension is 0. */
struct Matmul {
    Tensor a, b, addend, bias, c;
    bool transpose_a, transpose_b;
};
void blas_matmul(const Card &card, const Matmul &matmul);
