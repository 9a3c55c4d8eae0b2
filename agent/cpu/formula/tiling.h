/* Lays a formula's positions out as tiles, in an order that follows memory.
 *
 * A block is the tiles that reduce to the same elements, and they come one after another in depth.
 * With no reduction, each tile is a block. All of this follows from shape and strides alone. */
#ifndef AGENT_CPU_FORMULA_TILING_H
#define AGENT_CPU_FORMULA_TILING_H

#include "agent/cpu/loops/loops.h"

struct tiling {
    /* The sources, the targets, and for each dim whose position is asked for a view whose offsets
     * are that position. They have two dims at least, and a tile spans the last two. */
    int view_count, first_target, position_view[MAX_DIMS];
    struct view *views;
    const struct buffer **buffers; /* of each view; that of a position has no data */
    int row_dim, column_dim;
    bool reduced[MAX_DIMS];
    int64_t step[MAX_DIMS], tiles[MAX_DIMS];
    int64_t blocks, depth;
};

struct place {
    int64_t start[MAX_DIMS];
    int64_t rows, columns;
};

/* Fills in a zeroed tiling, whose views then live in the arena. */
void tiling_lay_out(struct tiling *tiling, const struct formula *formula, struct arena *arena);
struct place tiling_place(const struct tiling *tiling, int64_t block, int64_t depth);

static inline struct matrix tiling_tile(const struct tiling *tiling, int view_index,
                                        const struct place *place)
{
    const struct view *view = &tiling->views[view_index];
    int64_t offset = view->offset;
    for (int d = 0; d <= tiling->column_dim; d++)
        offset += place->start[d] * view->stride[d];
    return (struct matrix){
        view->dtype,    tiling->buffers[view_index]->data, place->rows,
        place->columns, view->stride[tiling->row_dim],     view->stride[tiling->column_dim],
        offset};
}

#endif
