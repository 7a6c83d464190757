/* A "stored" operand: frozen weights of any type, which are widened in registers. */
#pragma once

#include "backend/cuda/kernels/view.h"

/* Byte i of the word, times the scale. Converting an integer is slow, so the byte is set into the fraction of 2^15,
 * where it counts in ones. Every step is exact. */
DEVICE float dequantized(uint32_t quants, int i, float scale)
{
    uint32_t biased = quants ^ 0x80808080;
    uint32_t placed = (i == 0 ? biased << 8 : biased >> 8 * (i - 1)) & 0xff00;
    return fmaf(__uint_as_float(0x47000000 | placed), scale, -(0x1p15F + 128) * scale);
}

struct Stored : View {
    View scales; /* of Q8_0 */

    Stored(const Tensor &t) // NOLINT(google-explicit-constructor)
        : View(t), scales(t.type == TYPE_Q8_0 ? q8_scales(&t) : Tensor{})
    {
    }

    DEVICE uint16_t scale_bits(int64_t row, int col) const
    {
        return scales.at<uint16_t>(row, (int)((unsigned)col / Q8_BLOCK));
    }

    /* As View::load(). */
    DEVICE Quad quad(int64_t row, int col) const
    {
        if (type != TYPE_Q8_0)
            return load_stored(row, col);
        uint32_t quants = at<uint32_t>(row, col / 4);
        float scale = float_of_f16(scale_bits(row, col));
        return quad_of([&](int i) { return dequantized(quants, i, scale); });
    }
};

/* 16 bytes of an aligned row, as they came from memory. */
template <DType Type> struct Chunk {
    static constexpr int WIDTH = Type == TYPE_Q8_0 ? 16 : 8;
    uint32_t words[4];
    uint16_t scale;

    DEVICE void load(const Stored &from, int row, int col)
    {
        load_words<4>(words, &from.at<char>(row, col * (16 / WIDTH)));
        if constexpr (Type == TYPE_Q8_0)
            scale = from.scale_bits(row, col);
    }

    DEVICE float operator[](int i) const
    {
        if constexpr (Type == TYPE_Q8_0)
            return dequantized(words[i / 4], i % 4, float_of_f16(scale));
        else if constexpr (Type == TYPE_F16)
            return float_of_f16(words[i / 2] >> i % 2 * 16);
        else
            return __uint_as_float(i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16);
    }
};
