#include "proto/tensor/dtype.h"

#include <string.h>
#include <strings.h>

static const struct {
    const char *name;
    int size;
} dtypes[DTYPE_COUNT] = {
    [DTYPE_F64] = {"f64", 8},
    [DTYPE_F32] = {"f32", 4},
    [DTYPE_BF16] = {"bf16", 2},
    [DTYPE_F16] = {"f16", 2},
    [DTYPE_I64] = {"i64", 8},
    [DTYPE_I32] = {"i32", 4},
    [DTYPE_I16] = {"i16", 2},
    [DTYPE_I8] = {"i8", 1},
    [DTYPE_U64] = {"u64", 8},
    [DTYPE_U32] = {"u32", 4},
    [DTYPE_U16] = {"u16", 2},
    [DTYPE_U8] = {"u8", 1},
    [DTYPE_BOOL] = {"bool", 1},
    [DTYPE_C64] = {"c64", 8},
    [DTYPE_F8_E4M3] = {"f8_e4m3", 1},
    [DTYPE_F8_E5M2] = {"f8_e5m2", 1},
    [DTYPE_F8_E8M0] = {"f8_e8m0", 1},
    [DTYPE_F8_E4M3FNUZ] = {"f8_e4m3fnuz", 1},
    [DTYPE_F8_E5M2FNUZ] = {"f8_e5m2fnuz", 1},
};

static const char *const reductions[REDUCTION_COUNT] = {"none", "sum", "avg", "max", "min", "prod"};

const char *dtype_name(enum dtype dtype)
{
    return dtypes[dtype].name;
}

bool dtype_parse(const char *name, enum dtype *dtype)
{
    for (enum dtype candidate = 0; candidate < DTYPE_COUNT; candidate++) {
        if (strcasecmp(name, dtypes[candidate].name) == 0) {
            *dtype = candidate;
            return true;
        }
    }
    return false;
}

int dtype_size(enum dtype dtype)
{
    return dtypes[dtype].size;
}

bool dtype_is_arithmetic(enum dtype dtype)
{
    return dtype <= DTYPE_I32;
}

bool dtype_is_computable(enum dtype dtype)
{
    return dtype_is_arithmetic(dtype) || dtype == DTYPE_BOOL;
}

bool dtype_is_real(enum dtype dtype)
{
    return dtype != DTYPE_C64;
}

bool dtype_is_float(enum dtype dtype)
{
    return dtype <= DTYPE_F16;
}

bool dtype_is_float8(enum dtype dtype)
{
    return dtype >= DTYPE_F8_E4M3 && dtype <= DTYPE_F8_E5M2FNUZ;
}

const char *reduction_name(enum reduction reduction)
{
    return reductions[reduction];
}

bool reduction_parse(const char *name, enum reduction *reduction)
{
    for (enum reduction candidate = REDUCTION_SUM; candidate < REDUCTION_COUNT; candidate++) {
        if (strcmp(name, reductions[candidate]) == 0) {
            *reduction = candidate;
            return true;
        }
    }
    return false;
}
