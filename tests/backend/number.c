#include "tests/backend/number.h"

#include <math.h>
#include <string.h>

#include "tests/backend/float8.h"
#include "tests/backend/harness.h"

static const struct format {
    int digits, bias;
} formats[FLOAT_TYPES] = {
    [DTYPE_F64] = {53, 1023},
    [DTYPE_F32] = {24, 127},
    [DTYPE_BF16] = {8, 127},
    [DTYPE_F16] = {11, 15},
};

static double half_decode(struct format format, unsigned bits)
{
    int one = 1 << (format.digits - 1);
    int fraction = (int)bits % one;
    int field = (int)(bits & 0x7fff) / one;
    double magnitude = ldexp(field ? one + fraction : 2 * fraction, field - format.bias) / one;
    if (field > 2 * format.bias)
        magnitude = fraction ? NAN : INFINITY;
    return bits & 0x8000 ? -magnitude : magnitude;
}

/* Returns the exponent of the power of two at or below a value. A subnormal gets that of the least
 * normal number. */
static int half_exponent(struct format format, double value)
{
    return (int)max64(ilogb(value), 1 - format.bias);
}

static uint16_t half_encode(struct format format, double value)
{
    int one = 1 << (format.digits - 1);
    int sign = signbit(value) ? 0x8000 : 0;
    if (!isfinite(value))
        return (uint16_t)(sign + (2 * format.bias + 1) * one + (isnan(value) ? one / 2 : 0));
    int exponent = half_exponent(format, value);
    int significand = (int)ldexp(fabs(value) * one, -exponent);
    return (uint16_t)(sign + (exponent + format.bias - 1) * one + significand);
}

union element {
    double f64;
    float f32;
    uint16_t half;
    uint64_t bits;
};

static bool is_unsigned(enum dtype dtype)
{
    return dtype >= DTYPE_U64 && dtype <= DTYPE_BOOL;
}

static bool is_floating(enum dtype dtype)
{
    return dtype_is_float(dtype) || dtype_is_float8(dtype);
}

number number_load(enum dtype dtype, const void *element)
{
    union element value = {.bits = 0};
    memcpy(&value, element, (size_t)dtype_size(dtype));
    switch (dtype) {
    case DTYPE_F64:
        return value.f64;
    case DTYPE_F32:
        return value.f32;
    case DTYPE_BF16:
    case DTYPE_F16:
        return half_decode(formats[dtype], value.half);
    default:
        return dtype_is_float8(dtype) ? float8_decode(dtype, (int)value.bits)
                                      : number_wrap(dtype, value.bits);
    }
}

void number_store(enum dtype dtype, void *element, number value)
{
    union element stored;
    if (dtype == DTYPE_F64)
        stored.f64 = (double)value;
    else if (dtype == DTYPE_F32)
        stored.f32 = (float)value;
    else if (dtype_is_float(dtype))
        stored.half = half_encode(formats[dtype], (double)value);
    else if (dtype_is_float8(dtype))
        stored.bits = float8_encode(dtype, (double)value);
    else
        stored.bits = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
    memcpy(element, &stored, (size_t)dtype_size(dtype));
}

number number_round(enum dtype dtype, number value)
{
    if (dtype == DTYPE_F64)
        return (double)value;
    if (dtype_is_float8(dtype))
        return float8_decode(dtype, float8_encode(dtype, (double)value));
    double single = (float)value;
    if (dtype == DTYPE_F32 || !isfinite(single))
        return single;
    struct format format = formats[dtype];
    double spacing = ldexp(1, half_exponent(format, single) - format.digits + 1);
    double rounded = rint(single / spacing) * spacing;
    return fabs(rounded) < ldexp(2, format.bias) ? rounded : copysign(INFINITY, rounded);
}

number number_wrap(enum dtype dtype, unsigned __int128 bits)
{
    int unused = 64 - 8 * dtype_size(dtype);
    uint64_t high = (uint64_t)bits << unused;
    return is_unsigned(dtype) ? (number)(high >> unused) : (number)((int64_t)high >> unused);
}

number number_convert(enum dtype to, enum dtype from, number value)
{
    if (to == DTYPE_BOOL || from == DTYPE_BOOL)
        value = value != 0;
    if (is_floating(to))
        return number_round(to, dtype_is_float8(to) && !is_floating(from) ? (float)value : value);
    if (is_floating(from)) {
        number limit = ldexpl(1, 8 * dtype_size(to) - !is_unsigned(to));
        value = isnan(value) ? 0 : fminl(fmaxl(value, is_unsigned(to) ? 0 : -limit), limit - 1);
    }
    return number_wrap(to, value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value);
}

enum dtype number_working_type(enum dtype dtype)
{
    return dtype == DTYPE_BF16 || dtype == DTYPE_F16 ? DTYPE_F32 : dtype;
}

number number_roundoff(enum dtype dtype)
{
    return ldexp(1, -formats[dtype].digits);
}

number number_combine(enum dtype dtype, enum reduction reduction, number a, number b)
{
    if (isnan(a) || isnan(b))
        return NAN;
    if (reduction == REDUCTION_MAX || reduction == REDUCTION_MIN)
        return (a > b) == (reduction == REDUCTION_MAX) ? a : b;
    bool multiply = reduction == REDUCTION_PROD;
    if (!dtype_is_float(dtype)) {
        __int128 x = (int64_t)a, y = (int64_t)b;
        return number_wrap(dtype, multiply ? x * y : x + y);
    }
    double result = multiply ? (double)a * (double)b : (double)a + (double)b;
    return number_round(number_working_type(dtype), result);
}

number number_random(enum dtype dtype)
{
    if (dtype == DTYPE_BOOL)
        return random_bits() & 1 ? 0 : random_between(1, UINT8_MAX);
    if (dtype_is_float(dtype))
        return number_round(dtype, random_real());
    if (dtype_is_float8(dtype))
        return float8_decode(dtype, (int)random_between(0, UINT8_MAX));
    return number_wrap(dtype, random_bits());
}

/* Draws a value that is halfway between two neighbours of some floating type, or one bit of some
 * type away from there. */
static number random_tie(void)
{
    int digits = formats[random_between(0, FLOAT_TYPES - 1)].digits;
    number tie = (number)(random_bits() >> (63 - digits) | 1ULL << digits | 1);
    number nudge = ldexpl(random_between(-1, 1), -(int)random_between(1, 45));
    return ldexpl(tie + nudge, (int)random_between(-26, 62) - digits);
}

number number_awkward(enum dtype dtype)
{
    static const number edges[] = {
        0,        1,       0.5,     1.5,          65504,       65519,      65520,
        0x1p-14,  0x1p-24, 0x1p-25, 0x1.8p-24,    0x1p-126,    0x1p-133,   0x1p-149,
        0x1p-150, 0x1p31,  0x1p32,  0x1p31 - 0.5, 0x1p31 - 1,  0x1p31 + 1, 0x1p63L - 1,
        0x1p63,   0x1p64,  FLT_MAX, DBL_MAX,      DBL_MIN / 4, INFINITY,   NAN,
    };
    int64_t choice = random_between(0, 3);
    if (choice > 1)
        return number_random(dtype);
    number value = choice ? edges[random_between(0, COUNT(edges) - 1)] : random_tie();
    return number_convert(dtype, DTYPE_F64, random_bits() & 1 ? value : -value);
}
