/* A tensor as kernels see it. They take four or eight elements at a time, in one access where the rows are aligned and
 * one by one where they are not, so a result does not depend on which it is. */
#pragma once

#include "backend/cuda/kernels/threads.h"

extern "C" {
#include "base/random.h"
}

template <class T, int Width> struct Vector {
    T of[Width];

    DEVICE T operator[](int i) const
    {
        return of[i];
    }

    template <class Terms> DEVICE void add(const Terms &terms)
    {
        UNROLLED
        for (int i = 0; i < Width; i++)
            of[i] += terms[i];
    }

    DEVICE T sum() const
    {
        T total = (of[0] + of[1]) + (of[2] + of[3]);
        if constexpr (Width == 8)
            total += (of[4] + of[5]) + (of[6] + of[7]);
        return total;
    }
};
template <class T> using Four = Vector<T, 4>;
using Quad = Four<float>;

template <int Width, class T = float, class Element> DEVICE Vector<T, Width> vector_of(const Element &element)
{
    Vector<T, Width> vector;
    UNROLLED
    for (int i = 0; i < Width; i++)
        vector.of[i] = element(i);
    return vector;
}

template <class Element> DEVICE Quad quad_of(const Element &element)
{
    return vector_of<4>(element);
}

/* Elements as they came from memory. They are widened only when used, so that a thread's loads overlap. */
template <int Width> struct LoadedVector {
    uint32_t words[Width];
    bool narrow;

    DEVICE float operator[](int i) const
    {
        return __uint_as_float(!narrow ? words[i] : i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16);
    }
};
using Loaded = LoadedVector<4>;

template <int Count> DEVICE void load_words(uint32_t *words, const void *from)
{
    if constexpr (Count == 2) {
        uint2 both = *static_cast<const uint2 *>(from);
        words[0] = both.x, words[1] = both.y;
    }
    UNROLLED
    for (int i = 0; i + 4 <= Count; i += 4) {
        uint4 all = static_cast<const uint4 *>(from)[i / 4];
        words[i] = all.x, words[i + 1] = all.y, words[i + 2] = all.z, words[i + 3] = all.w;
    }
}

template <int Count> DEVICE void store_words(void *to, const Vector<uint32_t, Count> &words)
{
    if constexpr (Count == 2)
        *static_cast<uint2 *>(to) = {words[0], words[1]};
    UNROLLED
    for (int i = 0; i + 4 <= Count; i += 4)
        static_cast<uint4 *>(to)[i / 4] = {words[i], words[i + 1], words[i + 2], words[i + 3]};
}

struct View {
    char *data;
    unsigned pitch; /* in bytes */
    int rows, cols;
    DType type;
    bool aligned; /* every row, to 16 bytes */

    View() = default;
    View(const Tensor &t) // NOLINT(google-explicit-constructor)
        : data(static_cast<char *>(t.data)), pitch((unsigned)(t.stride * dtype_size(t.type))), rows((int)t.rows),
          cols((int)t.cols), type(t.type),
          aligned((reinterpret_cast<uintptr_t>(t.data) | (t.rows > 1 ? t.stride * dtype_size(t.type) : 0)) % 16 == 0)
    {
    }

    __host__ DEVICE explicit operator bool() const
    {
        return data != nullptr;
    }

    template <class T = float> DEVICE T &at(int64_t row, int col = 0) const
    {
        return reinterpret_cast<T *>(data + (uint64_t)(unsigned)row * pitch)[col];
    }

    DEVICE bool has_column(int col) const
    {
        return col < cols;
    }

    /* `col` is one of its columns, and a multiple of Width. What lies past the last column is 0, and so is all of an
     * absent tensor. */
    template <int Width = 4> DEVICE LoadedVector<Width> load(int64_t row, int col) const
    {
        if (!data)
            return {{}, type != TYPE_F32};
        return aligned && col + Width <= cols ? load_whole<Width>(row, col, type) : load_each<Width>(row, col);
    }

    /* The same for an operand that may also be F16. */
    DEVICE Quad load_stored(int64_t row, int col) const
    {
        Loaded x = load(row, col);
        return quad_of([&](int i) { return type == TYPE_F16 ? float_of_f16(x.words[i / 2] >> i % 2 * 16) : x[i]; });
    }

    /* It leaves out what lies past the last column. */
    template <int Width = 4, class Values> DEVICE void store(int64_t row, int col, const Values &values) const
    {
        auto x = vector_of<Width>([&](int i) { return (float)values[i]; });
        if (aligned && col + Width <= cols)
            store_whole(row, col, x, type);
        else
            store_each(row, col, x);
    }

    DEVICE float load_one(int64_t row, int col) const
    {
        return type == TYPE_BF16 ? __uint_as_float((uint32_t)at<uint16_t>(row, col) << 16) : at(row, col);
    }

    DEVICE void store_one(int64_t row, int col, float x) const
    {
        if (type == TYPE_BF16)
            at<uint16_t>(row, col) = (uint16_t)pack_bf16(x, 0);
        else
            at(row, col) = x;
    }

  protected:
    template <int Width> DEVICE LoadedVector<Width> load_whole(int64_t row, int col, DType known) const
    {
        LoadedVector<Width> x = {{}, known != TYPE_F32};
        if (x.narrow)
            load_words<Width / 2>(x.words, &at<uint16_t>(row, col));
        else
            load_words<Width>(x.words, &at(row, col));
        return x;
    }

    template <int Width> DEVICE void store_whole(int64_t row, int col, const Vector<float, Width> &x, DType known) const
    {
        if (known == TYPE_BF16)
            store_words(&at<uint16_t>(row, col),
                        vector_of<Width / 2, uint32_t>([&](int i) { return pack_bf16(x[2 * i], x[2 * i + 1]); }));
        else
            store_words(&at(row, col), vector_of<Width, uint32_t>([&](int i) { return __float_as_uint(x[i]); }));
    }

  private:
    /* Past the end, these two repeat the last column instead of branching: only some of a warp's lanes come here, and
     * nvcc 12.8 to 13.2 can miscompile a divergent branch inside another. */
    template <int Width> DEVICE LoadedVector<Width> load_each(int64_t row, int col) const
    {
        LoadedVector<Width> x = {{}, type != TYPE_F32};
        UNROLLED
        for (int i = 0; i < Width; i++) {
            int place = Smaller()(col + i, cols - 1);
            uint32_t kept = col + i < cols ? UINT32_MAX : 0;
            if (x.narrow)
                x.words[i / 2] |= (at<uint16_t>(row, place) & kept) << i % 2 * 16;
            else
                x.words[i] = __float_as_uint(at(row, place)) & kept;
        }
        return x;
    }

    template <int Width> DEVICE void store_each(int64_t row, int col, const Vector<float, Width> &x) const
    {
        float last = 0;
        UNROLLED
        for (int i = 0; i < Width; i++) {
            last = col + i < cols ? x[i] : last;
            store_one(row, Smaller()(col + i, cols - 1), last);
        }
    }
};

/* The usual View, for which a kernel is compiled apart: its type is known, and its rows are aligned whole vectors. It
 * gives the same bits in a fraction of the instructions. An absent one must not be loaded. */
template <DType Type> struct Dense : View {
    using View::View;
    __host__ DEVICE explicit Dense(const View &view) : View(view)
    {
    }

    static bool fits(const View &view)
    {
        return !view || (view.type == Type && view.aligned && view.cols % 8 == 0);
    }

    DEVICE bool has_column(int) const
    {
        return true;
    }

    template <int Width = 4> DEVICE LoadedVector<Width> load(int64_t row, int col) const
    {
        return load_whole<Width>(row, col, Type);
    }

    template <int Width = 4, class Values> DEVICE void store(int64_t row, int col, const Values &values) const
    {
        store_whole(row, col, vector_of<Width>([&](int i) { return (float)values[i]; }), Type);
    }
};
using DenseF32 = Dense<TYPE_F32>;
using DenseBf16 = Dense<TYPE_BF16>;

template <class Kind, class... Tensors> bool all_fit(const Tensors &...tensors)
{
    return (Kind::fits(tensors) && ...);
}

/* Dropout, by the rule in backend/op.h. */
struct Mask {
    View row_keys;
    uint64_t site;
    uint32_t first, threshold;
    float gain;

    Mask() = default;
    Mask(Dropout dropout, const Tensor &keys)
        : row_keys(keys), site(dropout.site), first((uint32_t)dropout.first),
          threshold(dropout_threshold(dropout.rate)), gain(1 / (1 - dropout.rate))
    {
    }

    DEVICE uint64_t key_of(int64_t row) const
    {
        return random_fold(row_keys.at<uint64_t>(row), site);
    }

    DEVICE float factor(uint64_t key, uint32_t index) const
    {
        return random_element(key, index) < threshold ? 0 : gain;
    }

    template <int Width = 4> DEVICE Vector<float, Width> factors(int row, int col) const
    {
        if (!row_keys)
            return vector_of<Width>([](int) { return 1.0F; });
        uint64_t key = key_of(row);
        return vector_of<Width>([&](int i) { return factor(key, first + col + i); });
    }
};

/* What one op borrows from another. */
void fill(Call &call, View out, float value);
void convert(Call &call, View x, View out); /* an absent x gives zeros */
void add_bias(Call &call, View xs, View biases, View out);
void column_sums(Call &call, View x, View addend, View out);
