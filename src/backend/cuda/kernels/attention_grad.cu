/* Attention's gradient, in two kernels so that no sum is shared between blocks: one owns queries and forms dq and the
 * bias's gradient, and the other owns keys and forms dk and dv. Each works the probabilities out again:
 *
 *     p = exp(score - lse)     dscore = p * (dropout * d_out.v - delta)     delta = d_out.out - d_lse */
#include "backend/cuda/kernels/attention.h"

struct Backward : Attention {
    Heads out, d_out, dq, dk, dv;
    View lse, d_lse;
    Query *described = nullptr; /* [heads, queries], from the first kernel to the second */
    View by_distance = {};      /* [warps of all bands, heads * (2R + 1)]: sums of dscore */

    explicit Backward(const Call &call)
        : Attention(call), out(call.in[ATTENTION_OUT], options.heads), d_out(call.in[ATTENTION_D_OUT], options.heads),
          dq(call.out[ATTENTION_DQ], options.heads), dk(call.out[ATTENTION_DK], options.heads),
          dv(call.out[ATTENTION_DV], options.heads), lse(call.in[ATTENTION_LSE]), d_lse(call.in[ATTENTION_D_LSE])
    {
    }

    DEVICE Query &description(const Task &task, int index) const
    {
        return described[(int64_t)task.head * q.view.rows + task.example.first_query + index];
    }
};

/* What lies at a row and a column of a warp's results. */
struct Pair {
    const Query &query;
    const uint64_t &dropout_key;
    int key, bias_place;
};

/* They start as q.k and d_out.v, and end as the weight of v in the output and the gradient of q.k, less the scale. */
template <int Step> struct LogitsAndGradients {
    Patch<Step> scores, d_weights;

    /* pair_at(half, col) gives a Pair, and notice(half, col, dscore) is told each gradient of a whole score. */
    template <class PairAt, class Notice>
    DEVICE void differentiate(const Attention &a, const Biases<Step> &biases, const PairAt &pair_at,
                              const Notice &notice)
    {
        static_assert(Step / 2 <= 32, "a bit for each of the lane's elements");
        uint32_t dropped = 0, bit = 1;
        if (a.mask.row_keys) {
            d_weights.each([&](float &d_weight, int half, int col) {
                float factor = a.mask.factor(pair_at(half, col).dropout_key, pair_at(half, col).key);
                d_weight *= factor;
                dropped |= factor == 0 ? bit : 0;
                bit <<= 1;
            });
        }
        float gain = a.apply_cap(scores);
        scores.each_with(d_weights, [&](float &matmul, float &d_weight, int half, int col) {
            Pair pair = pair_at(half, col);
            float score = fmaf(matmul, gain, biases.of[pair.bias_place]);
            float p = __expf(score - pair.query.lse), d_score = p * (d_weight - pair.query.delta);
            bool seen = pair.query.sees(pair.key);
            d_score = seen ? d_score : 0;
            notice(half, col, d_score);
            d_weight = a.options.cap == 0 ? d_score : d_score * fmaf(-matmul, matmul, 1);
            matmul = seen ? p : 0;
        });
        if (a.mask.row_keys) {
            scores.each([&](float &p, int, int) {
                p *= dropped & 1 ? 0 : a.mask.gain;
                dropped >>= 1;
            });
        }
    }
};

/* A warp's sums of dscore, by distance. Its rows are written into shared memory, each shifted by its position, so that
 * a column there is one distance. A step's last columns are the next one's first, and are carried over. */
template <int Step> struct Diagonals {
    using Skewed = float[WARP_ROWS][Step + WARP_ROWS];

    Skewed &skewed;
    float *sums; /* by distance, from -reach */
    int reach, first_position;
    bool fresh; /* `sums` is still all zeros, and need not be read */
    int next_distance = 0;
    float carried = 0, below = 0, above = 0;

    /* The margins stay 0, since every step writes the same places. */
    DEVICE void clear()
    {
        for (int i = lane_number(); i < WARP_ROWS * (Step + WARP_ROWS); i += WARP)
            skewed[i / (Step + WARP_ROWS)][i % (Step + WARP_ROWS)] = 0;
        __syncwarp();
    }

    DEVICE void put(int half, int col, int position, float d_score)
    {
        skewed[Patch<Step>::row(half)][col + (WARP_ROWS - 1) - (position - first_position)] = d_score;
    }

    DEVICE float column_sum(int col) const
    {
        float sum = 0;
        UNROLLED
        for (int row = 0; row < WARP_ROWS; row++)
            sum += skewed[row][col];
        return sum;
    }

    DEVICE void record(int distance, float sum)
    {
        if (distance <= -reach)
            below += sum;
        else if (distance >= reach)
            above += sum;
        else
            sums[distance + reach] = fresh ? sum : sums[distance + reach] + sum;
    }

    DEVICE void gather(int first_key)
    {
        int distance = first_key - first_position - (WARP_ROWS - 1) + lane_number();
        __syncwarp();
        UNROLLED
        for (int col = 0; col < Step; col += WARP)
            record(distance + col, column_sum(col + lane_number()) + (col == 0 ? carried : 0));
        carried = lane_number() < WARP_ROWS ? column_sum(Step + lane_number()) : 0;
        next_distance = distance + Step;
        __syncwarp();
    }

    DEVICE void finish()
    {
        if (carried != 0)
            record(next_distance, carried);
        below = over_lanes(below), above = over_lanes(above);
        if (lane_number() == 0) {
            sums[0] += below;
            sums[2 * reach] += above;
        }
        __syncwarp();
    }
};

template <class Mma> struct ByQuery {
    static constexpr int STEP = Mma::STEP, WIDTH = Mma::WIDTH;
    using Logits = LogitsAndGradients<STEP>;

    struct Shared {
        typename Mma::OuterTile q, d_out;
        typename Mma::InnerTile k[Mma::BUFFERS], v[Mma::BUFFERS];
        Biases<STEP> biases[Mma::BUFFERS];
        DropoutKeys dropout_keys;
        typename Diagonals<STEP>::Skewed skewed[TILE / WARP_ROWS];
    };

    const Backward &a;
    const Task &task;
    bool is_first_task;
    Shared &shared = shared_as<Shared>();
    const Example &x = task.example;
    int first_position = a.position(x, task.first), end_key = a.end_seen_by(x, task.first + TILE);
    Query queries[2] = {describe(index(0)), describe(index(1))};
    Diagonals<STEP> diagonals = {shared.skewed[warp_number()], own_sums(), a.reach(),
                                 a.position(x, task.first + warp_number() * WARP_ROWS), is_first_task};
    Patch<WIDTH> dq = {};

    DEVICE int index(int half) const
    {
        return task.first + warp_number() * WARP_ROWS + Patch<STEP>::row(half);
    }

    DEVICE bool warp_has_rows() const
    {
        return task.first + warp_number() * WARP_ROWS < x.queries;
    }

    /* NULL if this block does not sum the bias's gradient. */
    DEVICE float *own_sums() const
    {
        int row = a.band_number() * (TILE / WARP_ROWS) + warp_number();
        return a.by_distance && task.slice == 0 ? &a.by_distance.at(row, task.head * a.buckets.rows) : nullptr;
    }

    /* The row's four lanes form delta together. */
    DEVICE Query describe(int query_index) const
    {
        Query query = a.query(task, query_index);
        bool exists = query_index < x.queries;
        int row = x.first_query + query_index, width = a.out.width, first = task.head * width;
        View out = a.out.view, d_out = a.d_out.view;
        out.aligned = a.out.aligned, d_out.aligned = a.d_out.aligned;
        out.cols = d_out.cols = first + width;
        for (int col = first + lane_number() % 4 * 4; exists && col < first + width; col += 16) {
            Loaded left = out.load(row, col), right = d_out.load(row, col);
            query.delta += quad_of([&](int i) { return left[i] * right[i]; }).sum();
        }
        query.delta = over_lanes<4>(query.delta);
        if (!exists)
            return query;
        query.delta -= a.d_lse ? a.d_lse.at(row, task.head) : 0;
        query.lse = a.lse.at(row, task.head);
        if (task.slice == 0 && lane_number() % 4 == 0)
            a.description(task, query_index) = query;
        return query;
    }

    DEVICE Region own_region(const Heads &of, int slice) const
    {
        return a.region(of, task, x.first_query, task.first, x.queries, slice, WIDTH);
    }

    DEVICE void load_outer(int slice)
    {
        shared.q.load(own_region(a.q, slice));
        shared.d_out.load(own_region(a.d_out, slice));
    }

    DEVICE void load_inner(int buffer, int at, int slice)
    {
        shared.k[buffer].load(a.region(a.k, task, x.first_key, at, end_key, slice, WIDTH));
        shared.v[buffer].load(a.region(a.v, task, x.first_key, at, end_key, slice, WIDTH));
        a.load_biases(shared.biases[buffer], task.head, at - first_position - (TILE - 1));
    }

    DEVICE void multiply(Logits &logits, int buffer)
    {
        Mma::matmul_nt(logits.scores, shared.q, shared.k[buffer]);
        Mma::matmul_nt(logits.d_weights, shared.d_out, shared.v[buffer]);
    }

    DEVICE void absorb(Logits &logits, int buffer, int at)
    {
        logits.differentiate(
            a, shared.biases[buffer],
            [&](int half, int col) {
                return Pair{queries[half], shared.dropout_keys.at(half), at + col,
                            col + (TILE - 1) - (queries[half].position - first_position)};
            },
            [&](int half, int col, float d_score) {
                if (diagonals.sums)
                    diagonals.put(half, col, queries[half].position, d_score);
            });
        Mma::matmul_nn(dq, logits.d_weights, shared.k[buffer]);
        if (diagonals.sums)
            diagonals.gather(at);
    }

    DEVICE void run()
    {
        shared.dropout_keys.keep(queries);
        if (diagonals.sums)
            diagonals.clear();
        sweep<Mma>(*this, a.first_seen(first_position), end_key, a.slices, task.slice);
        if (diagonals.sums)
            diagonals.finish();
        dq.each([&](float &sum, int, int) { sum *= a.options.scale; });
        store_patch(own_region(a.dq, task.slice), dq);
    }
};

/* Here a warp's rows are keys and its columns queries, so that the transposed matmuls need no transposing. */
template <class Mma> struct ByKey {
    static constexpr int STEP = Mma::STEP, WIDTH = Mma::WIDTH;
    using Logits = LogitsAndGradients<STEP>;

    struct Shared {
        typename Mma::OuterTile k, v;
        typename Mma::InnerTile q[Mma::BUFFERS], d_out[Mma::BUFFERS];
        Query queries[Mma::BUFFERS][STEP];
        Biases<STEP> biases[Mma::BUFFERS];
    };

    const Backward &a;
    const Task &task;
    Shared &shared = shared_as<Shared>();
    const Example &x = task.example;
    int end_key = a.end_seen_by(x, x.queries);
    Patch<WIDTH> dk = {}, dv = {};

    DEVICE bool warp_has_rows() const
    {
        return task.first + warp_number() * WARP_ROWS < end_key;
    }

    DEVICE Region own_region(const Heads &of, int end, int slice) const
    {
        return a.region(of, task, x.first_key, task.first, end, slice, WIDTH);
    }

    DEVICE void load_outer(int slice)
    {
        shared.k.load(own_region(a.k, end_key, slice));
        shared.v.load(own_region(a.v, end_key, slice));
    }

    DEVICE void load_inner(int buffer, int at, int slice)
    {
        shared.q[buffer].load(a.region(a.q, task, x.first_query, at, x.queries, slice, WIDTH));
        shared.d_out[buffer].load(a.region(a.d_out, task, x.first_query, at, x.queries, slice, WIDTH));
        a.load_biases(shared.biases[buffer], task.head, task.first - a.position(x, at) - (STEP - 1));
        int index = at + (int)threadIdx.x;
        if (threadIdx.x >= STEP)
            return;
        Query &query = shared.queries[buffer][threadIdx.x];
        if (index >= x.queries)
            query = a.query(task, index);
        for (size_t byte = 0; byte < sizeof query && index < x.queries; byte += 16)
            start_copy(reinterpret_cast<char *>(&query) + byte,
                       reinterpret_cast<char *>(&a.description(task, index)) + byte, true);
    }

    DEVICE void multiply(Logits &logits, int buffer)
    {
        Mma::matmul_nt(logits.scores, shared.k, shared.q[buffer]);
        Mma::matmul_nt(logits.d_weights, shared.v, shared.d_out[buffer]);
    }

    DEVICE void absorb(Logits &logits, int buffer, int)
    {
        const Query *queries = shared.queries[buffer];
        logits.differentiate(
            a, shared.biases[buffer],
            [&](int half, int col) {
                int row = warp_number() * WARP_ROWS + Patch<STEP>::row(half);
                return Pair{queries[col], queries[col].dropout_key, task.first + row,
                            row + (STEP - 1) - (queries[col].position - queries[0].position)};
            },
            [](int, int, float) {});
        Mma::matmul_nn(dv, logits.scores, shared.d_out[buffer]);
        Mma::matmul_nn(dk, logits.d_weights, shared.q[buffer]);
    }

    DEVICE void run()
    {
        /* The queries that may see these keys. With a block size, all do. */
        int window = a.options.window, position = task.first - x.start;
        int first = a.options.causal ? position : window > 0 ? position - window : 0;
        int end = window > 0 ? Smaller()(x.queries, position + TILE + window) : x.queries;
        sweep<Mma>(*this, first > 0 ? first : 0, end, a.slices, task.slice);
        dk.each([&](float &sum, int, int) { sum *= a.options.scale; });
        store_patch(own_region(a.dk, x.keys, task.slice), dk);
        store_patch(own_region(a.dv, x.keys, task.slice), dv);
    }
};

template <class Mma> void pass_to_queries(const Call &call, Backward a)
{
    int rows = a.q.view.rows;
    int64_t blocks = a.plan_blocks(rows, a.by_distance ? TILE : a.usual_band(rows), Mma::WIDTH);
    launch<TILE_THREADS, Mma::RESIDENT>(call, blocks, sizeof(typename ByQuery<Mma>::Shared), [=] __device__ {
        int tasks = 0;
        a.for_each_task<Mma>(a.q_offsets, [&](const Task &task) { ByQuery<Mma>{a, task, tasks++ == 0}.run(); });
    });
}

template <class Mma> void pass_to_keys(const Call &call, Backward a)
{
    int64_t blocks = a.plan_blocks(a.k.view.rows, a.usual_band(a.k.view.rows), Mma::WIDTH);
    launch<TILE_THREADS, Mma::RESIDENT>(call, blocks, sizeof(typename ByKey<Mma>::Shared), [=] __device__ {
        a.for_each_task<Mma>(a.k_offsets, [&](const Task &task) { ByKey<Mma>{a, task}.run(); });
    });
}

void sum_into_buckets(Call &call, View by_distance)
{
    View totals = call.take_matrix(1, by_distance.cols), buckets = call.in[ATTENTION_BUCKETS],
         dbias = call.out[ATTENTION_DBIAS];
    column_sums(call, by_distance, {}, totals);
    for_each_index(call, (int64_t)dbias.rows * dbias.cols, [=] __device__(int64_t index) {
        int bucket = (int)(index / dbias.cols), head = (int)(index % dbias.cols);
        double sum = 0;
        for (int distance = 0; distance < buckets.rows; distance++)
            sum += buckets.at<int32_t>(distance) == bucket ? totals.at(0, head * buckets.rows + distance) : 0;
        dbias.at(bucket, head) = (float)sum;
    });
}

void run_attention_grad(Call &call)
{
    Backward a(call);
    a.described = call.take<Query>((int64_t)a.options.heads * a.q.view.rows);
    if (call.out[ATTENTION_DBIAS].data) {
        a.by_distance =
            call.take_matrix(round_up(a.q.view.rows, TILE) / WARP_ROWS, (int64_t)a.options.heads * a.buckets.rows);
        fill(call, a.by_distance, 0);
    }
    choose_mma<32>(call, a, [&](auto mma) { pass_to_queries<decltype(mma)>(call, a); });
    choose_mma<32>(call, a, [&](auto mma) { pass_to_keys<decltype(mma)>(call, a); });
    if (a.by_distance)
        sum_into_buckets(call, a.by_distance);
}
