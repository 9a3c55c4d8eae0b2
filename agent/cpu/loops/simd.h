/* The types and macros in which the inner loops are written. A type has the name of its dtype, so
 * that macros can build the names of loops from it. */
#ifndef AGENT_CPU_LOOPS_SIMD_H
#define AGENT_CPU_LOOPS_SIMD_H

#include <math.h>
#include <stdint.h>

typedef double f64;
typedef float f32;
typedef uint16_t bf16;
typedef uint16_t f16;
typedef int64_t i64;
typedef int32_t i32;

#define IN_LOOP __attribute__((always_inline)) static inline
#define EACH_BELOW(limit) _Pragma("omp simd") for (int64_t i = 0; i < (limit); i++)
#define EACH_ELEMENT EACH_BELOW(count)

/* Defines the larger and the smaller of two values, which is NaN if either value is. A comparison
 * with NaN is false and so picks `b`, which leaves only `a` to test. */
#define EXTREMES(type, a_is_nan)                                                                   \
    IN_LOOP type type##_larger(type a, type b)                                                     \
    {                                                                                              \
        return (a > b) | (a_is_nan) ? a : b;                                                       \
    }                                                                                              \
    IN_LOOP type type##_smaller(type a, type b)                                                    \
    {                                                                                              \
        return (a < b) | (a_is_nan) ? a : b;                                                       \
    }

EXTREMES(f64, isnan(a) != 0)
EXTREMES(f32, isnan(a) != 0)
EXTREMES(i64, 0)
EXTREMES(i32, 0)

#endif
