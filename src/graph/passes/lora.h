/* LoRA (Hu et al., 2021), which graph_lora() adds to a forward graph. For a target weight W,
 *
 *     x W^T   becomes   x W^T + alpha / rank * dropout(x) A^T B^T,      A [rank, in], B [out, rank]
 *
 * rsLoRA (Kalajdzievski, 2023) divides by sqrt(rank) instead. */
#pragma once

#include <math.h>

#include "graph/params.h"

/* The weight of a linear layer. */
typedef struct {
    int64_t weight;   /* its index among the parameters */
    char module[100]; /* its name, less ".weight" */
    int64_t in, out;
    bool in_by_out; /* how it is stored: as GPT-2's are, not [out, in] */
} Linear;

typedef ARRAY(Linear) Linears;

/* {0} adapts nothing. */
typedef struct {
    int rank;
    double alpha, dropout;
    Linears targets;
    bool rank_stabilized;
} Lora;

typedef enum { FACTOR_A, FACTOR_B, FACTOR_COUNT } Factor;

/* Named and initialised as in PEFT. */
Param lora_factor(const Lora *lora, const Linear *target, Factor factor);

static inline float lora_scale(const Lora *lora)
{
    return (float)(lora->alpha / (lora->rank_stabilized ? sqrt(lora->rank) : lora->rank));
}
