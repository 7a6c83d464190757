/* A tensor as kernels see it. They take four elements at a time, in one access where the rows are aligned and one by
 * one where they are not, so a result does not depend on which it is. */
#pragma once

#include "backend/cuda/kernels/threads.h"

extern "C" {
#include "base/random.h"
}

template <class T> struct Four {
    T of[4];

    DEVICE T operator[](int i) const
    {
        return of[i];
    }

    template <class Terms> DEVICE void add(const Terms &terms)
    {
        UNROLLED
        for (int i = 0; i < 4; i++)
            of[i] += terms[i];
    }

    DEVICE T sum() const
    {
        return (of[0] + of[1]) + (of[2] + of[3]);
    }
};
using Quad = Four<float>;

template <class Element> DEVICE Quad quad_of(const Element &element)
{
    return {{element(0), element(1), element(2), element(3)}};
}

/* Four elements as they came from memory. They are widened only when used, so that a thread's loads overlap. */
struct Loaded {
    uint32_t words[4];
    bool narrow;

    DEVICE float operator[](int i) const
    {
        return __uint_as_float(!narrow ? words[i] : i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16);
    }
};

struct View {
    char *data;
    int64_t stride;
    int rows, cols;
    DType type;
    bool aligned; /* every row, to 16 bytes */

    View() = default;
    View(const Tensor &t) // NOLINT(google-explicit-constructor)
        : data(static_cast<char *>(t.data)), stride(t.stride), rows((int)t.rows), cols((int)t.cols), type(t.type),
          aligned((reinterpret_cast<uintptr_t>(t.data) | (t.rows > 1 ? t.stride * dtype_size(t.type) : 0)) % 16 == 0)
    {
    }

    __host__ DEVICE explicit operator bool() const
    {
        return data != nullptr;
    }

    template <class T = float> DEVICE T &at(int64_t row, int col = 0) const
    {
        return reinterpret_cast<T *>(data)[row * stride + col];
    }

    /* `col` is a multiple of 4. What lies past the last column is 0, and so is all of an absent tensor. */
    DEVICE Loaded load(int64_t row, int col) const
    {
        Loaded x = {{}, type != TYPE_F32};
        if (!data)
            return x;
        if (!aligned || col + 4 > cols) {
            UNROLLED
            for (int i = 0; i < 4; i++) {
                if (col + i < cols && x.narrow)
                    x.words[i / 2] |= (uint32_t)at<uint16_t>(row, col + i) << i % 2 * 16;
                else if (col + i < cols)
                    x.words[i] = __float_as_uint(at(row, col + i));
            }
        } else if (x.narrow) {
            uint2 both = *reinterpret_cast<const uint2 *>(&at<uint16_t>(row, col));
            x.words[0] = both.x, x.words[1] = both.y;
        } else {
            uint4 all = *reinterpret_cast<const uint4 *>(&at(row, col));
            x.words[0] = all.x, x.words[1] = all.y, x.words[2] = all.z, x.words[3] = all.w;
        }
        return x;
    }

    /* The same for an operand that may also be F16. */
    DEVICE Quad load_stored(int64_t row, int col) const
    {
        Loaded x = load(row, col);
        return quad_of([&](int i) { return type == TYPE_F16 ? float_of_f16(x.words[i / 2] >> i % 2 * 16) : x[i]; });
    }

    /* It leaves out what lies past the last column. */
    template <class Values> DEVICE void store(int64_t row, int col, const Values &values) const
    {
        Quad x = quad_of([&](int i) { return (float)values[i]; });
        if (!aligned || col + 4 > cols) {
            UNROLLED
            for (int i = 0; i < 4; i++)
                if (col + i < cols)
                    store_one(row, col + i, x[i]);
        } else if (type == TYPE_BF16) {
            *reinterpret_cast<uint2 *>(&at<uint16_t>(row, col)) = {pack_bf16(x[0], x[1]), pack_bf16(x[2], x[3])};
        } else {
            *reinterpret_cast<float4 *>(&at(row, col)) = {x[0], x[1], x[2], x[3]};
        }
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
};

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

    DEVICE Quad factors(int row, int col) const
    {
        if (!row_keys)
            return {{1, 1, 1, 1}};
        uint64_t key = key_of(row);
        return quad_of([&](int i) { return factor(key, first + col + i); });
    }
};

/* What one op borrows from another. */
void fill(Call &call, View out, float value);
void convert(Call &call, View x, View out); /* an absent x gives zeros */
void add_bias(Call &call, View xs, View biases, View out);
void column_sums(Call &call, View x, View addend, View out);
