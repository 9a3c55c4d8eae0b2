/* PyTorch's rules for types and shapes, and the types in which formulas compute. */
#ifndef DAEMON_PLANNER_PLAN_TYPES_H
#define DAEMON_PLANNER_PLAN_TYPES_H

#include "proto/tensor/box.h"
#include "proto/tensor/primitive.h"

bool dtype_is_half(enum dtype dtype);
/* Gives f64, f32 or i64: the type of the instructions for elements of this type. */
enum dtype computing_type(enum dtype dtype);
/* Gives the only instruction of a formula that converts its source between two real types. */
struct instruction cast_instruction(enum dtype from, enum dtype to);
/* Compares bit for bit, since 0 and -0 are different constants. */
bool instructions_equal(const struct instruction *a, const struct instruction *b);
enum dtype promote_types(enum dtype a, enum dtype b);
bool broadcast_shapes(const struct shape *a, const struct shape *b, struct shape *result);
bool operation_compares(enum operation operation);
/* Whether tensors of this type can be partial in this way. */
bool reduction_check(enum dtype dtype, enum reduction reduction, struct error *error);

#endif
