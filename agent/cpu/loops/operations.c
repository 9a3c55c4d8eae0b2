/* A loop for each operation of a formula, in each type. */
#include "agent/cpu/loops/functions.h"
#include "agent/cpu/loops/loops.h"
#include "agent/cpu/loops/simd.h"

#define UNARY(name, type, expression)                                                              \
    static void type##_##name(void *target, const void *const *arguments, unsigned repeated,       \
                              int64_t count)                                                       \
    {                                                                                              \
        (void)repeated;                                                                            \
        const type *first = arguments[0];                                                          \
        EACH_ELEMENT                                                                               \
        {                                                                                          \
            type a = first[i];                                                                     \
            ((type *)target)[i] = (expression);                                                    \
        }                                                                                          \
    }

#define EACH_PAIR(type, left, right, expression)                                                   \
    EACH_ELEMENT                                                                                   \
    {                                                                                              \
        type a = (left), b = (right);                                                              \
        ((type *)target)[i] = (expression);                                                        \
    }

#define BINARY(name, type, expression)                                                             \
    static void type##_##name(void *target, const void *const *arguments, unsigned repeated,       \
                              int64_t count)                                                       \
    {                                                                                              \
        const type *first = arguments[0], *second = arguments[1];                                  \
        const type only_first = *first, only_second = *second;                                     \
        if (repeated & 1) {                                                                        \
            EACH_PAIR(type, only_first, second[i], expression)                                     \
        } else if (repeated & 2) {                                                                 \
            EACH_PAIR(type, first[i], only_second, expression)                                     \
        } else {                                                                                   \
            EACH_PAIR(type, first[i], second[i], expression)                                       \
        }                                                                                          \
    }

#define WHERE(type)                                                                                \
    static void type##_where(void *target, const void *const *arguments, unsigned repeated,        \
                             int64_t count)                                                        \
    {                                                                                              \
        const type *condition = arguments[0], *yes = arguments[1], *no = arguments[2];             \
        const type only_yes = *yes, only_no = *no;                                                 \
        if (repeated == (2 | 4)) {                                                                 \
            EACH_PAIR(type, only_yes, only_no, condition[i] != 0 ? a : b)                          \
        } else if (repeated == 2) {                                                                \
            EACH_PAIR(type, only_yes, no[i], condition[i] != 0 ? a : b)                            \
        } else if (repeated == 4) {                                                                \
            EACH_PAIR(type, yes[i], only_no, condition[i] != 0 ? a : b)                            \
        } else {                                                                                   \
            EACH_PAIR(type, yes[i], no[i], condition[i] != 0 ? a : b)                              \
        }                                                                                          \
    }

/* The operations that reductions use. `wrapping` is the type to compute in, which for an integer
 * type is unsigned so that it may overflow. */
#define COMBINING(type, wrapping)                                                                  \
    BINARY(add, type, (type)((wrapping)a + (wrapping)b))                                           \
    BINARY(multiply, type, (type)((wrapping)a * (wrapping)b))                                      \
    BINARY(maximum, type, type##_larger(a, b))                                                     \
    BINARY(minimum, type, type##_smaller(a, b))

#define ANY_TYPE(type, wrapping)                                                                   \
    COMBINING(type, wrapping)                                                                      \
    BINARY(subtract, type, (type)((wrapping)a - (wrapping)b))                                      \
    BINARY(equal, type, a == b ? (type)1 : (type)0)                                                \
    BINARY(not_equal, type, a != b ? (type)1 : (type)0)                                            \
    BINARY(less, type, a < b ? (type)1 : (type)0)                                                  \
    BINARY(less_equal, type, a <= b ? (type)1 : (type)0)                                           \
    WHERE(type)

/* The exponents 2, 3 and 0.5 have loops of their own. The general loop computes those powers in the
 * same way, since a result must not depend on whether its exponent is repeated. As in pow(), the
 * root of -0 or -inf is positive. */
#define POWER(type, suffix)                                                                        \
    IN_LOOP type type##_root_of(type a)                                                            \
    {                                                                                              \
        return fabs##suffix(sqrt##suffix(a == -INFINITY ? INFINITY : a));                          \
    }                                                                                              \
    UNARY(square, type, (a) * (a))                                                                 \
    UNARY(cube, type, (a) * (a) * (a))                                                             \
    UNARY(root, type, type##_root_of(a))                                                           \
    BINARY(any_power, type,                                                                        \
           b == 2      ? a * a                                                                     \
           : b == 3    ? a * a * a                                                                 \
           : b == 0.5F ? type##_root_of(a)                                                         \
                       : pow##suffix(a, b))                                                        \
    static void type##_power(void *target, const void *const *arguments, unsigned repeated,        \
                             int64_t count)                                                        \
    {                                                                                              \
        type exponent = repeated & 2 ? *(const type *)arguments[1] : 0;                            \
        operation_loop *loop = exponent == 2      ? type##_square                                  \
                               : exponent == 3    ? type##_cube                                    \
                               : exponent == 0.5F ? type##_root                                    \
                                                  : type##_any_power;                              \
        loop(target, arguments, repeated, count);                                                  \
    }

/* `suffix` ends the names of libm's functions for the type. */
#define FLOATING_TYPE(type, suffix)                                                                \
    ANY_TYPE(type, type)                                                                           \
    POWER(type, suffix)                                                                            \
    BINARY(divide, type, a / b)                                                                    \
    UNARY(abs, type, fabs##suffix(a))                                                              \
    UNARY(sqrt, type, sqrt##suffix(a))                                                             \
    UNARY(cos, type, cos##suffix(a))                                                               \
    UNARY(sin, type, sin##suffix(a))                                                               \
    UNARY(acos, type, acos##suffix(a))

FLOATING_TYPE(f32, f)
UNARY(exp, f32, f32_exponential(a))
UNARY(log, f32, f32_logarithm(a))
UNARY(tanh, f32, f32_hyperbolic_tangent(a))
UNARY(erf, f32, f32_error_function(a))

FLOATING_TYPE(f64, )
UNARY(exp, f64, exp(a))
UNARY(log, f64, log(a))
UNARY(tanh, f64, tanh(a))
UNARY(erf, f64, erf(a))

static i64 integer_power(i64 base, i64 exponent)
{
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t result = 1, factor = (uint64_t)base;
    /* If the exponent is negative the base is 1 or -1 here, so only its lowest bit matters. */
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, factor *= factor)
        if (bits & 1)
            result *= factor;
    return (i64)result;
}

COMBINING(i32, uint32_t)
ANY_TYPE(i64, uint64_t)
UNARY(abs, i64, a < 0 ? (i64)(0 - (uint64_t)a) : a)
BINARY(power, i64, integer_power(a, b))

static void count_up(int64_t *target, int64_t first, int64_t step, int64_t count)
{
    uint64_t next = (uint64_t)first;
    for (int64_t i = 0; i < count; i++, next += (uint64_t)step)
        target[i] = (int64_t)next;
}

#define OF_COMBINING(type)                                                                         \
    [OPERATION_ADD] = type##_add, [OPERATION_MULTIPLY] = type##_multiply,                          \
    [OPERATION_MAXIMUM] = type##_maximum, [OPERATION_MINIMUM] = type##_minimum

#define OF_ANY_TYPE(type)                                                                          \
    [OPERATION_ABS] = type##_abs, [OPERATION_SUBTRACT] = type##_subtract,                          \
    [OPERATION_POWER] = type##_power, [OPERATION_EQUAL] = type##_equal,                            \
    [OPERATION_NOT_EQUAL] = type##_not_equal, [OPERATION_LESS] = type##_less,                      \
    [OPERATION_LESS_EQUAL] = type##_less_equal, [OPERATION_WHERE] = type##_where,                  \
    OF_COMBINING(type)

#define OF_FLOATING_TYPE(type)                                                                     \
    [OPERATION_SQRT] = type##_sqrt, [OPERATION_EXP] = type##_exp, [OPERATION_LOG] = type##_log,    \
    [OPERATION_COS] = type##_cos, [OPERATION_SIN] = type##_sin, [OPERATION_ACOS] = type##_acos,    \
    [OPERATION_TANH] = type##_tanh, [OPERATION_ERF] = type##_erf,                                  \
    [OPERATION_DIVIDE] = type##_divide

const struct operation_loops FOR_THIS_SET(operation_loops) = {
    .operate =
        {
            [DTYPE_F64] = {OF_ANY_TYPE(f64), OF_FLOATING_TYPE(f64)},
            [DTYPE_F32] = {OF_ANY_TYPE(f32), OF_FLOATING_TYPE(f32)},
            [DTYPE_I64] = {OF_ANY_TYPE(i64)},
            [DTYPE_I32] = {OF_COMBINING(i32)},
        },
    .count_up = count_up,
};
