/* The loops that convert between types, by the rules of agent/element.h. */
#ifdef __F16C__
#include <immintrin.h>
#endif

#include "agent/cpu/loops/loops.h"
#include "agent/cpu/loops/simd.h"
#include "agent/element.h"

typedef uint8_t bool8, u8, f8_e4m3, f8_e5m2, f8_e8m0, f8_e4m3fnuz, f8_e5m2fnuz;
typedef int8_t i8;
typedef int16_t i16;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

#define CONVERT(to, from, expression)                                                              \
    static void to##_of_##from(void *target, const void *source, int64_t count)                    \
    {                                                                                              \
        EACH_ELEMENT                                                                               \
        {                                                                                          \
            from x = ((const from *)source)[i];                                                    \
            ((to *)target)[i] = (to)(expression);                                                  \
        }                                                                                          \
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

/* Before AVX-512, vectors convert only i32 to f32. Most i64 values that are converted, such as
 * positions and the results of comparisons, fit in i32, so this tries that first. */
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

#define BOOL_WITH(type)                                                                            \
    CONVERT(bool8, type, x != 0)                                                                   \
    CONVERT(type, bool8, x != 0 ? (type)1 : (type)0)

#define INTEGER(type, saturated)                                                                   \
    CONVERT(f64, type, x)                                                                          \
    CONVERT(f32, type, x)                                                                          \
    CONVERT(i64, type, x)                                                                          \
    CONVERT(type, f64, saturated)                                                                  \
    CONVERT(type, f32, saturated)                                                                  \
    CONVERT(type, i64, x)

#define FLOAT8(type)                                                                               \
    CONVERT(f64, type, type##_to_f32(x))                                                           \
    CONVERT(f32, type, type##_to_f32(x))                                                           \
    CONVERT(i64, type, element_to_i64(type##_to_f32(x)))                                           \
    CONVERT(type, f64, type##_from_f32(float8_stand_in(x)))                                        \
    CONVERT(type, f32, type##_from_f32(x))                                                         \
    CONVERT(type, i64, type##_from_f32((float)x))

BOOL_WITH(f64)
BOOL_WITH(f32)
BOOL_WITH(i64)
INTEGER(i16, element_within(x, INT16_MIN, INT16_MAX))
INTEGER(i8, element_within(x, INT8_MIN, INT8_MAX))
INTEGER(u64, element_to_u64(x))
INTEGER(u32, element_within(x, 0, UINT32_MAX))
INTEGER(u16, element_within(x, 0, UINT16_MAX))
INTEGER(u8, element_within(x, 0, UINT8_MAX))
FLOAT8(f8_e4m3)
FLOAT8(f8_e5m2)
FLOAT8(f8_e8m0)
FLOAT8(f8_e4m3fnuz)
FLOAT8(f8_e5m2fnuz)

#define BOTH_WAYS(A, a, B, b)                                                                      \
    [DTYPE_##A][DTYPE_##B] = a##_of_##b, [DTYPE_##B][DTYPE_##A] = b##_of_##a
#define WITH_VALUE_TYPES(NAME, type)                                                               \
    BOTH_WAYS(NAME, type, F64, f64), BOTH_WAYS(NAME, type, F32, f32),                              \
        BOTH_WAYS(NAME, type, I64, i64)

convert_loop *const FOR_THIS_SET(convert_loops)[DTYPE_COUNT][DTYPE_COUNT] = {
    [DTYPE_F64] = {NULL, f64_of_f32, f64_of_bf16, f64_of_f16, f64_of_i64, f64_of_i32},
    [DTYPE_F32] = {f32_of_f64, NULL, f32_of_bf16, widen_f16, float_integers, f32_of_i32},
    [DTYPE_BF16] = {bf16_of_f64, bf16_of_f32, NULL, bf16_of_f16, bf16_of_i64, bf16_of_i32},
    [DTYPE_F16] = {f16_of_f64, narrow_f16, f16_of_bf16, NULL, f16_of_i64, f16_of_i32},
    [DTYPE_I64] = {i64_of_f64, i64_of_f32, i64_of_bf16, i64_of_f16, NULL, i64_of_i32},
    [DTYPE_I32] = {i32_of_f64, i32_of_f32, i32_of_bf16, i32_of_f16, i32_of_i64, NULL},
    WITH_VALUE_TYPES(I16, i16),
    WITH_VALUE_TYPES(I8, i8),
    WITH_VALUE_TYPES(U64, u64),
    WITH_VALUE_TYPES(U32, u32),
    WITH_VALUE_TYPES(U16, u16),
    WITH_VALUE_TYPES(U8, u8),
    WITH_VALUE_TYPES(BOOL, bool8),
    WITH_VALUE_TYPES(F8_E4M3, f8_e4m3),
    WITH_VALUE_TYPES(F8_E5M2, f8_e5m2),
    WITH_VALUE_TYPES(F8_E8M0, f8_e8m0),
    WITH_VALUE_TYPES(F8_E4M3FNUZ, f8_e4m3fnuz),
    WITH_VALUE_TYPES(F8_E5M2FNUZ, f8_e5m2fnuz),
};
