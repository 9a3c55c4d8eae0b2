/* The inner loops of formulas and selections, on dense runs of f32, f64 or i64. operations.c,
 * conversions.c and reductions.c are compiled once for each instruction set, and struct loops
 * points to their tables. */
#ifndef AGENT_CPU_LOOPS_FORMULA_LOOPS_H
#define AGENT_CPU_LOOPS_FORMULA_LOOPS_H

#include "agent/cpu/loops/loops.h"

enum {
    /* A handful of f32 runs of this length fit the first cache. */
    FORMULA_TILE = 1024,
    VALUE_TYPES = DTYPE_I64 + 1,
    SCAN_BLOCK = 64,
};

/* An argument whose bit is set in `repeated` is one element, which stands for all. That is never so
 * of every argument, or of a condition. The target may be an argument. */
typedef void operation_loop(void *target, const void *const *arguments, unsigned repeated,
                            int64_t count);

struct operation_loops {
    operation_loop *operate[VALUE_TYPES][OPERATION_COUNT];
    /* first, first + step, and so on. */
    void (*count_up)(int64_t *target, int64_t first, int64_t step, int64_t count);
};

/* The loops between one type that has no arithmetic and each type of value. */
struct conversion_loops {
    convert_loop *load[VALUE_TYPES], *store[VALUE_TYPES];
};

/* Reductions under way. Those of both floating types are kept in f64. */
struct totals {
    union {
        _Alignas(64) double real[FORMULA_TILE];
        int64_t integer[FORMULA_TILE];
    };
    double lost[FORMULA_TILE]; /* what rounding has taken from a sum of f64 */
};

typedef void fold_loop(struct totals *totals, const void *values, int64_t rows, int64_t columns);
/* Skips whole blocks in which every value is at most, or at least, the bar. Gives how far it got.
 */
typedef int64_t scan_loop(const void *values, int64_t count, const void *bar);

struct fold_loops {
    struct folding {
        fold_loop *along;  /* each row into its total */
        fold_loop *across; /* each column into its total */
    } fold[VALUE_TYPES][REDUCTION_COUNT];
    scan_loop *skip_at_most[VALUE_TYPES], *skip_at_least[VALUE_TYPES];
};

#ifdef INSTRUCTION_SET
extern const struct operation_loops FOR_THIS_SET(operation_loops);
extern const struct conversion_loops FOR_THIS_SET(conversion_loops)[DTYPE_COUNT];
extern const struct fold_loops FOR_THIS_SET(fold_loops);
#endif

#endif
