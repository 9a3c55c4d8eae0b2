#include "agent/cpu/formula/tiling.h"

#include "agent/cpu/device/walk.h"

enum {
    /* From this length on a tile is one row, so that nothing that is broadcast need be copied. */
    LONG_ROW = 256
};

static void add_view(struct grid *grid, const struct view *view, char *base)
{
    grid->views[grid->view_count] = *view;
    grid->bases[grid->view_count++] = base;
}

static void collect_views(struct grid *grid, const struct formula *formula)
{
    grid->view_count = 0;
    grid->first_target = formula->source_count;
    for (int s = 0; s < formula->source_count; s++)
        add_view(grid, &formula->sources[s].view, formula->sources[s].buffer->data);
    for (int t = 0; t < formula->target_count; t++)
        add_view(grid, &formula->targets[t].operand.view, formula->targets[t].operand.buffer->data);
    unsigned seen = 0;
    for (int i = 0; i < formula->instruction_count; i++) {
        int dim = formula->instructions[i].index;
        if (formula->instructions[i].operation != OPERATION_POSITION || seen >> dim & 1)
            continue;
        seen |= 1U << dim;
        struct view positions = {DTYPE_I64, 0, formula->shape};
        positions.stride[dim] = 1;
        grid->position_view[dim] = grid->view_count;
        add_view(grid, &positions, NULL);
    }
}

/* The first view that moves along both dims decides. */
static bool is_denser(const struct grid *grid, int dim, int other)
{
    for (const struct view *view = grid->views; view < grid->views + grid->view_count; view++)
        if (view->stride[dim] && view->stride[other] && view->stride[dim] != view->stride[other])
            return view->stride[dim] < view->stride[other];
    return false;
}

static void order_dims(struct grid *grid)
{
    struct view *views = grid->views;
    view_coalesce(views, grid->view_count);
    bool moved = false;
    for (int d = 1; d < views->shape.dims; d++) {
        for (int e = d; e > 0 && is_denser(grid, e - 1, e); e--) {
            views_swap_dims(views, grid->view_count, e - 1, e);
            moved = true;
        }
    }
    if (moved)
        view_coalesce(views, grid->view_count);
    if (views->shape.dims > 1)
        return;
    for (struct view *view = views; view < views + grid->view_count; view++) {
        view->shape = (struct shape){2, {1, view->shape.extent[0]}};
        view->stride[1] = view->stride[0];
        view->stride[0] = 0;
    }
}

static void choose_tile(struct grid *grid)
{
    const int64_t *extent = grid->views->shape.extent;
    int64_t rows = extent[grid->row_dim], columns = extent[grid->column_dim];
    bool turned = false;
    for (int v = 0; v < grid->view_count; v++) {
        const int64_t *stride = grid->views[v].stride;
        turned |= stride[grid->row_dim] > 0 && stride[grid->row_dim] < stride[grid->column_dim];
    }
    columns = min64(columns, turned ? max64(TURNED_COLUMNS, FORMULA_TILE / rows) : FORMULA_TILE);
    rows = !turned && columns >= LONG_ROW ? 1 : min64(rows, FORMULA_TILE / columns);
    for (int d = 0; d < grid->row_dim; d++)
        grid->step[d] = 1;
    grid->step[grid->row_dim] = rows;
    grid->step[grid->column_dim] = columns;
}

void grid_lay_out(struct grid *grid, const struct formula *formula)
{
    collect_views(grid, formula);
    order_dims(grid);
    struct view *views = grid->views;
    const int64_t *extent = views->shape.extent;
    const struct view *reducing = NULL;
    for (int t = 0; t < formula->target_count; t++)
        if (formula->targets[t].reduction != REDUCTION_NONE)
            reducing = &views[grid->first_target + t];
    int last = views->shape.dims - 1;
    grid->row_dim = last - 1;
    grid->column_dim = last;
    views_pair_dense_dims(views, grid->view_count);
    /* Short rows, such as a pooling window's, are better reduced side by side. */
    if (reducing && reducing->stride[last] == 0 &&
        extent[last] < min64(SHORT_ROW, extent[last - 1]))
        views_swap_dims(views, grid->view_count, last - 1, last);
    choose_tile(grid);
    grid->blocks = grid->depth = 1;
    for (int d = 0; d <= last; d++) {
        grid->reduced[d] = reducing && reducing->stride[d] == 0;
        grid->tiles[d] = (extent[d] + grid->step[d] - 1) / grid->step[d];
        *(grid->reduced[d] ? &grid->depth : &grid->blocks) *= grid->tiles[d];
    }
}

struct place grid_place(const struct grid *grid, int64_t block, int64_t depth)
{
    struct place place = {0};
    for (int d = grid->column_dim; d >= 0; d--) {
        int64_t *index = grid->reduced[d] ? &depth : &block;
        if (grid->tiles[d] == 1)
            continue;
        place.start[d] = *index % grid->tiles[d] * grid->step[d];
        *index /= grid->tiles[d];
    }
    const int64_t *extent = grid->views->shape.extent;
    int row = grid->row_dim, column = grid->column_dim;
    place.rows = min64(grid->step[row], extent[row] - place.start[row]);
    place.columns = min64(grid->step[column], extent[column] - place.start[column]);
    return place;
}
