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

template <class Mma> struct Softmax {
    static constexpr int STEP = Mma::STEP, WIDTH = Mma::WIDTH;
    using Logits = Patch<STEP>;

    struct Shared {
        typename Mma::OuterTile q;
        typename Mma::InnerTile k[Mma::BUFFERS], v[Mma::BUFFERS];
        Biases<STEP> biases[Mma::BUFFERS];
        DropoutKeys dropout_keys;
    };

    const Forward &a;
    const Task &task;
    Shared &shared = shared_as<Shared>();
    const Example &x = task.example;
    int first_position = a.position(x, task.first), end_key = a.end_seen_by(x, task.first + TILE);
    Query queries[2] = {a.query(task, index(0)), a.query(task, index(1))};
    float peak[2] = {-INFINITY, -INFINITY}, mass[2] = {}; /* the lane's part of the sum of exp(score - peak) */
    Patch<WIDTH> weighed = {};

    DEVICE int index(int half) const
    {
        return task.first + warp_number() * WARP_ROWS + Logits::row(half);
    }

    DEVICE bool warp_has_rows() const
    {
        return task.first + warp_number() * WARP_ROWS < x.queries;
    }

    DEVICE Region own_region(const Heads &of, int slice) const
    {
        return a.region(of, task, x.first_query, task.first, x.queries, slice, WIDTH);
    }

    DEVICE void load_outer(int slice)
    {
        shared.q.load(own_region(a.q, slice));
    }

    DEVICE void load_inner(int buffer, int at, int slice)
    {
        shared.k[buffer].load(a.region(a.k, task, x.first_key, at, end_key, slice, WIDTH));
        if (slice != task.slice)
            return;
        shared.v[buffer].load(a.region(a.v, task, x.first_key, at, end_key, slice, WIDTH));
        a.load_biases(shared.biases[buffer], task.head, at - first_position - (TILE - 1));
    }

    DEVICE void multiply(Logits &scores, int buffer)
    {
        Mma::matmul_nt(scores, shared.q, shared.k[buffer]);
    }

    /* Turns logits into weights, and brings what has been summed so far to the new peak. */
    DEVICE void to_weights(Logits &scores, int buffer, int at)
    {
        float top[2] = {peak[0], peak[1]}, base[2], shrink[2], gain = a.apply_cap(scores);
        const float *biases = shared.biases[buffer].of + (TILE - 1);
        scores.each([&](float &score, int half, int col) {
            float bias = biases[col - (queries[half].position - first_position)];
            score = queries[half].sees(at + col) ? fmaf(score, gain, bias) : -INFINITY;
            top[half] = fmaxf(top[half], score);
        });
        UNROLLED
        for (int half = 0; half < 2; half++) {
            top[half] = over_lanes<4>(top[half], Larger());
            base[half] = finite_peak(top[half]);
            shrink[half] = __expf(peak[half] - base[half]);
            peak[half] = top[half];
            mass[half] *= shrink[half];
        }
        weighed.each([&](float &sum, int half, int) { sum *= shrink[half]; });
        scores.each([&](float &score, int half, int) {
            score = __expf(score - base[half]);
            mass[half] += score;
        });
    }

    DEVICE void absorb(Logits &scores, int buffer, int at)
    {
        to_weights(scores, buffer, at);
        if (a.mask.row_keys)
            scores.each([&](float &weight, int half, int col) {
                weight *= a.mask.factor(shared.dropout_keys.at(half), at + col);
            });
        Mma::matmul_nn(weighed, scores, shared.v[buffer]);
    }

    /* The prior joins as one last key. */
    DEVICE void finish()
    {
        float own_share[2], prior_share[2];
        UNROLLED
        for (int half = 0; half < 2; half++) {
            bool exists = index(half) < x.queries;
            int row = x.first_query + index(half);
            float prior = a.prior_lse && exists   ? a.prior_lse.at(row, task.head)
                          : a.options.extra_logit ? 0
                                                  : -INFINITY;
            float base = finite_peak(fmaxf(peak[half], prior)), own = exponential(peak[half] - base);
            float of_prior = exponential(prior - base), total = fmaf(over_lanes<4>(mass[half]), own, of_prior);
            own_share[half] = total == 0 ? 0 : own / total;
            prior_share[half] = total == 0 ? 0 : of_prior / total;
            if (exists && task.slice == 0 && lane_number() % 4 == 0)
                a.lse.at(row, task.head) = base + logf(total);
        }
        weighed.each([&](float &sum, int half, int) { sum *= own_share[half]; });
        if (a.prior_out.view) {
            Region prior = own_region(a.prior_out, task.slice);
            weighed.each([&](float &sum, int half, int col) {
                if (index(half) < x.queries && col < prior.cols)
                    sum += prior_share[half] * prior.view.load_one(x.first_query + index(half), prior.first_col + col);
            });
        }
        store_patch(own_region(a.out, task.slice), weighed);
    }

    DEVICE void run()
    {
        shared.dropout_keys.keep(queries);
        sweep<Mma>(*this, a.first_seen(first_position), end_key, a.slices, task.slice);
        if (warp_has_rows())
            finish();
    }
};

template <class Mma> void attend(const Call &call, Forward a)
{
    int64_t blocks = a.plan_blocks(a.q.view.rows, a.usual_band(a.q.view.rows), Mma::WIDTH);
    launch<TILE_THREADS, Mma::RESIDENT>(call, blocks, sizeof(typename Softmax<Mma>::Shared), [=] __device__ {
        a.for_each_task<Mma>(a.q_offsets, [&](const Task &task) { Softmax<Mma>{a, task}.run(); });
    });
}

void run_attention(Call &call)
{
    Forward a(call);
    choose_mma<64>(call, a, [&](auto mma) { attend<decltype(mma)>(call, a); });
}
