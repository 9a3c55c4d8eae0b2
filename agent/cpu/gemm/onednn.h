/* Every call to oneDNN, whose versions 2 and 3 differ. */
#ifndef AGENT_CPU_GEMM_ONEDNN_H
#define AGENT_CPU_GEMM_ONEDNN_H

#include "agent/cpu/loops/loops.h"

/* One thread's engine and its most recent primitives. */
struct onednn;

/* Such as 20603. */
int onednn_version(void);
/* The best that this processor runs. ONEDNN_MAX_CPU_ISA caps it, as it does oneDNN's own. */
const struct loops *onednn_choose_loops(void);
/* Whether the processor multiplies bf16 or f16 without widening it first. */
bool onednn_is_native(enum dtype dtype);

/* Whether the product has no extent of 1. oneDNN 3.7 takes a single row or column to be dense,
 * whatever its stride, and then reads and writes the wrong elements. */
bool onednn_suits(const struct product *product);
/* The product suits oneDNN, its target is f32, and its sides are f32 or native. Makes *onednn if
 * that is NULL. */
bool onednn_multiply(struct onednn **onednn, const struct product *product, struct error *error);
/* Takes NULL. */
void onednn_destroy(struct onednn *onednn);

#endif
