/* The kernels of take and spread, and the struct that they take. Each function queues its kernel on
 * the executor's stream. This header is C and C++. */
#ifndef AGENT_CUDA_ELEMENTS_INDEXING_KERNELS_H
#define AGENT_CUDA_ELEMENTS_INDEXING_KERNELS_H

#include "agent/cuda/kernel/walk.h"
#include "proto/tensor/primitive.h"

struct device;
struct entry;

/* The walk's operands are the target, the start of the source's line, and the index. For spread the
 * third is the start of the index's line, or of that line's entries in `sorted`, and a fourth
 * counts the position along the indexed dim. */
struct indexing_rule {
    enum dtype index_dtype;
    int64_t first;
    int64_t count, stride; /* the extent and stride of the source's line */
    int64_t index_stride;
    const struct entry *sorted;
};

bool kernel_take(struct device *device, enum dtype dtype, const struct walk *walk,
                 const struct indexing_rule *rule, struct error *error);
bool kernel_spread(struct device *device, enum dtype dtype, const struct walk *walk,
                   const struct indexing_rule *rule, struct error *error);

#endif
