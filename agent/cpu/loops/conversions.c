/* The loops between the types of formulas' values and the types that have no arithmetic: bool, the
 * other integers, and the 8-bit floating types. */
#include "agent/cpu/loops/formula_loops.h"
#include "agent/cpu/loops/simd.h"
#include "agent/element.h"

typedef uint8_t bool8, u8, f8_e4m3, f8_e5m2, f8_e8m0, f8_e4m3fnuz, f8_e5m2fnuz;
typedef int8_t i8;
typedef int16_t i16;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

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

// clang-format off
#define LOOPS(type) {                                                                              \
    .load = {[DTYPE_F64] = f64_of_##type, [DTYPE_F32] = f32_of_##type, [DTYPE_I64] = i64_of_##type}, \
    .store = {[DTYPE_F64] = type##_of_f64, [DTYPE_F32] = type##_of_f32, [DTYPE_I64] = type##_of_i64}}
// clang-format on

const struct conversion_loops FOR_THIS_SET(conversion_loops)[DTYPE_COUNT] = {
    [DTYPE_I16] = LOOPS(i16),
    [DTYPE_I8] = LOOPS(i8),
    [DTYPE_U64] = LOOPS(u64),
    [DTYPE_U32] = LOOPS(u32),
    [DTYPE_U16] = LOOPS(u16),
    [DTYPE_U8] = LOOPS(u8),
    [DTYPE_BOOL] = LOOPS(bool8),
    [DTYPE_F8_E4M3] = LOOPS(f8_e4m3),
    [DTYPE_F8_E5M2] = LOOPS(f8_e5m2),
    [DTYPE_F8_E8M0] = LOOPS(f8_e8m0),
    [DTYPE_F8_E4M3FNUZ] = LOOPS(f8_e4m3fnuz),
    [DTYPE_F8_E5M2FNUZ] = LOOPS(f8_e5m2fnuz),
};
