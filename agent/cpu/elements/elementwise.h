/* The elementwise work that GEMM and the collectives share with the primitives of that kind. */
#ifndef AGENT_CPU_ELEMENTS_ELEMENTWISE_H
#define AGENT_CPU_ELEMENTS_ELEMENTWISE_H

#include "agent/cpu/device/walk.h"

/* Converts, if the types differ. */
bool matrix_copy(const struct device *device, struct matrix target, struct matrix source,
                 struct error *error);
/* target += addend, where the addend's type may be narrower. */
bool matrix_add(const struct device *device, struct matrix target, struct matrix addend,
                struct error *error);

/* Combines `count` terms in order. Each lies `stride` elements after the one before, except that
 * term `apart`, unless that is -1, has a matrix of its own. */
struct fold {
    enum reduction reduction;
    int64_t count, stride, apart;
};

/* The matrices are the target, the first term, and the term apart. */
bool matrix_fold(const struct device *device, const struct fold *fold,
                 const struct matrix *matrices, struct error *error);

#endif
