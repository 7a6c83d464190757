/* Attention's forward pass. A block owns a tile of queries, and each row keeps a running softmax over the keys. */
#include "backend/cuda/kernels/attention.h"

struct Forward : Attention {
    Heads out, prior_out;
    View lse, prior_lse;

    explicit Forward(const Call &call)
        : Attention(call), out(call.out[ATTENTION_RESULT], options.heads),
          prior_out(call.in[ATTENTION_OUT], options.heads), lse(call.out[ATTENTION_RESULT_LSE]),
          prior_lse(call.in[ATTENTION_LSE])
    {
    }
};

/* What exponents are taken relative to: a row that has seen nothing yet must give 0, not NaN. */
static DEVICE float finite_peak(float peak)
{
    return peak == -INFINITY ? 0 : peak;
}

template <class Mma> struct Softmax : QueryTile<Mma, Forward> {
    using Tile = QueryTile<Mma, Forward>;
    using Logits = Patch<Mma::STEP>;
    using Tile::a, Tile::task, Tile::tiles, Tile::x, Tile::index;

    struct Shared {
        typename Tile::Common tiles;
        typename Tile::Extras extras;
    };

    float peak[2] = {-INFINITY, -INFINITY}, mass[2] = {}; /* the lane's part of the sum of 2^(score - peak) */
    Patch<Mma::WIDTH> weighed = {};

    DEVICE Softmax(const Forward &op, const Task &own) : Tile(op, own, shared_as<Shared>())
    {
    }

    DEVICE void prepare()
    {
    }

    DEVICE void load_outer(int slice)
    {
        this->load_queries(slice);
    }

    DEVICE void multiply(Logits &scores, int buffer)
    {
        Mma::matmul_nt(scores, tiles.q, tiles.k[buffer]);
    }

    /* Turns scores into weights, and brings what has been summed so far to the new peak. */
    DEVICE void to_weights(Logits &scores, Scaling scaling)
    {
        float top[2] = {scores.of[0][0], scores.of[0][2]}, offset[2], shrink[2];
        scores.each([&](float score, int half, int) { top[half] = fmaxf(top[half], score); });
        UNROLLED
        for (int half = 0; half < 2; half++) {
            top[half] = fmaxf(peak[half], fmaf(over_lanes<4>(top[half], Larger()), scaling.gain, scaling.offset));
            offset[half] = scaling.offset - finite_peak(top[half]);
            shrink[half] = power_of_two(peak[half] - finite_peak(top[half]));
            peak[half] = top[half];
            mass[half] *= shrink[half];
        }
        weighed.each([&](float &sum, int half, int) { sum *= shrink[half]; });
        scores.each([&](float &score, int half, int) {
            score = power_of_two(fmaf(score, scaling.gain, offset[half]));
            mass[half] += score;
        });
        pin(mass); /* or else it is summed after dropout, from a copy of the weights */
    }

    DEVICE void absorb(Logits &scores, int buffer, int at)
    {
        Mma::await(scores);
        Scaling scaling = this->apply_bias(scores, a.template apply_cap<Mma>(scores), buffer, at);
        this->apply_mask(at, -INFINITY, scores);
        to_weights(scores, scaling);
        this->apply_dropout(scores, at);
        Mma::matmul_nn(weighed, scores, tiles.v[buffer]);
        Mma::await(weighed);
    }

    /* The prior joins as one last key. */
    DEVICE void finish()
    {
        float own_share[2], prior_share[2];
        UNROLLED
        for (int half = 0; half < 2; half++) {
            bool exists = index(half) < x.queries;
            int row = x.first_query + index(half);
            float prior = a.prior_lse && exists   ? a.prior_lse.at(row, task.head) * LOG2_E
                          : a.options.extra_logit ? 0
                                                  : -INFINITY;
            float base = finite_peak(fmaxf(peak[half], prior)), own = power_of_two(peak[half] - base);
            float of_prior = power_of_two(prior - base), total = fmaf(over_lanes<4>(mass[half]), own, of_prior);
            float share = total == 0 ? 0 : reciprocal_of(total);
            own_share[half] = own * share, prior_share[half] = of_prior * share;
            if (exists && task.slice == 0 && lane_number() % 4 == 0)
                a.lse.at(row, task.head) = fmaf(base, (float)M_LN2, logf(total));
        }
        weighed.each([&](float &sum, int half, int) { sum *= own_share[half]; });
        if (a.prior_out.view) {
            Region prior = this->own_region(a.prior_out, task.slice);
            weighed.each([&](float &sum, int half, int col) {
                if (index(half) < x.queries && col < prior.cols)
                    sum += prior_share[half] * prior.view.load_one(x.first_query + index(half), prior.first_col + col);
            });
            __syncwarp(); /* the result may take the prior's place, and lanes store each other's columns */
        }
        store_patch<typename Mma::Element>(this->own_region(a.out, task.slice), weighed);
    }

    DEVICE void run()
    {
        sweep<Mma>(*this, this->keys);
        if (this->has_work())
            finish();
    }
};

template <class Mma> void attend(const Call &call, Forward a)
{
    int rows = a.q.view.rows;
    int64_t blocks = a.plan_blocks<Mma>(rows, a.usual_band<Mma>(rows), a.options.heads);
    launch_tiles<Mma, typename Softmax<Mma>::Shared>(call, blocks, [=] __device__ {
        a.for_each_task<Mma>(a.q_offsets, rows, [&](const Task &task) { Softmax<Mma>(a, task).run(); });
    });
}

struct ForwardTiles {
    using Hopper64 = HopperMma<128, 64, 64, 2>;
    using Hopper128 = HopperMma<64, 128, 64, 2>;
    using Ampere64 = Bf16Mma<64, 64, 3>;
    using General = Bf16Mma<128, 32, 2, true>;
};

void run_attention(Call &call)
{
    Forward a(call);
    choose_mma<ForwardTiles>(call, a, [&](auto mma) { attend<decltype(mma)>(call, a); });
}
