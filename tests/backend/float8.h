/* The reference for the 8-bit floating types, which finds the nearest code by searching. */
#ifndef TESTS_BACKEND_FLOAT8_H
#define TESTS_BACKEND_FLOAT8_H

#include <math.h>

#include "proto/tensor/dtype.h"

/* `last` is the code of the largest number, and `beyond` is the code that larger numbers get. */
static const struct float8_format {
    int fractions, bias, last, beyond, nan;
} float8_formats[DTYPE_COUNT] = {
    [DTYPE_F8_E4M3] = {8, 7, 0x7e, 0x7e, 0x7f},      [DTYPE_F8_E5M2] = {4, 15, 0x7b, 0x7c, 0x7f},
    [DTYPE_F8_E8M0] = {1, 127, 0xfe, 0xff, 0xff},    [DTYPE_F8_E4M3FNUZ] = {8, 8, 0x7f, 0x80, 0x80},
    [DTYPE_F8_E5M2FNUZ] = {4, 16, 0x7f, 0x80, 0x80},
};

/* Returns the value that a code without a sign would have if the type had no largest number. */
static inline double float8_unbounded(const struct float8_format *format, int code)
{
    int field = code / format->fractions;
    double fraction = (double)(code % format->fractions) / format->fractions;
    bool is_subnormal = field == 0 && format->fractions > 1;
    return ldexp(is_subnormal ? 2 * fraction : 1 + fraction, field - format->bias);
}

static inline double float8_decode(enum dtype dtype, int code)
{
    const struct float8_format *format = &float8_formats[dtype];
    int magnitude = dtype == DTYPE_F8_E8M0 ? code : code % 0x80;
    double sign = magnitude == code ? 1 : -1;
    if (dtype == DTYPE_F8_E5M2 && magnitude == format->beyond)
        return sign * INFINITY;
    if (code == format->nan || magnitude > format->last)
        return NAN;
    return sign * float8_unbounded(format, magnitude);
}

/* Rounds once, and treats what is out of range as proto/tensor/float8.h says. */
static inline uint8_t float8_encode(enum dtype dtype, double value)
{
    const struct float8_format *format = &float8_formats[dtype];
    if (isnan(value))
        return (uint8_t)format->nan;
    int code = 0;
    for (; code <= format->last; code++) {
        double middle = (float8_unbounded(format, code) + float8_unbounded(format, code + 1)) / 2;
        bool tie_stays = dtype != DTYPE_F8_E8M0 && code % 2 == 0;
        if (fabs(value) < middle || (fabs(value) == middle && tie_stays))
            break;
    }
    if (code > format->last)
        code = format->beyond;
    bool has_sign = dtype != DTYPE_F8_E8M0 && (code > 0 || format->nan != 0x80);
    return (uint8_t)(has_sign && signbit(value) ? code | 0x80 : code);
}

#endif
