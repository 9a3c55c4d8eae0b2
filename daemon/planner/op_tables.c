/* Every table of ops. Each is defined in the file ops_NAME.c. */
#include "daemon/planner/graph/graph.h"

// clang-format off
extern const struct op constructor_ops[];
extern const struct op elementwise_ops[];
extern const struct op activation_ops[];
extern const struct op reduction_ops[];
extern const struct op view_ops[];
extern const struct op like_ops[];
extern const struct op value_ops[];
extern const struct op gradient_ops[];
extern const struct op matmul_ops[];
extern const struct op shape_ops[];
extern const struct op cat_ops[];
extern const struct op collective_ops[];
extern const struct op placement_ops[];
extern const struct op take_ops[];
extern const struct op index_ops[];
extern const struct op select_ops[];
extern const struct op window_ops[];
extern const struct op convolution_ops[];
extern const struct op pooling_ops[];
extern const struct op norm_ops[];
extern const struct op attention_ops[];
extern const struct op loss_ops[];
extern const struct op optimizer_ops[];

const struct op *const op_tables[] = {
    constructor_ops,
    elementwise_ops,
    activation_ops,
    reduction_ops,
    view_ops,
    like_ops,
    value_ops,
    gradient_ops,
    matmul_ops,
    shape_ops,
    cat_ops,
    collective_ops,
    placement_ops,
    take_ops,
    index_ops,
    select_ops,
    window_ops,
    convolution_ops,
    pooling_ops,
    norm_ops,
    attention_ops,
    loss_ops,
    optimizer_ops,
    NULL,
};
// clang-format on
