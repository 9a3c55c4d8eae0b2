/* Moving the elements of a box between two layouts in host memory. */
#ifndef CLIENT_STRIDED_H
#define CLIENT_STRIDED_H

#include "proto/view.h"

/* The views have one type and shape, and do not overlap. Nothing needs to be aligned. */
void strided_copy(void *to, const struct view *to_view, const void *from,
                  const struct view *from_view);

/* `box` in the coordinates of `outer`, which contains it. */
struct box box_within(const struct box *box, const struct box *outer);
/* A box is a series of equal runs of the row-major order of `shape`. This is the one that starts
 * with the box's own element number `position`. */
struct box box_run_at(const struct box *box, const struct shape *shape, int64_t position);

#endif
