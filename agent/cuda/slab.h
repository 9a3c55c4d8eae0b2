/* A kernel cannot be interrupted, so a large product is cut into slabs, between which an abort is
 * noticed. */
#ifndef AGENT_CUDA_SLAB_H
#define AGENT_CUDA_SLAB_H

#include "agent/backend.h"

/* The dims of a product's views. */
enum {
    BATCH,
    ROW,
    COLUMN
};

/* Cuts a product into two that each give a part of its target. False if it is a slab already. */
bool slab_halve(const struct gemm *gemm, struct gemm halves[2]);

#endif
