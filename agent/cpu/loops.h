/* The inner loops. loops.c and thin.c are compiled once for each instruction set, and the device
 * picks one table as it opens. */
#ifndef AGENT_CPU_LOOPS_H
#define AGENT_CPU_LOOPS_H

#include "agent/backend.h"
#include "agent/cpu/matrix.h"

enum {
    ARITHMETIC_TYPES = DTYPE_I32 + 1,
    /* A thin product's left side has at most this many rows and elements. */
    THIN_ROWS = 128,
    THIN_ELEMENTS = 1 << 16,
    /* Or this many, if its right side is not transposed. */
    THIN_ROWS_UNTRANSPOSED = 16,
    /* A transposed right side may be bf16 or f16, to this depth. */
    THIN_HALF_DEPTH = 768,
};

typedef void convert_loop(void *target, const void *source, int64_t count);
/* The target may be either operand. */
typedef void combine_loop(void *target, const void *first, const void *second, int64_t count);

struct loops {
    /* Matrices of one type and shape, with any strides. */
    void (*move)(const struct matrix *target, const struct matrix *source);
    /* [to][from], for different types. */
    convert_loop *convert[ARITHMETIC_TYPES][ARITHMETIC_TYPES];
    /* The operations of reductions, for f64, f32, i64 and i32. */
    combine_loop *combine[ARITHMETIC_TYPES][OPERATION_COUNT];
    const struct operation_loops *operations;
    const struct fold_loops *folds;
    /* A run of a fill, as f64 or i64. */
    void (*fill)(void *target, const struct fill *fill, int64_t position, int64_t stride,
                 int64_t count);
    /* Of i64 or i32. The right side's column stride is 1. */
    void (*multiply_integers)(const struct product *product);
    /* Of f32. The left side's column stride is 1, and `packed` has room for a copy of it. */
    void (*multiply_thin)(const struct product *product, float *packed);
};

extern const struct loops loops_baseline, loops_avx2, loops_avx512;

#ifdef INSTRUCTION_SET
#define JOIN(name, set) name##_##set
#define JOIN_EXPANDED(name, set) JOIN(name, set)
#define FOR_THIS_SET(name) JOIN_EXPANDED(name, INSTRUCTION_SET)

void FOR_THIS_SET(multiply_thin)(const struct product *product, float *packed);
#endif

#endif
