/* The evaluator compiles a formula's instructions into codes, and runs those on one tile after
 * another.
 *
 * A code's value is computed no more often than it changes: once for the whole formula, once for
 * each row of a tile, or for each element. It lies in a slot, which is reused after the value's
 * last use, or in its source or target if that is dense and of its type. */
#ifndef AGENT_CPU_FORMULA_EVALUATOR_H
#define AGENT_CPU_FORMULA_EVALUATOR_H

#include "agent/cpu/device/device.h"
#include "agent/cpu/formula/tiling.h"

enum {
    /* Each instruction may need a second code, which repeats its value over the tile. */
    MAX_CODES = 2 * MAX_INSTRUCTIONS
};

/* A value stays the same over its span. */
enum span {
    SPAN_FORMULA,
    SPAN_ROW,
    SPAN_ELEMENT
};

struct code {
    const struct instruction *instruction; /* NULL if the code repeats its argument */
    enum dtype dtype;
    enum span span;
    int argument_count, arguments[3];
    unsigned repeated; /* the arguments that are one element; see operation_loop */
    int view;          /* the view that a load or a position reads */
    int home;          /* the view of a target in which to compute the value, or -1 */
    bool copies;       /* whether a load must copy its elements out of the source */
    int last_use, slot;
    union { /* the value of a code that spans the formula */
        float f32;
        double f64;
        int64_t i64;
    } only;
};

struct evaluator {
    const struct device *device;
    const struct tiling *tiling;
    int code_count, results[MAX_FORMULA_TARGETS];
    struct code *codes;
};

/* The memory in which one thread evaluates formulas. Most of it is never touched. */
struct registers {
    struct totals totals[MAX_FORMULA_TARGETS];
    const void *values[MAX_CODES];
    _Alignas(64) char slots[MAX_CODES][FORMULA_TILE * 8];
};

/* Fills in the evaluator. It refers to the device, the formula and the tiling, and its codes
 * live in the arena. */
void evaluator_compile(struct evaluator *evaluator, const struct device *device,
                       const struct formula *formula, const struct tiling *tiling,
                       struct arena *arena);
/* Computes the values that span the formula, from the present constants and sources. Each run of
 * the formula starts with this. */
void evaluator_begin(const struct evaluator *evaluator);
/* Leaves the dense tile of target t in registers->values[evaluator->results[t]]. */
void evaluator_run(const struct evaluator *evaluator, const struct place *place,
                   struct registers *registers);

#endif
