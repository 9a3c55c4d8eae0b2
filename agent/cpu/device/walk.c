#include "agent/cpu/device/walk.h"

#include <assert.h>

#include "agent/operand.h"

enum {
    LONG_RUN_ELEMENTS = 4 << 20
};

static bool lies_by_columns(const struct matrix *matrix)
{
    return matrix->rows > 1 && matrix->row_stride > 0 && matrix->row_stride < matrix->column_stride;
}

bool walk_matrices(const struct walk *walk, const struct matrix *matrices, struct error *error)
{
    bool turned = false, runs = walk->long_runs;
    for (int m = 0; m < walk->count; m++) {
        turned |= lies_by_columns(&matrices[m]);
        runs &= matrices[m].column_stride <= 1;
    }
    int64_t most = runs ? LONG_RUN_ELEMENTS : TILE_ELEMENTS;
    int64_t widest = turned ? max64(TURNED_COLUMNS, most / matrices->rows) : most;
    int64_t columns = min64(matrices->columns, widest);
    assert(columns > 0);
    int64_t rows = most / columns;
    for (int64_t row = 0; row < matrices->rows; row += rows) {
        for (int64_t column = 0; column < matrices->columns; column += columns) {
            struct matrix tiles[MAX_WALKED];
            for (int m = 0; m < walk->count; m++)
                tiles[m] = matrix_part(matrices[m], row, column, rows, columns);
            walk->visit(walk, tiles);
            if (!device_may_continue(walk->device, error))
                return false;
        }
    }
    return true;
}

void views_swap_dims(struct view *views, int count, int a, int b)
{
    for (int v = 0; v < count; v++)
        view_swap_dims(&views[v], a, b);
}

void views_pair_dense_dims(struct view *views, int count)
{
    int last = views->shape.dims - 1;
    for (int v = 0; v < count; v++)
        for (int d = 0; d < last - 1; d++)
            if (views[v].stride[d] == 1 && views[v].stride[last] > 1)
                views_swap_dims(views, count, d, last - 1);
}

/* Sorts the dims of all views by the target's strides, so that its densest dim comes last. */
static void order_dims(struct view *views, int count)
{
    for (int d = 1; d < views->shape.dims; d++)
        for (int e = d; e > 0 && views->stride[e - 1] < views->stride[e]; e--)
            views_swap_dims(views, count, e - 1, e);
    view_coalesce(views, count);
    views_pair_dense_dims(views, count);
}

/* Returns the matrix of a view's last two dims, at position `index` of its other dims. */
static struct matrix view_matrix(const struct view *view, const struct buffer *buffer,
                                 int64_t index)
{
    int last = view->shape.dims - 1;
    struct matrix matrix = {
        .dtype = view->dtype,
        .base = buffer ? buffer->data : NULL,
        .rows = last > 0 ? view->shape.extent[last - 1] : 1,
        .columns = view->shape.extent[last],
        .row_stride = last > 0 ? view->stride[last - 1] : 0,
        .column_stride = view->stride[last],
        .offset = view->offset,
    };
    for (int d = last - 2; d >= 0; d--) {
        matrix.offset += index % view->shape.extent[d] * view->stride[d];
        index /= view->shape.extent[d];
    }
    return matrix;
}

bool walk_operands(const struct walk *walk, const struct operand *operands, struct error *error)
{
    struct view views[MAX_WALKED] = {0};
    for (int v = 0; v < walk->count; v++)
        views[v] = operands[v].view;
    order_dims(views, walk->count);
    int64_t matrix_count = 1;
    for (int d = 0; d < views->shape.dims - 2; d++)
        matrix_count *= views->shape.extent[d];
    for (int64_t index = 0; index < matrix_count; index++) {
        struct matrix matrices[MAX_WALKED] = {0};
        for (int v = 0; v < walk->count; v++)
            matrices[v] = view_matrix(&views[v], operands[v].buffer, index);
        if (!walk_matrices(walk, matrices, error))
            return false;
    }
    return true;
}

static bool is_dense(const struct matrix *tile)
{
    return tile->column_stride == 1 && (tile->rows == 1 || tile->row_stride == tile->columns);
}

/* Copies between a tile and a room. The inner loop follows the tile's memory, since the room is in
 * the cache either way. */
static void move_with_room(const struct device *device, struct matrix target, struct matrix source,
                           const struct matrix *tile)
{
    bool down = lies_by_columns(tile) ? tile->rows >= SHORT_ROW
                                      : tile->columns < min64(SHORT_ROW, tile->rows);
    if (down) {
        target = matrix_transposed(target);
        source = matrix_transposed(source);
    }
    device->loops->move(&target, &source);
}

const void *tile_load(const struct device *device, const struct matrix *tile, enum dtype dtype,
                      void *room)
{
    if (dtype == tile->dtype && is_dense(tile))
        return matrix_row(tile, 0);
    if (dtype == tile->dtype) {
        move_with_room(device, matrix_dense(dtype, room, tile->rows, tile->columns), *tile, tile);
        return room;
    }
    struct tile_room gathered;
    const void *elements = tile_load(device, tile, tile->dtype, &gathered);
    device->loops->convert[dtype][tile->dtype](room, elements, tile_elements(tile));
    return room;
}

void *tile_place(const struct matrix *tile, enum dtype dtype, void *room)
{
    return dtype == tile->dtype && is_dense(tile) ? matrix_row(tile, 0) : room;
}

void tile_store(const struct device *device, const struct matrix *tile, enum dtype dtype,
                const void *elements)
{
    struct tile_room converted;
    if (dtype != tile->dtype) {
        void *place = tile_place(tile, tile->dtype, &converted);
        device->loops->convert[tile->dtype][dtype](place, elements, tile_elements(tile));
        elements = place;
    }
    if (elements != matrix_row(tile, 0))
        move_with_room(device, *tile,
                       matrix_dense(tile->dtype, elements, tile->rows, tile->columns), tile);
}
