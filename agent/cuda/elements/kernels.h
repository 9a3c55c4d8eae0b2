/* The back end's own kernels, each of which queues on the executor's stream. This header is C and
 * C++, and its structs are the kernels' arguments. */
#ifndef AGENT_CUDA_ELEMENTS_KERNELS_H
#define AGENT_CUDA_ELEMENTS_KERNELS_H

#include "agent/cuda/kernel/walk.h"
#include "proto/tensor/primitive.h"

struct device;
struct entry;

enum {
    PRODUCT_OPERANDS = 4,
};

/* The walk's source is the first of `count` slices that lie `stride` elements apart. */
struct reduce_rule {
    enum reduction reduction;
    int64_t count, stride;
};

/* The walk's second operand counts the position. */
struct fill_rule {
    enum fill_kind kind;
    enum dtype dtype;
    struct scalar first, step;
    uint64_t seed;
    int64_t position;
};

/* The walk is over the target, the start of the source's line, and the index. To spread, the third
 * is the start of the index's line, or of its entries in `sorted`, and a fourth counts along it. */
struct indexing_rule {
    enum dtype index_dtype;
    int64_t first;
    int64_t count, stride; /* of the source's line */
    int64_t index_stride;
    const struct entry *sorted;
};

/* The operands of struct gemm, in its order, with the bias spread to the target's shape. */
struct product {
    int64_t extent[3], depth;
    char *data[PRODUCT_OPERANDS];
    int64_t stride[PRODUCT_OPERANDS][3];
};

bool kernel_copy(struct device *device, enum dtype target, enum dtype source,
                 const struct walk *walk, struct error *error);
bool kernel_reduce(struct device *device, enum dtype dtype, const struct walk *walk,
                   const struct reduce_rule *rule, struct error *error);
bool kernel_fill(struct device *device, const struct walk *walk, const struct fill_rule *rule,
                 struct error *error);
bool kernel_take(struct device *device, enum dtype dtype, const struct walk *walk,
                 const struct indexing_rule *rule, struct error *error);
bool kernel_spread(struct device *device, enum dtype dtype, const struct walk *walk,
                   const struct indexing_rule *rule, struct error *error);
/* For what cuBLASLt cannot do: a thread for each element, with no tiling. */
/* The target and the bias have the type `target`, which is that of the sides or else f32. */
bool kernel_multiply(struct device *device, enum dtype target, enum dtype sides,
                     const struct product *product, struct error *error);

#endif
