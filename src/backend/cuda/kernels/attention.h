/* What attention's kernels share (Dao, 2023): a block owns a tile of one example's queries, or of its keys, in one
 * head, and sweeps through the tiles of the other kind that it can see. Scores never leave the registers.
 *
 * A head that is wider than a tile is cut into slices, with a block for each. Every one of them needs the whole scores,
 * so it goes through all slices for those, and ends with its own. */
#pragma once

#include "backend/cuda/kernels/scalar.h"
#include "backend/cuda/kernels/tiles.h"

/* An operand whose columns are equal runs, one for each head. */
struct Heads {
    View view;
    int width;
    bool aligned;

    Heads(const Tensor &tensor, int heads)
        : view(tensor), width(view.cols / heads), aligned(view.aligned && width * dtype_size(view.type) % 16 == 0)
    {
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

/* All that the scores need to know of a query. One that lies past the example's end sees nothing. */
struct alignas(16) Query {
    int first_key, keys; /* that it sees */
    float lse, delta;    /* for the gradient */
    uint64_t dropout_key;
    int position;

    DEVICE bool sees(int key) const
    {
        return (unsigned)(key - first_key) < (unsigned)keys;
    }
};

/* Those of a block's own queries. They would take registers that only dropout has a use for. */
struct DropoutKeys {
    uint64_t of[TILE];

    DEVICE void keep(const Query (&queries)[2])
    {
        __syncwarp();
        if (lane_number() % 4 == 0)
            at(0) = queries[0].dropout_key, at(1) = queries[1].dropout_key;
        __syncwarp();
    }

    DEVICE uint64_t &at(int half)
    {
        return of[warp_number() * WARP_ROWS + Patch<8>::row(half)];
    }
};

/* The relative bias of a pair of tiles, for every distance in it. */
template <int Step> struct Biases {
    float of[TILE + Step];
};

struct Attention {
    Heads q, k, v;
    View q_offsets, k_offsets, q_starts, bias, buckets;
    Mask mask;
    decltype(Attributes::attention) options;
    int slices = 0, band = 0, bands = 0;

    explicit Attention(const Call &call)
        : q(call.in[ATTENTION_Q], call.attributes.attention.heads),
          k(call.in[ATTENTION_K], call.attributes.attention.heads),
          v(call.in[ATTENTION_V], call.attributes.attention.heads), q_offsets(call.in[ATTENTION_Q_OFFSETS]),
          k_offsets(call.in[ATTENTION_K_OFFSETS]), q_starts(call.in[ATTENTION_Q_STARTS]), bias(call.in[ATTENTION_BIAS]),
          buckets(call.in[ATTENTION_BUCKETS]), mask(call.attributes.dropout, call.in[ATTENTION_ROW_KEYS]),
          options(call.attributes.attention)
    {
    }

    /* Only the GPU knows the examples' lengths, so each block is given a band of rows, and takes the tiles that begin
     * there. Returns the number of blocks. */
    int64_t plan_blocks(int rows, int64_t band_rows, int width)
    {
        slices = (int)max64(ceil_div(max64(q.width, v.width), width), 1);
        band = (int)band_rows;
        bands = (int)ceil_div(rows, band);
        return (int64_t)bands * slices * options.heads;
    }

    /* About one tile to a band, however short the examples are. */
    int64_t usual_band(int rows) const
    {
        return min64(max64(rows / max64(q_offsets.rows - 1, 1), 1), TILE);
    }

    DEVICE int band_number() const
    {
        return (int)(blockIdx.x / slices % bands);
    }

    template <class Mma, class Body> DEVICE void for_each_task(const View &offsets, const Body &body) const
    {
        if (Mma::ON_TENSOR_CORES && !FROM_AMPERE) /* an older GPU has no such code, and is never asked for it */
            return;
        int first_row = band_number() * band, examples = offsets.rows - 1, e = 0;
        for (int end = examples; end - e > 1;) {
            int middle = (e + end) / 2;
            (offsets.at<int32_t>(middle) <= first_row ? e : end) = middle;
        }
        for (; e < examples && offsets.at<int32_t>(e) < first_row + band; e++) {
            int offset = offsets.at<int32_t>(e),
                first = offset < first_row ? (first_row - offset + TILE - 1) / TILE * TILE : 0;
            if (offset + first < Smaller()(offsets.at<int32_t>(e + 1), first_row + band))
                body(Task{example(e), (int)(blockIdx.x / slices / bands), (int)(blockIdx.x % slices), first});
        }
    }

    DEVICE Example example(int e) const
    {
        int first_query = q_offsets.at<int32_t>(e), first_key = k_offsets.at<int32_t>(e);
        return {first_query, q_offsets.at<int32_t>(e + 1) - first_query, first_key,
                k_offsets.at<int32_t>(e + 1) - first_key, q_starts ? q_starts.at<int32_t>(e) : 0};
    }

    DEVICE int position(const Example &x, int query) const
    {
        return options.block_size > 0 ? Smaller()(query / options.block_size, x.keys - 1) : query + x.start;
    }

    /* Both grow with the position. */
    DEVICE int first_seen(int position) const
    {
        return options.window > 0 && position > options.window ? position - options.window : 0;
    }

    DEVICE int end_seen(const Example &x, int position) const
    {
        return options.causal       ? Smaller()(x.keys, position + 1)
               : options.window > 0 ? Smaller()(x.keys, position + options.window + 1)
                                    : x.keys;
    }

    /* Of the keys that the queries before `end` see. Those after them may hold anything. */
    DEVICE int end_seen_by(const Example &x, int end) const
    {
        return x.queries > 0 ? end_seen(x, position(x, Smaller()(end, x.queries) - 1)) : 0;
    }

    DEVICE Query query(const Task &task, int index) const
    {
        const Example &x = task.example;
        Query described = {};
        described.position = position(x, index);
        if (index >= x.queries)
            return described;
        described.first_key = first_seen(described.position);
        int end = end_seen(x, described.position);
        described.keys = end > described.first_key ? end - described.first_key : 0;
        if (mask.row_keys)
            described.dropout_key = random_fold(mask.key_of(x.first_query + index), mask.first + task.head);
        return described;
    }

    /* Rows [first, end) of an example that begins at `offset`, in one slice of the task's head. */
    static DEVICE Region region(const Heads &of, const Task &task, int offset, int first, int end, int slice, int width)
    {
        return {of.view,   offset + first, end - first, task.head * of.width + slice * width, of.width - slice * width,
                of.aligned};
    }

    DEVICE int reach() const
    {
        return buckets.rows / 2;
    }

    /* The block starts to load the biases from the distance `least` on, or zeros if there are none. */
    template <int Step> DEVICE void load_biases(Biases<Step> &biases, int head, int least) const
    {
        int distance = least + (int)threadIdx.x, far = reach();
        if (threadIdx.x >= TILE + Step)
            return;
        if (bias) {
            int bucket = buckets.at<int32_t>((distance < -far ? -far : Smaller()(distance, far)) + far);
            start_copy(&biases.of[threadIdx.x], &bias.at(bucket, head));
        } else {
            biases.of[threadIdx.x] = 0;
        }
    }

    /* Returns the factor that then turns q.k into the logits. Like dropout, the soft cap has a separate pass over a
     * warp's results, so that the usual case has no branch there. */
    template <int Step> DEVICE float apply_cap(Patch<Step> &logits) const
    {
        if (options.cap == 0)
            return options.scale;
        float inner = options.scale / options.cap;
        logits.each([&](float &matmul, int, int) { matmul = tanhf(matmul * inner); });
        return options.cap;
    }
};

/* Takes `work` through the rows [first, end) of the other kind. Where there is a spare buffer, and the head is a single
 * slice, each step's tiles load while those before them are worked on. */
template <class Mma, class Work> DEVICE void sweep(Work &work, int first, int end, int slices, int own_slice)
{
    bool ahead = Mma::BUFFERS == 2 && slices == 1;
    int buffer = 0;
    for (int at = first; at < end; at += Mma::STEP, buffer ^= ahead) {
        typename Work::Logits logits;
        for (int turn = 1; turn <= slices; turn++) {
            if (!ahead || at == first) {
                int slice = (own_slice + turn) % slices;
                __syncthreads();
                if (slices > 1 || at == first)
                    work.load_outer(slice);
                work.load_inner(0, at, slice);
            }
            await_copies();
            __syncthreads();
            if (ahead && at + Mma::STEP < end)
                work.load_inner(buffer ^ 1, at + Mma::STEP, 0);
            if (work.warp_has_rows())
                work.multiply(logits, buffer);
        }
        if (work.warp_has_rows())
            work.absorb(logits, buffer, at);
    }
}

/* Calls run(mma) with the Mma for these operands. In bf16, a tile is as wide as the head if the registers allow. */
template <int Bf16Step, class Run> void choose_mma(const Call &call, const Attention &a, const Run &run)
{
    if (a.q.view.type == TYPE_BF16 && max64(a.q.width, a.v.width) > 64)
        run(Bf16Mma<128, 32>());
    else if (a.q.view.type == TYPE_BF16)
        run(Bf16Mma<64, Bf16Step>());
    else if (call.context && call.context->backend->tf32)
        run(Tf32Mma());
    else
        run(Fp32Mma());
}
