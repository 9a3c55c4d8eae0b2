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

/* A walk visits operands of one shape in step, and the first is the target. A thread takes a pack
 * at a time. A pack is one element or, if `wide`, as many along the last dim as make PACK_BYTES of
 * the narrower type of the first two operands. An operand with no buffer is a counter: the kernel
 * uses its offset as a number. */
struct walk {
    int dims;
    bool wide;
    int64_t packs;
    int64_t extent[MAX_DIMS]; /* the last extent counts packs */
    char *data[WALK_OPERANDS];
    int64_t start[WALK_OPERANDS];            /* start, stride and step count elements */
    int64_t stride[WALK_OPERANDS][MAX_DIMS]; /* from pack to pack */
    int64_t step[WALK_OPERANDS];             /* within a pack */
};

/* The walks that together cover some views: a wide one over all whole packs, and a narrow one over
 * the rest of each row. Either may be missing. */
struct walks {
    int count;
    struct walk walks[2];
};

/* Plans the walks over `count` operands. A walk can be wide only if each operand after the first
 * `packed` is constant within a pack, and never is if `packed` is 0. */
struct walks walks_plan(const struct operand *operands, int count, int packed);

#endif
