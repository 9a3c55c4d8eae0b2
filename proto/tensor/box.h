/* Shapes, and boxes: the rectangular parts of a tensor that members hold. */
#ifndef PROTO_TENSOR_BOX_H
#define PROTO_TENSOR_BOX_H

#include <stddef.h>
#include <stdint.h>

#include "proto/base/error.h"
#include "proto/base/integers.h"
#include "proto/base/limits.h"
#include "proto/tensor/dtype.h"

struct shape {
    int dims;
    int64_t extent[MAX_DIMS];
};

struct box {
    int dims;
    bool absent; /* holds nothing, which the extents of a 0-d box cannot say */
    int64_t offset[MAX_DIMS];
    int64_t extent[MAX_DIMS];
};

/* Text like "[64, 512]" is returned by value, so `shape_text(&shape).text` can be an argument. */
struct shape_text {
    char text[MAX_DIMS * 44 + 3];
};

/* Every shape from outside passes through this. It refuses too many dims, a negative extent, and
 * more than MAX_TENSOR_BYTES (counting an extent of 0 as 1), so no later product can overflow. */
bool shape_make(struct shape *shape, enum dtype dtype, size_t dims, const int64_t *extent,
                struct error *error);
int64_t shape_volume(const struct shape *shape);
int64_t shape_bytes(const struct shape *shape, enum dtype dtype);
bool shape_equal(const struct shape *a, const struct shape *b);
struct shape_text shape_text(const struct shape *shape);

struct box box_whole(const struct shape *shape);
struct box box_absent(int dims);
struct shape box_shape(const struct box *box);
int64_t box_volume(const struct box *box);
/* All empty boxes are equal, and every box contains them. */
bool box_equal(const struct box *a, const struct box *b);
bool box_contains(const struct box *outer, const struct box *inner);
struct box box_intersect(const struct box *a, const struct box *b);
/* Returns `box` in the coordinates of `outer`, which contains it. */
struct box box_within(const struct box *box, const struct box *outer);
/* Writes "[0:5, 3:8]". */
struct shape_text box_text(const struct box *box);

/* Returns the position of a box's first element in the row-major order of `shape`. */
int64_t box_start(const struct box *box, const struct shape *shape);
/* Returns whether a box is one unbroken run of that order. */
bool box_is_run(const struct box *box, const struct shape *shape);
/* Returns the largest box that is a run of `shape` from position `start`, with at most `limit` (1
 * or more) elements. Calling it repeatedly cuts any range of a tensor into boxes. */
struct box box_of_run(const struct shape *shape, int64_t start, int64_t limit);
/* A box is a series of equal runs of the row-major order of `shape`. This returns the one that
 * starts with the box's own element number `position`. */
struct box box_run_at(const struct box *box, const struct shape *shape, int64_t position);

#endif
