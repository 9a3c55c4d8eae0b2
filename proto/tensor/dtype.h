/* Element types, and the reductions over them. */
#ifndef PROTO_TENSOR_DTYPE_H
#define PROTO_TENSOR_DTYPE_H

#include <stdbool.h>
#include <stdint.h>

/* These numbers travel on the wire. The first six are the types of arithmetic. */
enum dtype {
    DTYPE_F64,
    DTYPE_F32,
    DTYPE_BF16,
    DTYPE_F16,
    DTYPE_I64,
    DTYPE_I32,
    DTYPE_I16,
    DTYPE_I8,
    DTYPE_U64,
    DTYPE_U32,
    DTYPE_U16,
    DTYPE_U8,
    DTYPE_BOOL,
    DTYPE_C64,
    DTYPE_F8_E4M3,
    DTYPE_F8_E5M2,
    DTYPE_F8_E8M0,
    DTYPE_F8_E4M3FNUZ,
    DTYPE_F8_E5M2FNUZ,
    DTYPE_COUNT
};

/* These numbers travel on the wire too. */
enum reduction {
    REDUCTION_NONE,
    REDUCTION_SUM,
    REDUCTION_AVG,
    REDUCTION_MAX,
    REDUCTION_MIN,
    REDUCTION_PROD,
    REDUCTION_COUNT
};

/* The name is safetensors' in lower case. */
const char *dtype_name(enum dtype dtype);
/* Ignores letter case. */
bool dtype_parse(const char *name, enum dtype *dtype);
int dtype_size(enum dtype dtype);
bool dtype_is_arithmetic(enum dtype dtype);
/* Elementwise ops and reductions take these types, which are the arithmetic ones and bool. */
bool dtype_is_computable(enum dtype dtype);
/* Every type but c64 is real. Those can be cast, and a formula can load and store them. */
bool dtype_is_real(enum dtype dtype);
/* This is true of f64, f32, bf16 and f16 only. */
bool dtype_is_float(enum dtype dtype);
bool dtype_is_float8(enum dtype dtype);

const char *reduction_name(enum reduction reduction);
bool reduction_parse(const char *name, enum reduction *reduction);

#endif
