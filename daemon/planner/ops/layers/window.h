/* Windows that slide over the last two dims of a tensor, for convolution and pooling.
 *
 * The op windows() turns [..., H, W] into [..., kh, kw, OH, OW], as a view of a padded copy, and
 * fold() is its adjoint. A convolution is then a product, and pooling a reduction. */
#ifndef DAEMON_PLANNER_OPS_LAYERS_WINDOW_H
#define DAEMON_PLANNER_OPS_LAYERS_WINDOW_H

#include "daemon/planner/graph/arguments.h"

/* How windows slide along one of the two dims. */
struct slide {
    int64_t kernel, stride, dilation;
    int64_t padding; /* before the first element; after the last there is as much as is needed */
    int64_t count;
};

/* Checks all fields but the count. */
bool slide_check(struct planner *planner, const struct slide *slide);
/* Gives the distance from a window's first element to just past its last. */
int64_t slide_reach(const struct slide *slide);
/* Sets the count for dim `axis` (0 or 1) of the images in argument 0, with as much padding after
 * as before. Fails if no window fits. */
bool slide_count(const struct node *node, int axis, struct slide *slide, bool rounds_up,
                 struct error *error);
/* Gives the op's texts `slides`, the argument of windows() and fold(). */
void define_slides(struct planner *planner, struct node *node, const struct slide slides[2]);
/* Checks that argument 0 is [N, C, H, W] or [C, H, W], and that only N is ever 0. */
bool require_images(const struct node *node, struct error *error);

#endif
