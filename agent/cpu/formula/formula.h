/* The primitive formula of agent/backend.h. It evaluates the instructions tile after tile, and
 * stores or reduces the results. */
#ifndef AGENT_CPU_FORMULA_FORMULA_H
#define AGENT_CPU_FORMULA_FORMULA_H

#include "agent/backend.h"

/* Makes the memory in which `count` threads evaluate formulas. The caller frees it with free().
 * Returns NULL if there is no memory. */
struct registers *registers_create(int count);

bool formula_run(struct device *device, const struct formula *formula, struct error *error);

#endif
