/* The exponential and the activations, for every back end. All of them pass NaN through.
 *
 * Whoever includes this first defines `Vec`, as a vector of floats or as one, and the few operations on it that are
 * used here. It may bring a quicker gate for the tanh GELU, by defining GATE_UNIT and gelu_gate(). */
#pragma once

#include <math.h>

#include "backend/backend.h"

/* Highest power first. */
INLINE Vec polynomial(Vec x, const float *coefficients, int count)
{
    Vec sum = splat(coefficients[0]);
    UNROLLED
    for (int i = 1; i < count; i++)
        sum = multiply_add(sum, x, splat(coefficients[i]));
    return sum;
}

/* e^x = 2^n (1 + r ratio), with |r| <= ln(2) / 2, for x below 170. The ratio is a minimax fit, good to 1e-8. */
typedef struct {
    Vec n, r, ratio;
} Power;

INLINE Power power_of_e(Vec x)
{
    static const float series[] = {0.00139012949F, 0.00836315034F, 0.0416668534F, 0.166665773F, 0.5F, 1};
    const float to_whole = 0x1.8p23F, ln2_high = 0x1.62e4p-1F, ln2_low = 0x1.7f7d1cp-20F;
    x = larger(splat(-110), x);
    Vec n = multiply_add(x, splat((float)M_LOG2E), splat(to_whole)) - to_whole;
    Vec r = multiply_add(n, splat(-ln2_low), multiply_add(n, splat(-ln2_high), x));
    return (Power){n, r, polynomial(r, series, COUNT_OF(series))};
}

INLINE Vec exponential(Vec x)
{
    Power p = power_of_e(x);
    return times_power_of_two(multiply_add(p.ratio, p.r, splat(1)), p.n);
}

/* Written in e^(-2|x|) - 1, which is formed without cancelling near 0. */
INLINE Vec hyperbolic_tangent(Vec x)
{
    Power p = power_of_e(-2 * absolute(x));
    Vec whole = times_power_of_two(splat(1), p.n), less_one = multiply_add(p.ratio * p.r, whole, whole - 1);
    Vec lower = less_one / (less_one + 2);
    return choose(x < 0, lower, -lower);
}

/* A function's value and derivative. Being inlined, the one that is not used is not computed. */
typedef struct {
    Vec value, slope;
} Curve;

/* Written in e^-|z|, which neither overflows nor cancels in either tail. */
INLINE Curve logistic(Vec z)
{
    Vec e = exponential(-absolute(z)), upper = 1 / (1 + e), lower = e * upper;
    return (Curve){choose(z < 0, lower, upper), lower * upper};
}

/* The normal distribution. Its tail is e^(-x^2 / 2) times a minimax polynomial in t, good to 1e-8 of itself. */
INLINE Curve normal_distribution(Vec x)
{
    static const float series[] = {-0.0188169231F, 0.0902939509F, -0.148389115F, 0.0706657176F, 0.00049188628F,
                                   0.0539079895F,  0.0906539454F, 0.111763257F,  0.12476465F,   0.124664636F};
    Vec t = 1 / multiply_add(absolute(x), splat(0.3125F), splat(1));
    Vec bell = exponential(x * x * -0.5F), tail = bell * t * polynomial(t, series, COUNT_OF(series));
    return (Curve){choose(x < 0, tail, 1 - tail), bell * (float)(M_2_SQRTPI * M_SQRT1_2 / 2)};
}

/* logistic(z), given z * GATE_UNIT. */
#ifndef GATE_UNIT
#define GATE_UNIT 1
#define gelu_gate logistic
#else
INLINE Curve gelu_gate(Vec scaled);
#endif

/* (1 + tanh(u)) / 2 = logistic(2 u), where u = sqrt(2 / pi) (x + 0.044715 x^3). */
INLINE Curve tanh_distribution(Vec x)
{
    const float linear = 2 * M_2_SQRTPI * M_SQRT1_2, cubic = 2 * M_2_SQRTPI * M_SQRT1_2 * 0.044715;
    Vec square = x * x;
    Curve gate = gelu_gate(x * multiply_add(square, splat(cubic * GATE_UNIT), splat(linear * GATE_UNIT)));
    return (Curve){gate.value, gate.slope * multiply_add(square, splat(3 * cubic), splat(linear))};
}

INLINE Curve activate(Activation activation, Vec x)
{
    if (activation == ACTIVATION_RELU)
        return (Curve){larger(splat(0), x), choose(x <= 0, splat(0), splat(1))};
    Curve gate = activation == ACTIVATION_GELU_TANH  ? tanh_distribution(x)
                 : activation == ACTIVATION_GELU_ERF ? normal_distribution(x)
                                                     : logistic(x);
    return (Curve){x * gate.value, multiply_add(x, gate.slope, gate.value)};
}
