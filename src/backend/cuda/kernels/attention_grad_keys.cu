/* The gradients of attention's keys and values. A warp's rows are keys here and its columns queries, so that the
 * transposed matmuls need no transposing. A block sweeps once for each query head that shares its keys. */
#include "backend/cuda/kernels/attention_grad.h"

template <class Mma> struct ByKey {
    static constexpr int STEP = Mma::STEP, WIDTH = Mma::WIDTH;
    using Logits = LogitsAndGradients<STEP>;

    struct Shared {
        typename Mma::OuterTile k, v;
        typename Mma::InnerTile q[Mma::BUFFERS], d_out[Mma::BUFFERS];
        float2 statistics[Mma::BUFFERS][STEP];
        uint64_t dropout_keys[Mma::BUFFERS][STEP];
        Biases<Mma> biases[Mma::BUFFERS];
    };

    const Backward &a;
    const Task &task;
    Shared &shared = shared_as<Shared>();
    const Example &x = task.example;
    int warp_first = task.first + uniform(warp_number()) * WARP_ROWS, query_head = 0, first_key = 0;
    typename Mma::Loader q_loader = {}, d_out_loader = {};
    Patch<WIDTH> dk = {}, dv = {};

    DEVICE bool has_work() const
    {
        return Mma::ROWS == Mma::ROWS_IN_STEP || (warp_first & -Mma::ROWS_IN_STEP) < x.keys;
    }

    DEVICE Region own_region(const Heads &of, int end, int slice) const
    {
        return of.region(task.head, slice * WIDTH, x.first_key, task.first, end);
    }

    DEVICE int least_distance(int at) const
    {
        return task.first - a.position(x, at) - (STEP - 1);
    }

    DEVICE void prepare()
    {
    }

    DEVICE void load_outer(int slice)
    {
        int end = a.end_seen_by(x, x.queries);
        load_tile<Mma::THREADS>(shared.k, own_region(a.k, end, slice));
        load_tile<Mma::THREADS>(shared.v, own_region(a.v, end, slice));
    }

    DEVICE void seek_inner(int at, int slice)
    {
        q_loader.seek(a.q.region(query_head, slice * WIDTH, x.first_query, at, x.queries));
        d_out_loader.seek(a.d_out.region(query_head, slice * WIDTH, x.first_query, at, x.queries));
    }

    DEVICE void load_inner(int buffer, int at)
    {
        int query = at + (int)threadIdx.x;
        q_loader.load(shared.q[buffer], a.q.view.pitch, a.q.aligned);
        d_out_loader.load(shared.d_out[buffer], a.d_out.view.pitch, a.d_out.aligned);
        if (threadIdx.x < STEP) {
            if (query < x.queries)
                start_copy(&shared.statistics[buffer][threadIdx.x], a.statistics_of(x, query_head, query));
            else
                shared.statistics[buffer][threadIdx.x] = a.no_query();
            if (a.mask.row_keys)
                shared.dropout_keys[buffer][threadIdx.x] = a.dropout_key(x, query_head, query);
        }
        a.load_biases(shared.biases[buffer], query_head, least_distance(at));
    }

    DEVICE void multiply(Logits &logits, int buffer)
    {
        Mma::matmul_nt(logits.scores, shared.k, shared.q[buffer]);
        Mma::matmul_nt(logits.d_scores, shared.v, shared.d_out[buffer]);
    }

    DEVICE int key(int half) const
    {
        return first_key + 8 * half;
    }

    DEVICE void differentiate(Logits &logits, Scaling scaling, int buffer, bool with_dropout) const
    {
        int first = lane_number() % 4 * 2;
        auto *statistics = reinterpret_cast<const float4 *>(&shared.statistics[buffer][first]);
        const uint64_t *dropout_keys = &shared.dropout_keys[buffer][first];
        UNROLLED
        for (int n = 0; n < STEP / 8; n++) {
            float4 both = statistics[4 * n];
            UNROLLED
            for (int i = 0; i < 4; i++) {
                float &score = logits.scores.of[n][i], &d_score = logits.d_scores.of[n][i];
                float lse = i % 2 ? both.z : both.x, delta = i % 2 ? both.w : both.y;
                float p = power_of_two(fmaf(score, scaling.gain, scaling.offset - lse));
                float kept = with_dropout ? a.mask.factor(dropout_keys[8 * n + i % 2], key(i / 2)) : 1;
                d_score = p * (with_dropout ? fmaf(d_score, kept, -delta) : d_score - delta);
                score = with_dropout ? p * kept : p;
            }
        }
    }

    DEVICE void apply_mask(Logits &logits, int at) const
    {
        Interval seeing[2] = {a.queries_seeing(x, key(0)), a.queries_seeing(x, key(1))};
        logits.scores.each_with(logits.d_scores, [&](float &p, float &d_score, int half, int col) {
            bool seen = seeing[half].contains(at + col);
            p = seen ? p : 0, d_score = seen ? d_score : 0;
        });
    }

    DEVICE void absorb(Logits &logits, int buffer, int at)
    {
        first_key = warp_first + fresh_lane_number() / 4;
        Pairs pairs = {{warp_first, warp_first + WARP_ROWS}, a.positions(x, at, STEP)};
        Mma::await(logits.scores, logits.d_scores);
        float gain = a.template apply_cap<Mma>(logits.scores);
        Patch<STEP> capped = logits.scores;
        Scaling scaling = a.apply_bias(
            logits.scores, gain, pairs, shared.biases[buffer], least_distance(at),
            [&](int half, int col, bool in_blocks) { return key(half) - a.position(x, at + col, in_blocks); });
        if (a.mask.row_keys)
            differentiate(logits, scaling, buffer, true);
        else
            differentiate(logits, scaling, buffer, false);
        if (!a.keys_seen_by_all(x, pairs.positions).covers(pairs.keys))
            apply_mask(logits, at);
        a.template pass_through_cap<Mma>(logits.d_scores, capped);
        Mma::matmul_nn(dv, logits.scores, shared.d_out[buffer]);
        Mma::matmul_nn(dk, logits.d_scores, shared.q[buffer]);
        Mma::await(dv, dk);
    }

    DEVICE void run()
    {
        int group = (int)a.group.value;
        NOT_UNROLLED
        for (query_head = task.head * group; query_head < (task.head + 1) * group; query_head++)
            sweep<Mma>(*this,
                       {a.queries_seeing(x, task.first).first, a.queries_seeing(x, task.first + Mma::ROWS - 1).end});
        dk.each([&](float &sum, int, int) { sum *= a.options.scale; });
        store_patch<typename Mma::Element>(own_region(a.dk, x.keys, task.slice), dk);
        store_patch<typename Mma::Element>(own_region(a.dv, x.keys, task.slice), dv);
    }
};

template <class Mma> void launch_by_key(const Call &call, Backward a)
{
    int rows = a.k.view.rows;
    int64_t blocks = a.plan_blocks<Mma>(rows, a.usual_band<Mma>(rows), a.kv_heads);
    launch_tiles<Mma, typename ByKey<Mma>::Shared>(call, blocks, [=] __device__ {
        a.for_each_task<Mma>(a.k_offsets, rows, [&](const Task &task) { ByKey<Mma>{a, task}.run(); });
    });
}

struct KeyTiles {
    using Hopper64 = HopperMma<64, 64, 32, 3>;
    using Hopper128 = HopperMma<64, 128, 32, 2>;
    using Ampere64 = Bf16Mma<64, 32, 2>;
    using General = Bf16Mma<128, 16, 2, true>;
};

void pass_to_keys(const Call &call, const Backward &a)
{
    choose_mma<KeyTiles>(call, a, [&](auto mma) { launch_by_key<decltype(mma)>(call, a); });
}
