/* Compiles a formula's instructions into the codes that the interpreter's kernels run. */
#ifndef AGENT_CUDA_FORMULA_BYTECODE_H
#define AGENT_CUDA_FORMULA_BYTECODE_H

#include "agent/backend.h"
#include "agent/cuda/formula/interpreter.h"

/* Instructions that no target needs are left out. */
void bytecode_compile(struct bytecode *bytecode, const struct formula *formula);
/* Gives the codes the formula's present constants. They have none until this is called. */
void bytecode_set_constants(struct bytecode *bytecode, const struct formula *formula);

#endif
