#include "daemon/planner/plan/types.h"

#include <string.h>

bool dtype_is_half(enum dtype dtype)
{
    return dtype == DTYPE_BF16 || dtype == DTYPE_F16;
}

enum dtype computing_type(enum dtype dtype)
{
    if (!dtype_is_float(dtype) && !dtype_is_float8(dtype))
        return DTYPE_I64;
    return dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
}

struct instruction cast_instruction(enum dtype from, enum dtype to)
{
    /* An i64 cannot hold every u64, and a GPU is quicker at a formula that has only f32. */
    bool is_other_integer = computing_type(from) == DTYPE_I64 && !dtype_is_computable(from);
    return (struct instruction){OPERATION_LOAD, computing_type(is_other_integer ? to : from)};
}

enum dtype promote_types(enum dtype a, enum dtype b)
{
    if ((a == DTYPE_BF16 && b == DTYPE_F16) || (a == DTYPE_F16 && b == DTYPE_BF16))
        return DTYPE_F32;
    /* enum dtype lists the arithmetic types in the order in which they win. */
    return a < b ? a : b;
}

bool broadcast_shapes(const struct shape *a, const struct shape *b, struct shape *result)
{
    *result = a->dims >= b->dims ? *a : *b;
    const struct shape *shorter = a->dims >= b->dims ? b : a;
    for (int d = 0; d < shorter->dims; d++) {
        int64_t *extent = &result->extent[result->dims - shorter->dims + d];
        if (*extent == 1)
            *extent = shorter->extent[d];
        else if (shorter->extent[d] != 1 && shorter->extent[d] != *extent)
            return false;
    }
    return true;
}

bool operation_compares(enum operation operation)
{
    return operation >= OPERATION_EQUAL && operation <= OPERATION_LESS_EQUAL;
}

bool reduction_check(enum dtype dtype, enum reduction reduction, struct error *error)
{
    bool adds = reduction == REDUCTION_SUM || reduction == REDUCTION_AVG;
    if (reduction == REDUCTION_NONE || dtype_is_arithmetic(dtype) || (dtype == DTYPE_C64 && adds))
        return true;
    return fail(error, ERROR_INVALID,
                "%s values have no %s; reductions take f64, f32, bf16, f16, i64 and i32, and c64 "
                "in sum and avg",
                dtype_name(dtype), reduction_name(reduction));
}

bool instructions_equal(const struct instruction *a, const struct instruction *b)
{
    if (a->operation != b->operation || a->index != b->index || a->dtype != b->dtype)
        return false;
    uint64_t bits[2];
    memcpy(&bits[0], &a->constant.real, sizeof *bits);
    memcpy(&bits[1], &b->constant.real, sizeof *bits);
    return bits[0] == bits[1] && a->constant.integer == b->constant.integer &&
           memcmp(a->arguments, b->arguments, sizeof a->arguments) == 0;
}
