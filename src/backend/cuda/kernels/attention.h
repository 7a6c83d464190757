/* What attention's kernels share (Dao, 2023): a block owns a tile of one example's queries, or of its keys, in one
 * head, and sweeps through the tiles of the other kind that it can see. Scores never leave the registers.
 *
 * A mask, a bias, a soft cap and dropout are each a separate pass over a warp's results, which most pairs of tiles
 * skip. Scores are kept in base 2, the base of the hardware's exponential.
 *
 * A head that is wider than a tile is cut into slices, with a block for each. Every one of them needs the whole scores,
 * so it goes through all slices for those, and ends with its own. */
#pragma once

#include "backend/cuda/kernels/mma.h"

constexpr float LOG2_E = (float)M_LOG2E;

/* An operand whose columns are equal runs, one for each head. */
struct Heads {
    View view;
    int width;
    bool aligned;

    Heads(const Tensor &tensor, int heads)
        : view(tensor), width(view.cols / heads), aligned(view.aligned && width * dtype_size(view.type) % 16 == 0)
    {
    }

    /* Rows [first, end) of an example that begins at `offset`, in a head from its column `col` on. */
    DEVICE Region region(int head, int col, int offset, int first, int end) const
    {
        return {view, offset + first, end - first, head * width + col, width - col, aligned};
    }
};

struct Example {
    int first_query, queries, first_key, keys, start;
};

/* What a block is working on. `first` counts from the example's first query, or key. */
struct Task {
    Example example;
    int head, slice, first;
};

struct Interval {
    int first, end;

    DEVICE bool contains(int i) const
    {
        return i >= first && i < end;
    }

    DEVICE bool covers(Interval other) const
    {
        return other.first >= first && other.end <= end;
    }
};

/* The keys, and the positions of the queries, that a warp's results stand for. */
struct Pairs {
    Interval keys, positions;

    DEVICE int least_distance() const
    {
        return keys.first - (positions.end - 1);
    }

    DEVICE int greatest_distance() const
    {
        return keys.end - 1 - positions.first;
    }
};

/* A warp's results r stand for the scores r * gain + offset. */
struct Scaling {
    float gain, offset;
};

/* The relative bias of a pair of tiles, for every distance in it. */
template <class Mma> using Biases = float[Mma::ROWS + Mma::STEP];

struct Attention {
    decltype(Attributes::attention) options;
    Divisor group, block_size;
    int kv_heads;
    Heads q, k, v;
    View q_offsets, k_offsets, q_starts, bias, buckets;
    Mask mask;
    Divisor slices, heads; /* that the blocks go through */
    int band = 0;

    explicit Attention(const Call &call)
        : options(call.attributes.attention), group(options.group), block_size(options.block_size),
          kv_heads(options.heads / (int)group.value), q(call.in[ATTENTION_Q], options.heads),
          k(call.in[ATTENTION_K], kv_heads), v(call.in[ATTENTION_V], kv_heads), q_offsets(call.in[ATTENTION_Q_OFFSETS]),
          k_offsets(call.in[ATTENTION_K_OFFSETS]), q_starts(call.in[ATTENTION_Q_STARTS]), bias(call.in[ATTENTION_BIAS]),
          buckets(call.in[ATTENTION_BUCKETS]), mask(call.attributes.dropout, call.in[ATTENTION_ROW_KEYS])
    {
        assert(options.scale > 0 && options.cap >= 0); /* the largest q.k is then the largest logit */
    }

    int64_t widest_head() const
    {
        return max64(q.width, v.width);
    }

    /* Only the GPU knows the examples' lengths, so each block is given a band of rows, and takes the tiles that begin
     * there. Returns the number of blocks. */
    template <class Mma> int64_t plan_blocks(int rows, int64_t band_rows, int head_count)
    {
        slices = Divisor(ceil_div(widest_head(), Mma::WIDTH));
        heads = Divisor(head_count);
        band = (int)band_rows;
        return ceil_div(rows, band) * slices.value * head_count;
    }

    /* About one tile to a band, however short the examples are. */
    template <class Mma> int64_t usual_band(int rows) const
    {
        return min64(max64(rows / max64(q_offsets.rows - 1, 1), 1), Mma::ROWS);
    }

    /* The block's place. Neighbours take the heads of one band, which lie side by side in memory. */
    DEVICE int block_slice() const
    {
        return slices.remainder(blockIdx.x);
    }

    DEVICE int block_head() const
    {
        return heads.remainder(slices.quotient(blockIdx.x));
    }

    DEVICE int block_band() const
    {
        return heads.quotient(slices.quotient(blockIdx.x));
    }

    /* The whole warp asks for the same one. */
    static DEVICE int entry(const View &integers, int row)
    {
        return uniform(integers.at<int32_t>(row));
    }

    /* The last example that begins at or before `row`. The first guess is right if all are as long. */
    static DEVICE int example_at(const View &offsets, int rows, int row)
    {
        int first = 0, end = offsets.rows - 1;
        int guess = Smaller()((int)((float)end * ((float)row + 0.5F) * reciprocal_of((float)rows)), end - 1);
        int guess_first = entry(offsets, guess), guess_end = entry(offsets, guess + 1);
        if (guess_first <= row && row < guess_end)
            return guess;
        while (end - first > 1) {
            int middle = (first + end) / 2;
            (entry(offsets, middle) <= row ? first : end) = middle;
        }
        return first;
    }

    template <class Mma, class Body> DEVICE void for_each_task(const View &offsets, int rows, const Body &body) const
    {
        int first_row = block_band() * band;
        for (int e = example_at(offsets, rows, first_row); e < offsets.rows - 1 && entry(offsets, e) < first_row + band;
             e++) {
            int offset = entry(offsets, e),
                first = offset < first_row ? (first_row - offset + Mma::ROWS - 1) / Mma::ROWS * Mma::ROWS : 0;
            if (offset + first < Smaller()(entry(offsets, e + 1), first_row + band))
                body(Task{example(e), block_head(), Mma::GENERAL ? block_slice() : 0, first});
        }
    }

    DEVICE Example example(int e) const
    {
        int first_query = entry(q_offsets, e), first_key = entry(k_offsets, e);
        return {first_query, entry(q_offsets, e + 1) - first_query, first_key, entry(k_offsets, e + 1) - first_key,
                q_starts ? entry(q_starts, e) : 0};
    }

    DEVICE bool keys_are_blocks() const
    {
        return options.block_size > 0;
    }

    /* Where `in_blocks` is a constant, neighbouring queries' positions differ by constants too. */
    DEVICE int position(const Example &x, int query, bool in_blocks) const
    {
        return in_blocks ? Smaller()(block_size.quotient(query), x.keys - 1) : query + x.start;
    }

    DEVICE int position(const Example &x, int query) const
    {
        return position(x, query, keys_are_blocks());
    }

    DEVICE Interval positions(const Example &x, int first_query, int count) const
    {
        return {position(x, first_query), position(x, first_query + count - 1) + 1};
    }

    /* Both ends grow with the position. */
    DEVICE Interval keys_seen(const Example &x, int position) const
    {
        int first = options.window > 0 ? Larger()(position - options.window, 0) : 0;
        int last = options.causal ? position : options.window > 0 ? position + options.window : x.keys;
        return {first, Smaller()(last + 1, x.keys)};
    }

    /* Of the keys that the queries before `end` see. Those after them may hold anything. */
    DEVICE int end_seen_by(const Example &x, int end) const
    {
        return x.queries > 0 ? keys_seen(x, position(x, Smaller()(end, x.queries) - 1)).end : 0;
    }

    /* With a block size, all do. */
    DEVICE Interval queries_seeing(const Example &x, int key) const
    {
        int level = key - x.start, first = options.causal ? level : options.window > 0 ? level - options.window : 0;
        return {Larger()(first, 0), options.window > 0 ? Smaller()(level + options.window + 1, x.queries) : x.queries};
    }

    DEVICE Interval keys_seen_by_all(const Example &x, Interval positions) const
    {
        return {keys_seen(x, positions.end - 1).first, keys_seen(x, positions.first).end};
    }

    DEVICE uint64_t dropout_key(const Example &x, int head, int query) const
    {
        return query < x.queries ? random_fold(mask.key_of(x.first_query + query), mask.first + head) : 0;
    }

    DEVICE int reach() const
    {
        return buckets.rows >> 1;
    }

    /* Otherwise all the pairs are in one of the two last buckets. */
    DEVICE bool is_near(const Pairs &pairs) const
    {
        return pairs.greatest_distance() > -reach() && pairs.least_distance() < reach();
    }

    /* The block loads the biases from the distance `least` on. */
    template <int Count> DEVICE void load_biases(float (&biases)[Count], int head, int least) const
    {
        if (!bias || threadIdx.x >= Count)
            return;
        int distance = Larger()(-reach(), Smaller()(least + (int)threadIdx.x, reach()));
        biases[threadIdx.x] = bias.at(buckets.at<int32_t>(distance + reach()), head) * LOG2_E;
    }

    /* Returns the gain of the results, which become tanh(logit / cap) under a soft cap. */
    template <class Mma> DEVICE float apply_cap(Patch<Mma::STEP> &results) const
    {
        if (!Mma::GENERAL || options.cap == 0)
            return options.scale * LOG2_E;
        float inner = options.scale / options.cap;
        results.each([&](float &result, int, int) { result = tanhf(result * inner); });
        return options.cap * LOG2_E;
    }

    /* `biases` begin at the distance `least`, and distance_at(half, col, in_blocks) is that of a result. */
    template <int Step, class DistanceAt>
    DEVICE Scaling apply_bias(Patch<Step> &results, float gain, const Pairs &pairs, const float *biases, int least,
                              const DistanceAt &distance_at) const
    {
        if (!bias || !is_near(pairs))
            return {gain, bias ? biases[pairs.least_distance() - least] : 0};
        auto add = [&](bool in_blocks) {
            results.each([&](float &result, int half, int col) {
                result = fmaf(result, gain, biases[distance_at(half, col, in_blocks) - least]);
            });
        };
        keys_are_blocks() ? add(true) : add(false);
        return {1, 0};
    }
};

/* The tile of queries that a block owns, in the forward pass or for dq. */
template <class Mma, class Op> struct QueryTile {
    static constexpr int STEP = Mma::STEP, WIDTH = Mma::WIDTH;

    struct Common {
        typename Mma::OuterTile q;
        typename Mma::InnerTile k[Mma::BUFFERS], v[Mma::BUFFERS];
    };
    struct Extras {
        Biases<Mma> biases[Mma::BUFFERS];
        uint64_t dropout_keys[Mma::ROWS]; /* they would take registers that only dropout has a use for */
    };

    const Op &a;
    const Task &task;
    Common &tiles;
    Extras &extras;
    const Example &x = task.example;
    int first_position = a.position(x, task.first);
    Interval keys = {a.keys_seen(x, first_position).first, a.end_seen_by(x, task.first + Mma::ROWS)};
    int warp_first = task.first + uniform(warp_number()) * WARP_ROWS;
    Interval warp_positions = a.positions(x, warp_first, WARP_ROWS);
    Interval seen_by_warp = a.keys_seen_by_all(x, warp_positions);
    typename Mma::Loader k_loader = {}, v_loader = {};

    template <class Shared>
    DEVICE QueryTile(const Op &op, const Task &own, Shared &shared)
        : a(op), task(own), tiles(shared.tiles), extras(shared.extras)
    {
    }

    DEVICE int index(int half) const
    {
        return task.first + patch_row(half);
    }

    DEVICE bool has_work() const
    {
        return Mma::ROWS == Mma::ROWS_IN_STEP || (warp_first & -Mma::ROWS_IN_STEP) < x.queries;
    }

    DEVICE Region own_region(const Heads &of, int slice) const
    {
        return of.region(task.head, slice * WIDTH, x.first_query, task.first, x.queries);
    }

    DEVICE int least_distance(int at) const
    {
        return at - first_position - (Mma::ROWS - 1);
    }

    DEVICE void load_queries(int slice) const
    {
        load_tile<Mma::THREADS>(tiles.q, own_region(a.q, slice));
        if (a.mask.row_keys && threadIdx.x < Mma::ROWS)
            extras.dropout_keys[threadIdx.x] = a.dropout_key(x, task.head, task.first + (int)threadIdx.x);
    }

    DEVICE void seek_inner(int at, int slice)
    {
        int head = a.group.quotient(task.head);
        k_loader.seek(a.k.region(head, slice * WIDTH, x.first_key, at, keys.end));
        v_loader.seek(a.v.region(head, slice * WIDTH, x.first_key, at, keys.end));
    }

    DEVICE void load_inner(int buffer, int at)
    {
        k_loader.load(tiles.k[buffer], a.k.view.pitch, a.k.aligned);
        v_loader.load(tiles.v[buffer], a.v.view.pitch, a.v.aligned);
        a.load_biases(extras.biases[buffer], task.head, least_distance(at));
    }

    DEVICE Pairs pairs_at(int at) const
    {
        return {{at, at + STEP}, warp_positions};
    }

    DEVICE Scaling apply_bias(Patch<STEP> &results, float gain, int buffer, int at) const
    {
        return a.apply_bias(
            results, gain, pairs_at(at), extras.biases[buffer], least_distance(at),
            [&](int half, int col, bool in_blocks) { return at + col - a.position(x, index(half), in_blocks); });
    }

    /* Sets the results of the pairs that are not visible. */
    template <class... Patches> DEVICE void apply_mask(int at, float hidden, Patches &...patches) const
    {
        if (seen_by_warp.covers(pairs_at(at).keys))
            return;
        Interval seen[2] = {a.keys_seen(x, a.position(x, index(0))), a.keys_seen(x, a.position(x, index(1)))};
        auto hide = [&](float &result, int half, int col) { result = seen[half].contains(at + col) ? result : hidden; };
        (patches.each(hide), ...);
    }

    DEVICE void apply_dropout(Patch<STEP> &weights, int at) const
    {
        if (a.mask.row_keys)
            weights.each([&](float &weight, int half, int col) {
                weight *= a.mask.factor(extras.dropout_keys[patch_row(half)], at + col);
            });
    }
};

/* Each step's tiles load while those before them are worked on. */
template <class Mma, class Work> DEVICE void sweep_ahead(Work &work, Interval rows)
{
    if (rows.first < rows.end) {
        __syncthreads();
        work.load_outer(0);
        work.seek_inner(rows.first, 0);
        work.load_inner(0, rows.first);
    }
    work.prepare();
    NOT_UNROLLED
    for (int at = rows.first, buffer = 0; at < rows.end; at += Mma::STEP, buffer ^= 1) {
        auto load_next = [&] {
            if (at + Mma::STEP < rows.end)
                work.load_inner(buffer ^ 1, at + Mma::STEP);
        };
        Mma::await_tiles();
        if (!Mma::ASYNCHRONOUS || !work.has_work())
            load_next();
        if (!work.has_work())
            continue;
        typename Work::Logits logits;
        work.multiply(logits, buffer);
        if (Mma::ASYNCHRONOUS)
            load_next();
        work.absorb(logits, buffer, at);
    }
}

template <class Mma, class Work> DEVICE void sweep_in_slices(Work &work, Interval rows)
{
    int slices = (int)work.a.slices.value;
    work.prepare();
    for (int at = rows.first; at < rows.end; at += Mma::STEP) {
        typename Work::Logits logits;
        for (int turn = 1; turn <= slices; turn++) {
            int slice = work.a.slices.remainder(work.task.slice + turn);
            __syncthreads();
            if (slices > 1 || at == rows.first)
                work.load_outer(slice);
            work.seek_inner(at, slice);
            work.load_inner(0, at);
            Mma::await_tiles();
            if (work.has_work())
                work.multiply(logits, 0);
        }
        if (work.has_work())
            work.absorb(logits, 0, at);
    }
}

/* Takes `work` through the given rows of the other kind. */
template <class Mma, class Work> DEVICE void sweep(Work &work, Interval rows)
{
    if constexpr (Mma::GENERAL)
        sweep_in_slices<Mma>(work, rows);
    else
        sweep_ahead<Mma>(work, rows);
}

/* `body` is compiled only for the GPUs that have the Mma's instructions. No other is asked to run it. */
template <class Mma, class Shared, class Body> void launch_tiles(const Call &call, int64_t blocks, Body body)
{
    launch<Mma::THREADS, Mma::RESIDENT>(call, blocks, sizeof(Shared), [=] __device__ {
        if (Mma::COMPILED)
            body();
        else
            __trap();
    });
}

/* Calls run(mma) with the Mma for these operands. `Usual` names the tile sizes that suit one kernel in bf16. */
template <class Usual, class Run> void choose_mma(const Call &call, const Attention &a, const Run &run)
{
    if (!call.context)
        return;
    bool on_hopper = call.context->compiled_for == 90, capped = a.options.cap != 0;
    if (a.q.view.type != TYPE_BF16)
        call.context->backend->tf32 ? run(Tf32Mma()) : run(Fp32Mma());
    else if (!capped && a.widest_head() <= 64)
        on_hopper ? run(typename Usual::Hopper64()) : run(typename Usual::Ampere64());
    else if (!capped && a.widest_head() <= 128)
        on_hopper ? run(typename Usual::Hopper128()) : run(Bf16Mma<128, 32, 2>());
    else
        run(typename Usual::General());
}
