/* Turns views into the walks that kernels make, with 16-byte accesses wherever the views allow.
 * This header is C and C++. */
#ifndef AGENT_CUDA_KERNEL_WALK_H
#define AGENT_CUDA_KERNEL_WALK_H

#include "proto/tensor/view.h"

struct operand;

enum {
    WALK_OPERANDS = 4,
    PACK_BYTES = 16,
};

/* Operands of one shape, the target first, visited in step. A thread takes a pack at a time: one
 * element, or if `wide` as many along the last dim as make PACK_BYTES of the narrower type of the
 * first two operands. One with no buffer only counts: its offset is what the kernel wants. */
struct walk {
    int dims;
    bool wide;
    int64_t packs;
    int64_t extent[MAX_DIMS]; /* the last one counts packs */
    char *data[WALK_OPERANDS];
    int64_t start[WALK_OPERANDS];            /* these three are in elements */
    int64_t stride[WALK_OPERANDS][MAX_DIMS]; /* from pack to pack */
    int64_t step[WALK_OPERANDS];             /* within a pack */
};

/* A wide walk over all that fills whole packs, and a narrow one over the rest of each row. */
struct walks {
    int count;
    struct walk walks[2];
};

/* A walk is wide only where each operand after the first `packed` repeats within a pack, and never
 * if `packed` is 0. */
struct walks walks_plan(const struct operand *operands, int count, int packed);

#endif
