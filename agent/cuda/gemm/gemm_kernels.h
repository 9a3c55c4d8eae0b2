/* The kernel for the products that cuBLASLt cannot do. It gives a thread to each element of the
 * target, with no tiling. This header is C and C++. */
#ifndef AGENT_CUDA_GEMM_GEMM_KERNELS_H
#define AGENT_CUDA_GEMM_GEMM_KERNELS_H

#include "proto/tensor/view.h"

struct device;

enum {
    PRODUCT_OPERANDS = 4,
};

/* The operands of struct gemm, in its order, with the bias spread to the target's shape. */
struct product {
    int64_t extent[3], depth;
    char *data[PRODUCT_OPERANDS];
    int64_t stride[PRODUCT_OPERANDS][3];
};

/* The target and the bias have the type `target`, which is that of the sides or else f32. */
bool kernel_multiply(struct device *device, enum dtype target, enum dtype sides,
                     const struct product *product, struct error *error);

#endif
