/* What the ops should give, by PyTorch's rules, in plain loops over whole arrays. Arithmetic gives
 * f64; the rest keeps the type. Dims are never negative here. */
#ifndef TESTS_CLUSTER_SUPPORT_REFERENCE_H
#define TESTS_CLUSTER_SUPPORT_REFERENCE_H

#include "tests/cluster/support/array.h"

struct array reference_cast(struct array x, enum dtype dtype);
/* `symbol` is one of + - * /. */
struct array reference_arithmetic(char symbol, struct array x, struct array y);
struct array reference_matmul(struct array x, struct array y);
/* Over the first dim, in the type of `contributions`, rounding once. */
struct array reference_reduce(struct array contributions, enum reduction reduction);
/* How far from that a cluster may be, on the values of array_exact(). */
double reduce_tolerance(enum dtype dtype, enum reduction reduction);

struct array reference_permute(struct array x, const int64_t *dims);
struct array reference_transpose(struct array x, int first, int second);
struct array reference_narrow(struct array x, int dim, int64_t start, int64_t length);
struct array reference_cat(struct array x, struct array y, int dim);

#endif
