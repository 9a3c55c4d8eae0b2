/* Every 16-bit pattern, and every place where the rounding of an f32 changes. */
#include <math.h>
#include <stdbool.h>

#include "proto/tensor/half.h"
#include "tests/suite.h"

static const struct format {
    float (*widen)(uint16_t half);
    uint16_t (*narrow)(float value);
    int fraction_bits, bias;
    unsigned infinity;
} formats[] = {
    {bf16_to_f32, bf16_from_f32, 7, 127, 0x7f80},
    {f16_to_f32, f16_from_f32, 10, 15, 0x7c00},
};

/* By IEEE 754's formula. Infinity's pattern gives the power of two after the largest value. */
static double magnitude_of(const struct format *format, unsigned bits)
{
    int field = (int)bits >> format->fraction_bits;
    double fraction = ldexp(bits % (1U << format->fraction_bits), -format->fraction_bits);
    return field ? ldexp(1 + fraction, field - format->bias) : ldexp(fraction, 1 - format->bias);
}

static void expect_narrowed(const struct format *format, float value, unsigned bits)
{
    if (format->narrow(value) != bits || format->narrow(-value) != (bits | 0x8000))
        ck_abort_msg("%a became 0x%04x, not 0x%04x", value, format->narrow(value), bits);
}

START_TEST(every_pattern_widens_exactly)
{
    const struct format *format = &formats[_i];
    for (unsigned bits = 0; bits <= 0xffff; bits++) {
        unsigned low = bits & 0x7fff;
        float value = format->widen((uint16_t)bits);
        double magnitude = low < format->infinity ? magnitude_of(format, low) : INFINITY;
        bool right = low > format->infinity ? isnan(value) : fabsf(value) == magnitude;
        if (!right || !signbit(value) != (bits == low))
            ck_abort_msg("0x%04x became %a", bits, value);
    }
}
END_TEST

START_TEST(values_narrow_to_the_nearest_and_ties_to_even)
{
    const struct format *format = &formats[_i];
    random_seed(1);
    for (unsigned bits = 0; bits < format->infinity; bits++) {
        double below = magnitude_of(format, bits), above = magnitude_of(format, bits + 1);
        float tie = (float)((below + above) / 2);
        expect_narrowed(format, (float)below, bits);
        expect_narrowed(format, nextafterf((float)below, INFINITY), bits);
        expect_narrowed(format, (float)(below + (above - below) * fabs(random_real()) * 0.49),
                        bits);
        expect_narrowed(format, nextafterf(tie, 0), bits);
        expect_narrowed(format, tie, bits + bits % 2);
        expect_narrowed(format, nextafterf(tie, INFINITY), bits + 1);
        expect_narrowed(format, nextafterf((float)above, 0), bits + 1);
    }
    for (int exponent = format->bias + 1; exponent <= 128; exponent++)
        expect_narrowed(format, ldexpf(1.5F, exponent), format->infinity);
}
END_TEST

START_TEST(every_nan_stays_a_nan)
{
    const struct format *format = &formats[_i];
    for (uint32_t payload = 1; payload < 1U << 23; payload++) {
        uint32_t bits = payload << 31 | 0x7f800000 | payload;
        if ((format->narrow(f32_from_bits(bits)) & 0x7fffU) <= format->infinity)
            ck_abort_msg("0x%08x is no longer a NaN", bits);
    }
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("half");
    TCase *tests = suite_add_case(suite, "half");
    tcase_add_loop_test(tests, every_pattern_widens_exactly, 0, 2);
    tcase_add_loop_test(tests, values_narrow_to_the_nearest_and_ties_to_even, 0, 2);
    tcase_add_loop_test(tests, every_nan_stays_a_nan, 0, 2);
    return suite;
}
