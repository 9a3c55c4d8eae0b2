/* The primitives copy, reduce and fill of agent/backend.h, and the forms of them on single matrices
 * that GEMM and the collectives use. All of them fail only after an abort. */
#ifndef AGENT_CPU_ELEMENTS_ELEMENTWISE_H
#define AGENT_CPU_ELEMENTS_ELEMENTWISE_H

#include "agent/cpu/device/walk.h"

bool elementwise_copy(struct device *device, const struct operand *target,
                      const struct operand *source, struct error *error);
bool elementwise_reduce(struct device *device, enum reduction reduction,
                        const struct operand *target, const struct operand *source,
                        struct error *error);
bool elementwise_fill(struct device *device, const struct fill *fill, struct error *error);

/* Copies `source` to `target`, and converts it if their types differ. */
bool matrix_copy(const struct device *device, struct matrix target, struct matrix source,
                 struct error *error);
/* Adds `addend`, whose type may be narrower, to `target`. */
bool matrix_add(const struct device *device, struct matrix target, struct matrix addend,
                struct error *error);

/* A fold combines `count` terms in order. Each term lies `stride` elements after the one before,
 * except that term number `apart` has a matrix of its own. `apart` is -1 if no term has. */
struct fold {
    enum reduction reduction;
    int64_t count, stride, apart;
};

/* `matrices` are the target, the first term, and the term that lies apart. */
bool matrix_fold(const struct device *device, const struct fold *fold,
                 const struct matrix *matrices, struct error *error);

#endif
