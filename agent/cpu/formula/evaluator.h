/* A formula's instructions, made ready to be evaluated tile after tile.
 *
 * A value is computed no more often than it changes: once, once for each row of a tile, or for each
 * element. It lies in a register, which is reused after its last use, or in its source or target
 * if that is dense and of its type. */
#ifndef AGENT_CPU_FORMULA_EVALUATOR_H
#define AGENT_CPU_FORMULA_EVALUATOR_H

#include "agent/cpu/device/device.h"
#include "agent/cpu/formula/tiling.h"

enum {
    /* Each instruction may need a second node, which repeats its value over the tile. */
    MAX_NODES = 2 * MAX_INSTRUCTIONS
};

enum span {
    SPAN_FORMULA,
    SPAN_ROW,
    SPAN_ELEMENT
};

struct node {
    const struct instruction *instruction; /* NULL if it repeats its argument */
    enum dtype dtype;
    enum span span;
    int argument_count, arguments[3];
    unsigned repeated; /* as an operation_loop takes it */
    int view;          /* of a load or a position */
    int home;          /* the view of a target in which it may be computed, or -1 */
    bool copies;       /* a load that may not be left in its source */
    int last_use, place;
    union { /* the value of a node that spans the formula */
        float f32;
        double f64;
        int64_t i64;
    } only;
};

struct evaluator {
    const struct device *device;
    const struct tiling *tiling;
    int node_count, results[MAX_FORMULA_TARGETS];
    struct node *nodes;
};

/* One thread's memory. Most of it is never touched. */
struct registers {
    struct totals totals[MAX_FORMULA_TARGETS];
    const void *values[MAX_NODES];
    _Alignas(64) char places[MAX_NODES][FORMULA_TILE * 8];
};

/* Fills in a zeroed evaluator, which refers to the next three, and whose nodes live in the arena.
 */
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
