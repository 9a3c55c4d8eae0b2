/* The public calls that name element types and read single elements. */
#include <math.h>

#include "proto/tensor/dtype.h"
#include "proto/tensor/float8.h"
#include "tshard.h"

_Static_assert((int)TSHARD_F8_E5M2FNUZ == DTYPE_F8_E5M2FNUZ, "the two lists of types must agree");

const char *tshard_dtype_name(tshard_dtype dtype)
{
    return (unsigned)dtype < DTYPE_COUNT ? dtype_name((enum dtype)dtype) : NULL;
}

size_t tshard_dtype_size(tshard_dtype dtype)
{
    return (unsigned)dtype < DTYPE_COUNT ? (size_t)dtype_size((enum dtype)dtype) : 0;
}

static uint64_t element_bits(tshard_dtype dtype, const void *data, size_t index)
{
    size_t size = tshard_dtype_size(dtype == TSHARD_C64 ? TSHARD_F32 : dtype);
    uint64_t bits = 0;
    memcpy(&bits, (const char *)data + index * size, size);
    return bits;
}

static int64_t integer_value(tshard_dtype dtype, uint64_t bits)
{
    switch (dtype) {
    case TSHARD_I32:
        return (int32_t)bits;
    case TSHARD_I16:
        return (int16_t)bits;
    case TSHARD_I8:
        return (int8_t)bits;
    case TSHARD_BOOL:
        return bits != 0;
    default:
        return (int64_t)bits;
    }
}

double tshard_element_real(tshard_dtype dtype, const void *data, size_t index)
{
    uint64_t bits = element_bits(dtype, data, index);
    double value;
    switch (dtype) {
    case TSHARD_F64:
        memcpy(&value, &bits, sizeof value);
        return value;
    case TSHARD_F32:
    case TSHARD_C64:
        return f32_from_bits((uint32_t)bits);
    case TSHARD_BF16:
        return bf16_to_f32((uint16_t)bits);
    case TSHARD_F16:
        return f16_to_f32((uint16_t)bits);
    case TSHARD_U64:
        return (double)bits;
    case TSHARD_F8_E4M3:
        return f8_e4m3_to_f32((uint8_t)bits);
    case TSHARD_F8_E5M2:
        return f8_e5m2_to_f32((uint8_t)bits);
    case TSHARD_F8_E8M0:
        return f8_e8m0_to_f32((uint8_t)bits);
    case TSHARD_F8_E4M3FNUZ:
        return f8_e4m3fnuz_to_f32((uint8_t)bits);
    case TSHARD_F8_E5M2FNUZ:
        return f8_e5m2fnuz_to_f32((uint8_t)bits);
    default:
        return (double)integer_value(dtype, bits);
    }
}

int64_t tshard_element_integer(tshard_dtype dtype, const void *data, size_t index)
{
    if (dtype >= TSHARD_I64 && dtype <= TSHARD_BOOL)
        return integer_value(dtype, element_bits(dtype, data, index));
    double value = tshard_element_real(dtype, data, index);
    if (isnan(value))
        return 0;
    if (fabs(value) >= 0x1p63)
        return value < 0 ? INT64_MIN : INT64_MAX;
    return (int64_t)value;
}
