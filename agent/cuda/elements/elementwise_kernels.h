/* The kernels of copy, reduce and fill, and the structs that they take. Each function queues its
 * kernel on the executor's stream. This header is C and C++. */
#ifndef AGENT_CUDA_ELEMENTS_ELEMENTWISE_KERNELS_H
#define AGENT_CUDA_ELEMENTS_ELEMENTWISE_KERNELS_H

#include "agent/cuda/kernel/walk.h"
#include "proto/tensor/primitive.h"

struct device;

/* The walk's source is the first of `count` slices that lie `stride` elements apart. */
struct reduce_rule {
    enum reduction reduction;
    int64_t count, stride;
};

/* The walk's second operand is a counter, whose offsets are the positions. */
struct fill_rule {
    enum fill_kind kind;
    enum dtype dtype;
    struct scalar first, step;
    uint64_t seed;
};

bool kernel_copy(struct device *device, enum dtype target, enum dtype source,
                 const struct walk *walk, struct error *error);
bool kernel_reduce(struct device *device, enum dtype dtype, const struct walk *walk,
                   const struct reduce_rule *rule, struct error *error);
bool kernel_fill(struct device *device, const struct walk *walk, const struct fill_rule *rule,
                 struct error *error);

#endif
