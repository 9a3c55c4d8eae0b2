/* The primitives copy, reduce and fill of agent/backend.h. Each is one walk over its views. */
#ifndef AGENT_CUDA_ELEMENTS_ELEMENTWISE_H
#define AGENT_CUDA_ELEMENTS_ELEMENTWISE_H

#include "agent/backend.h"

bool elementwise_copy(struct device *device, const struct operand *target,
                      const struct operand *source, struct error *error);
bool elementwise_reduce(struct device *device, enum reduction reduction,
                        const struct operand *target, const struct operand *source,
                        struct error *error);
bool elementwise_fill(struct device *device, const struct fill *fill, struct error *error);

#endif
