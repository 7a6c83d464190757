/* The gradients of attention's queries and relative bias. */
#include "backend/cuda/kernels/attention_grad.h"
#include "backend/cuda/kernels/sums.h"

/* Sums by distance stay in shared memory up to T5's reach of 128. */
constexpr int SHARED_DISTANCES = 2 * 128 + 1, LEAST_TILE_ROWS = 64;

struct ToQueries : Backward {
    View by_distance = {}; /* [bands, heads * (2R + 1)]: sums of dscore */
    View of_warps = {};    /* the same with a row for each warp, if the distances do not fit in shared memory */
};

/* A warp's sums of dscore by distance, which are the diagonals of its results. Eight rows at a time are written to
 * shared memory, between margins of zeros, and each lane then reads down one diagonal. */
template <int Step> struct Diagonals {
    static constexpr int ROWS = 8, MARGIN = 8;
    static constexpr int PITCH = MARGIN + Step + ROWS + MARGIN; /* which starts four rows in different banks */
    using Rows = float[ROWS][PITCH];

    Rows &rows;
    float *sums; /* by distance, from -reach */
    int reach;
    float below = 0, above = 0; /* the lane's part of the first and last of them */

    DEVICE void clear()
    {
        for (int i = lane_number(); i < ROWS * 2 * MARGIN; i += WARP)
            rows[i / (2 * MARGIN)][(i % (2 * MARGIN) + PITCH - MARGIN) % PITCH] = 0;
        for (int i = lane_number(); i <= 2 * reach; i += WARP)
            sums[i] = 0;
    }

    DEVICE void record(int distance, float sum)
    {
        below += distance <= -reach ? sum : 0;
        above += distance >= reach && distance > -reach ? sum : 0;
        if (distance > -reach && distance < reach)
            sums[distance + reach] += sum;
    }

    /* The lane has value(n, i) in column 8n + 2t + i, for n up to Step / 8. Column c of row r is at the distance
     * first_distance + c - skew(r), where no skew is above 7. */
    template <class Value, class Skew> DEVICE void add_rows(int first_distance, const Value &value, const Skew &skew)
    {
        __syncwarp();
        float *own = &rows[lane_number() / 4][MARGIN + lane_number() % 4 * 2];
        UNROLLED
        for (int n = 0; n <= Step / 8; n++)
            *reinterpret_cast<float2 *>(own + 8 * n) = {value(n, 0), value(n, 1)};
        __syncwarp();
        UNROLLED
        for (int first = 0; first < Step + 2 * ROWS; first += WARP) {
            int diagonal = Smaller()(first + lane_number(), Step + 2 * ROWS - 1); /* the last is all margin */
            float sum = 0;
            UNROLLED
            for (int r = 0; r < ROWS; r++)
                sum += rows[r][diagonal + 1 + skew(r)];
            record(first_distance - (ROWS - 1) + first + lane_number(), sum);
        }
    }

    /* A lane's second row lies eight further along the same diagonals as its first, so it adds those itself. */
    DEVICE void add_consecutive(const Patch<Step> &d_scores, const Pairs &pairs)
    {
        add_rows(
            pairs.keys.first - pairs.positions.first - ROWS,
            [&](int n, int i) {
                return n == 0          ? d_scores.of[0][2 + i]
                       : n == Step / 8 ? d_scores.of[n - 1][i]
                                       : d_scores.of[n - 1][i] + d_scores.of[n][2 + i];
            },
            [](int r) { return r; });
    }

    template <class Position> DEVICE void add_any(const Patch<Step> &d_scores, int first_key, const Position &position)
    {
        UNROLLED
        for (int half = 0; half < 2; half++)
            add_rows(
                first_key - position(ROWS * half),
                [&](int n, int i) { return n < Step / 8 ? d_scores.of[n][2 * half + i] : 0; },
                [&](int r) { return position(ROWS * half + r) - position(ROWS * half); });
    }

    DEVICE void add_far(Patch<Step> &d_scores, const Pairs &pairs)
    {
        float halves[2] = {};
        d_scores.each([&](float d_score, int half, int) { halves[half] += d_score; });
        bool is_below = pairs.greatest_distance() <= -reach;
        below += is_below ? halves[0] + halves[1] : 0;
        above += is_below ? 0 : halves[0] + halves[1];
    }

    DEVICE void finish()
    {
        below = over_lanes(below), above = over_lanes(above);
        __syncwarp();
        if (lane_number() == 0) {
            sums[0] += below;
            sums[2 * reach] += above;
        }
    }
};

template <class Mma> struct ByQuery : QueryTile<Mma, ToQueries> {
    static constexpr int STEP = Mma::STEP, WARP_COUNT = Mma::THREADS / WARP;
    using Tile = QueryTile<Mma, ToQueries>;
    using Logits = LogitsAndGradients<STEP>;
    using Tile::a, Tile::task, Tile::tiles, Tile::x, Tile::index;

    struct Shared {
        typename Tile::Common tiles;
        typename Mma::OuterTile d_out;
        typename Diagonals<STEP>::Rows diagonal_rows[WARP_COUNT];
        typename Tile::Extras extras;
        float by_distance[WARP_COUNT][SHARED_DISTANCES];
    };

    Diagonals<STEP> &diagonals;
    float2 statistics[2] = {};
    Patch<Mma::WIDTH> dq = {};

    DEVICE ByQuery(const ToQueries &op, const Task &own, Diagonals<STEP> &of_warp)
        : Tile(op, own, shared_as<Shared>()), diagonals(of_warp)
    {
    }

    static DEVICE bool sums_distances(const ToQueries &a)
    {
        return a.by_distance && (!Mma::GENERAL || a.block_slice() == 0);
    }

    /* The row's four lanes form d_out.out together. */
    DEVICE float delta_of(int query) const
    {
        constexpr int PIECE = 16 / sizeof(typename Mma::Element);
        using Whole = Dense<PIECE == 8 ? TYPE_BF16 : TYPE_F32>;
        int row = x.first_query + Smaller()(query, x.queries - 1), first = task.head * a.out.width;
        float sum = 0;
        UNROLLED_BY(2)
        for (int col = lane_number() % 4 * PIECE; col < a.out.width; col += 4 * PIECE) {
            if (a.out.aligned && a.d_out.aligned) {
                auto left = Whole(a.out.view).template load<PIECE>(row, first + col);
                auto right = Whole(a.d_out.view).template load<PIECE>(row, first + col);
                UNROLLED
                for (int i = 0; i < PIECE; i++)
                    sum = fmaf(left[i], right[i], sum);
            } else {
                NOT_UNROLLED
                for (int c = first + col; c < first + Smaller()(col + PIECE, a.out.width); c++)
                    sum = fmaf(a.out.view.load_one(row, c), a.d_out.view.load_one(row, c), sum);
            }
        }
        return over_lanes<4>(sum);
    }

    DEVICE void prepare()
    {
        UNROLLED
        for (int half = 0; half < 2; half++) {
            int row = x.first_query + Smaller()(index(half), x.queries - 1);
            float lse = a.lse.at(row, task.head), d_lse = a.d_lse ? a.d_lse.at(row, task.head) : 0;
            float delta = delta_of(index(half)) - d_lse;
            statistics[half] = index(half) < x.queries ? float2{lse * LOG2_E, delta} : a.no_query();
        }
        UNROLLED
        for (int half = 0; half < 2; half++)
            if (index(half) < x.queries && task.slice == 0 && lane_number() % 4 == 0)
                *a.statistics_of(x, task.head, index(half)) = statistics[half];
    }

    DEVICE void load_outer(int slice)
    {
        load_tile<Mma::THREADS>(shared_as<Shared>().d_out, this->own_region(a.d_out, slice));
        this->load_queries(slice);
    }

    DEVICE void multiply(Logits &logits, int buffer)
    {
        Mma::matmul_nt(logits.scores, tiles.q, tiles.k[buffer]);
        Mma::matmul_nt(logits.d_scores, shared_as<Shared>().d_out, tiles.v[buffer]);
    }

    DEVICE void sum_distances(Patch<STEP> &d_scores, int at)
    {
        Pairs pairs = this->pairs_at(at);
        if (!a.is_near(pairs))
            diagonals.add_far(d_scores, pairs);
        else if (!a.keys_are_blocks())
            diagonals.add_consecutive(d_scores, pairs);
        else
            diagonals.add_any(d_scores, at, [&](int row) { return a.position(x, this->warp_first + row, true); });
    }

    DEVICE void absorb(Logits &logits, int buffer, int at)
    {
        Mma::await(logits.scores, logits.d_scores);
        float gain = a.template apply_cap<Mma>(logits.scores);
        Patch<STEP> capped = logits.scores;
        Scaling scaling = this->apply_bias(logits.scores, gain, buffer, at);
        this->apply_dropout(logits.d_scores, at);
        logits.d_scores.each_with(logits.scores, [&](float &d_score, float score, int half, int) {
            float p = power_of_two(fmaf(score, scaling.gain, scaling.offset - statistics[half].x));
            d_score = p * (d_score - statistics[half].y);
        });
        this->apply_mask(at, 0, logits.d_scores);
        if (sums_distances(a))
            sum_distances(logits.d_scores, at);
        a.template pass_through_cap<Mma>(logits.d_scores, capped);
        Mma::matmul_nn(dq, logits.d_scores, tiles.k[buffer]);
        Mma::await(dq);
    }

    DEVICE void run()
    {
        sweep<Mma>(*this, this->keys);
        dq.each([&](float &sum, int, int) { sum *= a.options.scale; });
        store_patch<typename Mma::Element>(this->own_region(a.dq, task.slice), dq);
    }

    static DEVICE float *sums_of(const ToQueries &a, int warp)
    {
        return a.of_warps ? &a.of_warps.at(a.block_band() * WARP_COUNT + warp, a.block_head() * a.buckets.rows)
                          : shared_as<Shared>().by_distance[warp];
    }

    static DEVICE void run_block(const ToQueries &a)
    {
        Diagonals<STEP> of_warp = {shared_as<Shared>().diagonal_rows[warp_number()], sums_of(a, warp_number()),
                                   a.reach()};
        if (sums_distances(a))
            of_warp.clear();
        a.template for_each_task<Mma>(a.q_offsets, a.q.view.rows,
                                      [&](const Task &own) { ByQuery(a, own, of_warp).run(); });
        if (!sums_distances(a))
            return;
        of_warp.finish();
        __syncthreads();
        for (int i = (int)threadIdx.x; i < a.buckets.rows; i += Mma::THREADS) {
            float sum = 0;
            UNROLLED
            for (int warp = 0; warp < WARP_COUNT; warp++)
                sum += sums_of(a, warp)[i];
            a.by_distance.at(a.block_band(), a.block_head() * a.buckets.rows + i) = sum;
        }
    }
};

/* Returns the number of bands. */
template <class Mma> int launch_by_query(const Call &call, ToQueries a)
{
    static_assert(Mma::ROWS >= LEAST_TILE_ROWS);
    int rows = a.q.view.rows;
    int64_t blocks = a.plan_blocks<Mma>(rows, a.by_distance ? Mma::ROWS : a.usual_band<Mma>(rows), a.options.heads);
    launch_tiles<Mma, typename ByQuery<Mma>::Shared>(call, blocks, [=] __device__ { ByQuery<Mma>::run_block(a); });
    return (int)ceil_div(rows, a.band);
}

/* A warp for each element of the bias's gradient. */
void sum_into_buckets(Call &call, View by_distance)
{
    View buckets = call.in[ATTENTION_BUCKETS], dbias = call.out[ATTENTION_DBIAS];
    ColumnSums partial = sum_columns_of_bands(call, by_distance);
    for_each_row(call, (int64_t)dbias.rows * dbias.cols, [=] __device__(int index) {
        int bucket = index / dbias.cols, head = index % dbias.cols;
        double sum = 0;
        for (int distance = lane_number(); distance < buckets.rows; distance += WARP) {
            int col = head * buckets.rows + distance,
                bands = buckets.at<int32_t>(distance) == bucket ? partial.bands : 0;
            for (int band = 0; band < bands; band++)
                sum += partial.at(band, col).of[col % 4];
        }
        sum = over_lanes(sum);
        if (lane_number() == 0)
            dbias.at(bucket, head) = (float)sum;
    });
}

struct QueryTiles {
    using Hopper64 = HopperMma<64, 64, 64, 3>;
    using Hopper128 = HopperMma<64, 128, 64, 2>;
    using Ampere64 = Bf16Mma<64, 32, 3>;
    using General = Bf16Mma<128, 32, 2, true>;
};

static void pass_to_queries(Call &call, const Backward &backward)
{
    ToQueries a = {backward};
    if (call.out[ATTENTION_DBIAS].data) {
        int64_t rows = round_up(a.q.view.rows, 2 * LEAST_TILE_ROWS), cols = (int64_t)a.options.heads * a.buckets.rows;
        a.by_distance = call.take_matrix(rows / LEAST_TILE_ROWS, cols);
        a.of_warps = a.buckets.rows > SHARED_DISTANCES ? call.take_matrix(rows / WARP_ROWS, cols) : Tensor{};
    }
    choose_mma<QueryTiles>(call, a, [&](auto mma) { a.by_distance.rows = launch_by_query<decltype(mma)>(call, a); });
    if (a.by_distance)
        sum_into_buckets(call, a.by_distance);
}

void run_attention_grad(Call &call)
{
    Backward a(call);
    pass_to_queries(call, a);
    pass_to_keys(call, a);
}
