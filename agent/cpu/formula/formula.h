/* The primitive formula of agent/backend.h. It evaluates the instructions tile after tile, and
 * stores or reduces the results. */
#ifndef AGENT_CPU_FORMULA_FORMULA_H
#define AGENT_CPU_FORMULA_FORMULA_H

#include "agent/backend.h"

/* Makes the memory in which `count` threads evaluate formulas. The caller frees it with free().
 * Returns NULL if there is no memory. */
struct registers *registers_create(int count);

/* Compiles the formula. The result lives in the arena, and refers to the formula. */
struct prepared_formula *formula_prepare(const struct device *device, const struct formula *formula,
                                         struct arena *arena);
bool formula_run(struct device *device, struct prepared_formula *prepared, struct error *error);

#endif
