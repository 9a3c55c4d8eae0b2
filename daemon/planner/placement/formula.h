/* One operation of a formula on whole tensors and numbers, with PyTorch's broadcasting and type
 * promotion. There are as many operands as the operation has arguments. */
#ifndef DAEMON_PLANNER_PLACEMENT_FORMULA_H
#define DAEMON_PLANNER_PLACEMENT_FORMULA_H

#include "daemon/planner/graph/graph.h"

bool operation_compares(enum operation operation);
/* The type in which the operands meet: that of the result, unless the operation compares. */
enum dtype common_type(enum operation operation, const struct value *operands);
/* At least one operand is a tensor. `layout` has no placement yet. */
const struct tensor *lower_elementwise(struct builder *builder, enum operation operation,
                                       struct layout layout, const struct value *operands);
/* A member's part of a tensor, repeated over a box of a shape that it broadcasts to. The member
 * must hold what that takes. */
struct part part_broadcast(const struct tensor *tensor, int member, const struct box *box);

#endif
