/* Every table of ops. Each is defined in the file ops_NAME.c. */
#include "daemon/planner/graph.h"

// clang-format off
extern const struct op constructor_ops[];
extern const struct op arithmetic_ops[];
extern const struct op matmul_ops[];
extern const struct op shape_ops[];
extern const struct op cat_ops[];
extern const struct op collective_ops[];
extern const struct op placement_ops[];

const struct op *const op_tables[] = {
    constructor_ops,
    arithmetic_ops,
    matmul_ops,
    shape_ops,
    cat_ops,
    collective_ops,
    placement_ops,
    NULL,
};
// clang-format on
