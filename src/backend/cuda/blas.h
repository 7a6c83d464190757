/* Matmuls, by cuBLASLt. */
#pragma once

#include <string>

#include "backend/cuda/context.h"

void blas_open(Context &context);
void blas_close(Context &context);
std::string blas_version();

/* As OP_MATMUL, but a and b have one type, the addend and the bias have c's, and no dimension is 0. */
struct Matmul {
    Tensor a, b, addend, bias, c;
    bool transpose_a, transpose_b;
};
/* Returns false, having done nothing, if cuBLASLt has no sound algorithm for it. A failure goes to the context. */
bool blas_matmul(const Context &context, const Matmul &p);
