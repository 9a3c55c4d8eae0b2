/* The inner loops. loops.c and the kernels are compiled once for each instruction set, and the
 * device picks one table as it opens. */
#ifndef AGENT_CPU_LOOPS_LOOPS_H
#define AGENT_CPU_LOOPS_LOOPS_H

#include "agent/backend.h"
#include "agent/cpu/loops/matrix.h"

enum {
    ARITHMETIC_TYPES = DTYPE_I32 + 1,
    FLOAT_DEPTH = 4096,
    FLOAT_ROOM_ELEMENTS = 1 << 18,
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
    const struct conversion_loops *conversions; /* by dtype */
    const struct fold_loops *folds;
    /* A run of a fill, as f64 or i64. */
    void (*fill)(void *target, const struct fill *fill, int64_t position, int64_t stride,
                 int64_t count);
    /* Of i64 or i32. The right side's column stride is 1. */
    void (*multiply_integers)(const struct product *product);
    /* Of f32, bf16 or f16 into f32, to FLOAT_DEPTH at most. The room is aligned for vectors. */
    void (*multiply_floats)(const struct product *product, float *room);
    /* Whether that also beats oneDNN when the left side has many rows. */
    bool suits_many_rows;
};

extern const struct loops loops_baseline, loops_avx2, loops_avx512;

#ifdef INSTRUCTION_SET
#define JOIN(name, set) name##_##set
#define JOIN_EXPANDED(name, set) JOIN(name, set)
#define FOR_THIS_SET(name) JOIN_EXPANDED(name, INSTRUCTION_SET)

void FOR_THIS_SET(multiply_floats)(const struct product *product, float *room);
#endif

#endif
