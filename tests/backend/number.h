/* Reference arithmetic, which shares no code with the back ends. */
#ifndef TESTS_BACKEND_NUMBER_H
#define TESTS_BACKEND_NUMBER_H

#include <float.h>

#include "proto/tensor/dtype.h"

enum {
    ARITHMETIC_TYPES = DTYPE_I32 + 1,
    FLOAT_TYPES = DTYPE_F16 + 1,
};

/* A number holds any value of any real type exactly. */
typedef long double number;
_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold an i64");

/* Reads an element. A bool gives the value of its byte. */
number number_load(enum dtype dtype, const void *element);
/* Writes an element. The type must be able to hold `value` exactly. */
void number_store(enum dtype dtype, void *element, number value);

/* Rounds to the nearest value of any floating type. bf16 and f16 are reached by way of f32. */
number number_round(enum dtype dtype, number value);
number number_wrap(enum dtype dtype, unsigned __int128 bits);
number number_convert(enum dtype to, enum dtype from, number value);
/* The type in which arithmetic on `dtype` is done. */
enum dtype number_working_type(enum dtype dtype);
/* Returns the largest relative error of one rounding to a floating type. */
number number_roundoff(enum dtype dtype);
/* Computes one step of a sum, product, max or min, in the working type. */
number number_combine(enum dtype dtype, enum reduction reduction, number a, number b);

/* Draws a value, which is in [-1, 1] for an arithmetic floating type and anything for another
 * type. */
number number_random(enum dtype dtype);
/* Draws a value that is often NaN, infinite, subnormal, the end of a type's range, or on or beside
 * a rounding tie. */
number number_awkward(enum dtype dtype);

#endif
