/* The primitive formula of agent/backend.h. */
#ifndef AGENT_CUDA_FORMULA_FORMULA_H
#define AGENT_CUDA_FORMULA_FORMULA_H

#include "agent/backend.h"

bool formula_run(struct device *device, const struct formula *formula, struct error *error);

#endif
