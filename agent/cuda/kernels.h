/* The back end's own kernels, each of which queues on the executor's stream. This header is C and
 * C++, and its structs are the kernels' arguments. */
#ifndef AGENT_CUDA_KERNELS_H
#define AGENT_CUDA_KERNELS_H

#include "proto/primitive.h"
#include "proto/view.h"

struct device;

enum {
    WALK_OPERANDS = 3,
    PRODUCT_OPERANDS = 4,
    PACK_BYTES = 16,
};

/* Operands of one shape, the target first, visited in step. A thread takes a pack at a time: one
 * element, or if `wide` as many along the last dim as make PACK_BYTES of the narrowest type. */
struct walk {
    int dims;
    bool wide;
    int64_t packs;
    int64_t extent[MAX_DIMS];                /* the last one counts packs */
    char *data[WALK_OPERANDS];               /* NULL where there is no operand */
    int64_t stride[WALK_OPERANDS][MAX_DIMS]; /* in elements */
    bool repeats[WALK_OPERANDS];             /* one element stands for a whole pack */
};

struct map_rule {
    enum map_function function;
    struct scalar scalars[WALK_OPERANDS - 1];
};

/* The walk's source is the first of `count` slices that lie `stride` elements apart. */
struct reduce_rule {
    enum reduction reduction;
    int64_t count, stride;
};

/* The walk is not wide, and its second operand's strides are those of the position. */
struct fill_rule {
    enum fill_kind kind;
    enum dtype dtype;
    struct scalar first, step;
    uint64_t seed;
    int64_t position;
};

/* The operands of struct gemm, in its order, with the bias spread to the target's shape. */
struct product {
    int64_t extent[3], depth;
    char *data[PRODUCT_OPERANDS];
    int64_t stride[PRODUCT_OPERANDS][3];
};

bool kernel_copy(struct device *device, enum dtype target, enum dtype source,
                 const struct walk *walk, struct error *error);
bool kernel_map(struct device *device, enum dtype dtype, const struct walk *walk,
                const struct map_rule *rule, struct error *error);
bool kernel_reduce(struct device *device, enum dtype dtype, const struct walk *walk,
                   const struct reduce_rule *rule, struct error *error);
bool kernel_fill(struct device *device, const struct walk *walk, const struct fill_rule *rule,
                 struct error *error);
/* For what cuBLASLt cannot do: a thread for each element, with no tiling. */
bool kernel_multiply(struct device *device, enum dtype dtype, const struct product *product,
                     struct error *error);

#endif
