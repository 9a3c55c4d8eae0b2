#include "agent/cpu/loops/loops.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

#include "agent/cpu/loops/formula_loops.h"
#include "agent/cpu/loops/simd.h"
#include "agent/element.h"

/* Inlined for each size, so that memcpy() becomes one load and one store. */
__attribute__((always_inline)) static inline void
move_elements(const struct matrix *target, const struct matrix *source, int64_t size)
{
    const struct matrix to = *target, from = *source;
    for (int64_t row = 0; row < to.rows; row++) {
        char *restrict out = to.base + (to.offset + row * to.row_stride) * size;
        const char *in = from.base + (from.offset + row * from.row_stride) * size;
        if (to.column_stride == 1 && from.column_stride == 1) {
            memcpy(out, in, to.columns * size);
        } else if (to.column_stride == 1 && from.column_stride == 0) {
            for (int64_t i = 0; i < to.columns; i++)
                memcpy(out + i * size, in, size);
        } else {
#pragma GCC unroll 4
            for (int64_t i = 0; i < to.columns; i++)
                memcpy(out + i * to.column_stride * size, in + i * from.column_stride * size, size);
        }
    }
}

static void move(const struct matrix *target, const struct matrix *source)
{
    switch (dtype_size(target->dtype)) {
    case 1:
        move_elements(target, source, 1);
        break;
    case 2:
        move_elements(target, source, 2);
        break;
    case 4:
        move_elements(target, source, 4);
        break;
    default:
        move_elements(target, source, 8);
    }
}

CONVERT(f64, f32, x)
CONVERT(f64, bf16, bf16_to_f32(x))
CONVERT(f64, f16, f16_to_f32(x))
CONVERT(f64, i64, x)
CONVERT(f64, i32, x)
CONVERT(f32, f64, x)
CONVERT(f32, bf16, bf16_to_f32(x))
CONVERT(f32, f16, f16_to_f32(x))
CONVERT(f32, i64, x)
CONVERT(f32, i32, x)
CONVERT(bf16, f64, bf16_from_f32((float)x))
CONVERT(bf16, f32, bf16_from_f32(x))
CONVERT(bf16, f16, bf16_from_f32(f16_to_f32(x)))
CONVERT(bf16, i64, bf16_from_f32((float)x))
CONVERT(bf16, i32, bf16_from_f32((float)x))
CONVERT(f16, f64, f16_from_f32((float)x))
CONVERT(f16, f32, f16_from_f32(x))
CONVERT(f16, bf16, f16_from_f32(bf16_to_f32(x)))
CONVERT(f16, i64, f16_from_f32((float)x))
CONVERT(f16, i32, f16_from_f32((float)x))
CONVERT(i64, f64, element_to_i64(x))
CONVERT(i64, f32, element_to_i64(x))
CONVERT(i64, bf16, element_to_i64(bf16_to_f32(x)))
CONVERT(i64, f16, element_to_i64(f16_to_f32(x)))
CONVERT(i64, i32, x)
CONVERT(i32, f64, element_to_i32(x))
CONVERT(i32, f32, element_to_i32(x))
CONVERT(i32, bf16, element_to_i32(bf16_to_f32(x)))
CONVERT(i32, f16, element_to_i32(f16_to_f32(x)))
CONVERT(i32, i64, x)

/* All arithmetic on f16 passes through these two, so they use the processor's conversions. */
static void widen_f16(void *target, const void *source, int64_t count)
{
    f32 *out = target;
    const f16 *in = source;
#ifdef __F16C__
    for (; count >= 8; count -= 8, in += 8, out += 8)
        _mm256_storeu_ps(out, _mm256_cvtph_ps(_mm_loadu_si128((const void *)in)));
#endif
    f32_of_f16(out, in, count);
}

static void narrow_f16(void *target, const void *source, int64_t count)
{
    f16 *out = target;
    const f32 *in = source;
#ifdef __F16C__
    for (; count >= 8; count -= 8, in += 8, out += 8)
        _mm_storeu_si128((void *)out,
                         _mm256_cvtps_ph(_mm256_loadu_ps(in), _MM_FROUND_TO_NEAREST_INT));
#endif
    f16_of_f32(out, in, count);
}

/* Positions and comparisons are small, and before AVX-512 only i32 converts in vectors. */
static void float_integers(void *target, const void *source, int64_t count)
{
    const i64 *in = source;
    uint64_t large = 0;
    for (int64_t i = 0; i < count; i++)
        large |= (uint64_t)in[i] + (1ULL << 31);
    if (large >> 32) {
        f32_of_i64(target, source, count);
        return;
    }
    EACH_ELEMENT((f32 *)target)[i] = (f32)(i32)in[i];
}

#define COMBINE(name, type, expression)                                                            \
    static void name(void *target, const void *first, const void *second, int64_t count)           \
    {                                                                                              \
        EACH_ELEMENT                                                                               \
        {                                                                                          \
            type a = ((const type *)first)[i], b = ((const type *)second)[i];                      \
            ((type *)target)[i] = (expression);                                                    \
        }                                                                                          \
    }

/* `wrapping` is unsigned for an integer type. */
#define COMBINE_TYPE(type, wrapping)                                                               \
    COMBINE(type##_add, wrapping, a + b)                                                           \
    COMBINE(type##_multiply, wrapping, (a) * (b))                                                  \
    COMBINE(type##_max, type, type##_larger(a, b))                                                 \
    COMBINE(type##_min, type, type##_smaller(a, b))

COMBINE_TYPE(f64, f64)
COMBINE_TYPE(f32, f32)
COMBINE_TYPE(i64, uint64_t)
COMBINE_TYPE(i32, uint32_t)

static void fill_run(void *target, const struct fill *fill, int64_t position, int64_t stride,
                     int64_t count)
{
    const enum fill_kind kind = fill->kind;
    const enum dtype dtype = fill->target.view.dtype;
    const struct scalar first = fill->first, step = fill->step;
    const uint64_t seed = fill->seed;
    if (dtype_is_float(dtype)) {
        for (int64_t i = 0; i < count; i++)
            ((f64 *)target)[i] =
                element_fill_real(kind, dtype, first.real, step.real, seed, position + i * stride);
    } else {
        for (int64_t i = 0; i < count; i++)
            ((i64 *)target)[i] =
                element_fill_integer(kind, first.integer, step.integer, position + i * stride);
    }
}

#define ADD_MULTIPLE(name, type)                                                                   \
    static void name(void *sums, const void *factor, const void *terms, int64_t count)             \
    {                                                                                              \
        type scale = *(const type *)factor;                                                        \
        EACH_ELEMENT((type *)sums)[i] += scale * ((const type *)terms)[i];                         \
    }

ADD_MULTIPLE(i64_add_multiple, uint64_t)
ADD_MULTIPLE(i32_add_multiple, uint32_t)

static void multiply_integers(const struct product *product)
{
    const struct matrix *left = &product->left, *right = &product->right;
    int64_t size = dtype_size(left->dtype), columns = right->columns;
    const char *terms = matrix_row(right, 0);
    for (int64_t row = 0; row < left->rows; row++) {
        void *sums = matrix_row(&product->target, row);
        const char *factors = matrix_row(left, row);
        if (!product->accumulate)
            memset(sums, 0, columns * size);
        for (int64_t i = 0; i < left->columns; i++)
            (size == 8 ? i64_add_multiple
                       : i32_add_multiple)(sums, factors + i * left->column_stride * size,
                                           terms + i * right->row_stride * size, columns);
    }
}

#define COMBINATIONS(type)                                                                         \
    [OPERATION_ADD] = type##_add, [OPERATION_MULTIPLY] = type##_multiply,                          \
    [OPERATION_MAXIMUM] = type##_max, [OPERATION_MINIMUM] = type##_min

const struct loops FOR_THIS_SET(loops) = {
    .move = move,
    .convert =
        {
            [DTYPE_F64] = {NULL, f64_of_f32, f64_of_bf16, f64_of_f16, f64_of_i64, f64_of_i32},
            [DTYPE_F32] = {f32_of_f64, NULL, f32_of_bf16, widen_f16, float_integers, f32_of_i32},
            [DTYPE_BF16] = {bf16_of_f64, bf16_of_f32, NULL, bf16_of_f16, bf16_of_i64, bf16_of_i32},
            [DTYPE_F16] = {f16_of_f64, narrow_f16, f16_of_bf16, NULL, f16_of_i64, f16_of_i32},
            [DTYPE_I64] = {i64_of_f64, i64_of_f32, i64_of_bf16, i64_of_f16, NULL, i64_of_i32},
            [DTYPE_I32] = {i32_of_f64, i32_of_f32, i32_of_bf16, i32_of_f16, i32_of_i64, NULL},
        },
    .combine =
        {
            [DTYPE_F64] = {COMBINATIONS(f64)},
            [DTYPE_F32] = {COMBINATIONS(f32)},
            [DTYPE_I64] = {COMBINATIONS(i64)},
            [DTYPE_I32] = {COMBINATIONS(i32)},
        },
    .operations = &FOR_THIS_SET(operation_loops),
    .conversions = FOR_THIS_SET(conversion_loops),
    .folds = &FOR_THIS_SET(fold_loops),
    .fill = fill_run,
    .multiply_integers = multiply_integers,
    .multiply_floats = FOR_THIS_SET(multiply_floats),
#if defined __AVX2__ && !defined __AVX512F__
    .suits_many_rows = true,
#endif
};
