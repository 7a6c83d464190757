/* Attention's gradient takes two kernels, so that no sum is shared between blocks: one owns queries and forms dq and
 * the bias's gradient, and the other owns keys and forms dk and dv. Each works the probabilities out again:
 *
 *     p = exp(score - lse)     dscore = p * (dropout * d_out.v - delta)     delta = d_out.out - d_lse */
#pragma once

#include "backend/cuda/kernels/attention.h"

struct Backward : Attention {
    Heads out, d_out, dq, dk, dv;
    View lse, d_lse;
    float2 *statistics; /* [heads, queries] of lse, in base 2, and delta: from the first kernel to the second */

    explicit Backward(Call &call)
        : Attention(call), out(call.in[ATTENTION_OUT], options.heads), d_out(call.in[ATTENTION_D_OUT], options.heads),
          dq(call.out[ATTENTION_DQ], options.heads), dk(call.out[ATTENTION_DK], kv_heads),
          dv(call.out[ATTENTION_DV], kv_heads), lse(call.in[ATTENTION_LSE]), d_lse(call.in[ATTENTION_D_LSE]),
          statistics(call.take<float2>((int64_t)options.heads * q.view.rows))
    {
    }

    DEVICE float2 *statistics_of(const Example &x, int head, int query) const
    {
        return &statistics[(int64_t)head * q.view.rows + x.first_query + query];
    }

    /* A query past the example's end has the probability 0 for every key, and needs no mask. */
    static DEVICE float2 no_query()
    {
        return {INFINITY, 0};
    }

    /* `capped` is what apply_cap() left. */
    template <class Mma> DEVICE void pass_through_cap(Patch<Mma::STEP> &d_scores, Patch<Mma::STEP> &capped) const
    {
        if (Mma::GENERAL && options.cap != 0)
            d_scores.each_with(capped, [](float &d_score, float t, int, int) { d_score *= fmaf(-t, t, 1); });
    }
};

/* They start as q.k and d_out.v, and end as p and dscore. */
template <int Step> struct LogitsAndGradients {
    Patch<Step> scores, d_scores;
};

void pass_to_keys(const Call &call, const Backward &a);
