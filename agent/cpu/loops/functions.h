/* Functions of f32 that have no branch and no call, so that loops over them vectorise. Each is
 * within 2 ulp over all of f32. The polynomials are minimax fits over the ranges named, with the
 * highest power first.
 *
 * Compile with -ffp-contract=off, because a loop's vector body and its scalar tail must round
 * alike. */
#ifndef AGENT_CPU_LOOPS_FUNCTIONS_H
#define AGENT_CPU_LOOPS_FUNCTIONS_H

#include <math.h>

#include "agent/cpu/loops/simd.h"
#include "proto/tensor/half.h"

#define POLYNOMIAL(x, coefficients)                                                                \
    polynomial(x, coefficients, sizeof(coefficients) / sizeof *(coefficients))

/* ln 2 in two parts. The first has so few digits that its product with an exponent is exact. */
#define LN2_HIGH 0.693359375F
#define LN2_LOW (-2.12194440e-4F)

IN_LOOP float multiply_add(float a, float b, float c)
{
#ifdef __FP_FAST_FMAF
    return fmaf(a, b, c);
#else
    return a * b + c;
#endif
}

IN_LOOP float polynomial(float x, const float *coefficients, size_t count)
{
    float sum = coefficients[0];
#pragma GCC unroll 8
    for (size_t i = 1; i < count; i++)
        sum = multiply_add(sum, x, coefficients[i]);
    return sum;
}

IN_LOOP float power_of_two(int32_t exponent)
{
    return f32_from_bits(((uint32_t)exponent + 127) << 23);
}

/* exp(x) = fraction * 2^exponent */
struct scaled {
    float fraction;
    int32_t exponent;
};

IN_LOOP struct scaled exp_scaled(float x)
{
    /* (exp(r) - 1 - r) / r^2, for |r| <= ln(2) / 2 */
    static const float series[] = {0.00138145511F, 0.00836873613F, 0.041668389F, 0.166665211F,
                                   0.49999994F};
    /* Adding this leaves the nearest integer in the low bits. */
    const float rounder = 0x1.8p23F;
    float shifted = multiply_add(x, (float)M_LOG2E, rounder), n = shifted - rounder;
    float r = multiply_add(n, -LN2_LOW, multiply_add(n, -LN2_HIGH, x));
    return (struct scaled){1 + multiply_add(r * r, POLYNOMIAL(r, series), r),
                           (int32_t)(f32_to_bits(shifted) - f32_to_bits(rounder))};
}

/* Computes exp(x) for |x| < 87, where the result is a normal number. */
IN_LOOP float exp_moderate(float x)
{
    struct scaled scaled = exp_scaled(x);
    return scaled.fraction * power_of_two(scaled.exponent);
}

IN_LOOP float f32_exponential(float x)
{
    /* A very negative x, such as a masked attention score, gives 0 directly. Getting there by
     * underflow is very slow on some processors. */
    int vanishes = x < -104;
    struct scaled scaled = exp_scaled(vanishes ? 0 : x > 89 ? 89 : x);
    /* Scaling in two steps lets the result reach the subnormals and infinity. */
    int32_t half = scaled.exponent >> 1;
    float result = scaled.fraction * power_of_two(half) * power_of_two(scaled.exponent - half);
    return vanishes ? 0 : result;
}

IN_LOOP float f32_logarithm(float x)
{
    /* (log(1 + f) - f + f^2 / 2) / f^3, for sqrt(1/2) <= 1 + f <= sqrt(2) */
    static const float series[] = {-0.0763200447F, 0.12760748F,  -0.131606862F, 0.142019004F,
                                   -0.166233242F,  0.200012192F, -0.250008225F, 0.333333313F};
    const uint32_t least = f32_to_bits((float)M_SQRT1_2);
    int subnormal = x < 0x1p-126F;
    uint32_t bits = f32_to_bits(subnormal ? x * 0x1p23F : x) - least;
    float exponent = (float)((int32_t)bits >> 23) - (subnormal ? 23.0F : 0.0F);
    float f = f32_from_bits((bits & 0x7fffff) + least) - 1;
    float rest =
        multiply_add(f * f, multiply_add(f, POLYNOMIAL(f, series), -0.5F), exponent * LN2_LOW);
    float result = multiply_add(exponent, LN2_HIGH, f + rest);
    result = x < INFINITY ? result : x;
    result = x < 0 ? NAN : result;
    return x == 0 ? -INFINITY : result;
}

IN_LOOP float f32_hyperbolic_tangent(float x)
{
    /* (tanh(a) - a) / a^3 in powers of a^2, for a <= 0.625 */
    static const float series[] = {-0.00570500037F, 0.020639101F, -0.0537397191F, 0.133314416F,
                                   -0.333332807F};
    float a = fabsf(x) > 10 ? 10 : fabsf(x), square = a * a;
    float near = multiply_add(a * square, POLYNOMIAL(square, series), a);
    float far = 1 - 2 / (exp_moderate(a + a) + 1);
    return copysignf(a < 0.625F ? near : far, x);
}

IN_LOOP float f32_error_function(float x)
{
    /* erf(a) / a - 1 in powers of a^2, for a <= 1 */
    static const float series[] = {7.85421871e-05F, -0.00080103107F, 0.00518834218F, -0.0268538203F,
                                   0.112835854F,    -0.37612626F,    0.128379166F};
    /* log(1 - erf(a)) in powers of a - 1, for 1 <= a <= 4 */
    static const float tail[] = {0.000185577519F, -0.00182617572F, 0.00989090744F, -0.041500695F,
                                 -0.84311831F,    -2.6389668F,     -1.84960556F};
    float a = fabsf(x) > 4 ? 4 : fabsf(x);
    float near = multiply_add(a, POLYNOMIAL(a * a, series), a);
    float far = 1 - exp_moderate(POLYNOMIAL(a - 1, tail));
    return copysignf(a < 1 ? near : far, x);
}

#endif
