#include "agent/cpu/elements/elementwise.h"

#include "agent/operand.h"

static const enum operation reduction_operations[REDUCTION_COUNT] = {
    [REDUCTION_SUM] = OPERATION_ADD,       [REDUCTION_AVG] = OPERATION_ADD,
    [REDUCTION_MAX] = OPERATION_MAXIMUM,   [REDUCTION_MIN] = OPERATION_MINIMUM,
    [REDUCTION_PROD] = OPERATION_MULTIPLY,
};

/* Returns the type in which scalars and fills of `dtype` are computed. */
static enum dtype widest_type(enum dtype dtype)
{
    return dtype_is_float(dtype) ? DTYPE_F64 : DTYPE_I64;
}

static void copy_tile(const struct walk *walk, const struct matrix *tiles)
{
    const struct matrix *target = &tiles[0], *source = &tiles[1];
    const struct loops *loops = walk->device->loops;
    bool runs = target->column_stride == 1 && source->column_stride <= 1;
    if (target->dtype == source->dtype && (runs || tile_elements(target) > TILE_ELEMENTS)) {
        loops->move(target, source);
    } else if (runs && source->column_stride == 1 && target->columns >= 32) {
        for (int64_t row = 0; row < target->rows; row++)
            loops->convert[target->dtype][source->dtype](matrix_row(target, row),
                                                         matrix_row(source, row), target->columns);
    } else {
        struct tile_room room;
        const void *elements = tile_load(walk->device, source, source->dtype, &room);
        tile_store(walk->device, target, source->dtype, elements);
    }
}

bool elementwise_copy(struct device *device, const struct operand *target,
                      const struct operand *source, struct error *error)
{
    struct walk walk = {device, 2, copy_tile, NULL, target->view.dtype == source->view.dtype};
    return walk_operands(&walk, (struct operand[]){*target, *source}, error);
}

bool matrix_copy(const struct device *device, struct matrix target, struct matrix source,
                 struct error *error)
{
    struct walk walk = {device, 2, copy_tile, NULL, target.dtype == source.dtype};
    return walk_matrices(&walk, (struct matrix[]){target, source}, error);
}

/* The second tile has no memory. Its offsets are the positions of the elements. */
static void fill_tile(const struct walk *walk, const struct matrix *tiles)
{
    const struct matrix *positions = &tiles[1];
    enum dtype dtype = widest_type(tiles->dtype);
    struct tile_room room;
    int64_t *elements = tile_place(tiles, dtype, &room);
    for (int64_t row = 0; row < tiles->rows; row++)
        walk->device->loops->fill(elements + row * tiles->columns, walk->context,
                                  positions->offset + row * positions->row_stride,
                                  positions->column_stride, tiles->columns);
    tile_store(walk->device, tiles, dtype, elements);
}

bool elementwise_fill(struct device *device, const struct fill *fill, struct error *error)
{
    const struct view *view = &fill->target.view;
    if (fill->kind == FILL_CONSTANT) {
        /* The source is one element, seen with strides of 0. */
        _Alignas(8) char bytes[8] = {0};
        struct matrix element = matrix_dense(view->dtype, bytes, 1, 1);
        const struct scalar *first = &fill->first;
        tile_store(device, &element, widest_type(view->dtype),
                   dtype_is_float(view->dtype) ? (const void *)&first->real : &first->integer);
        struct operand source = {&(struct buffer){bytes, sizeof bytes},
                                 {view->dtype, 0, view->shape}};
        return elementwise_copy(device, &fill->target, &source, error);
    }
    struct walk walk = {device, 2, fill_tile, fill};
    return walk_operands(&walk, (struct operand[]){fill->target, fill_positions(fill)}, error);
}

static const void *load_term(const struct walk *walk, const struct matrix *tiles, int64_t term,
                             enum dtype dtype, struct tile_room *room)
{
    const struct fold *fold = walk->context;
    struct matrix tile = tiles[term == fold->apart ? 2 : 1];
    if (term != fold->apart)
        tile.offset += term * fold->stride;
    return tile_load(walk->device, &tile, dtype, room);
}

/* One tile may have very many terms, so an abort cuts them short. The walk then reports it. */
static bool has_term(const struct walk *walk, int64_t term)
{
    const struct fold *fold = walk->context;
    return term < fold->count && !device_is_aborted(walk->device);
}

static void fold_tile(const struct walk *walk, const struct matrix *tiles)
{
    const struct fold *fold = walk->context;
    bool average = fold->reduction == REDUCTION_AVG;
    enum dtype dtype = average ? DTYPE_F64 : working_type(tiles->dtype);
    operation_loop *combine =
        walk->device->loops->operations->operate[dtype][reduction_operations[fold->reduction]];
    struct tile_room results, terms;
    void *place = tile_place(tiles, dtype, &results);
    const void *arguments[] = {load_term(walk, tiles, 0, dtype, &results), NULL};
    for (int64_t term = 1, count = tile_elements(tiles); has_term(walk, term); term++) {
        arguments[1] = load_term(walk, tiles, term, dtype, &terms);
        combine(place, arguments, 0, count);
        arguments[0] = place;
    }
    const void *so_far = arguments[0];
    if (average) {
        for (int64_t i = 0; i < tile_elements(tiles); i++)
            ((double *)place)[i] = ((const double *)so_far)[i] / (double)fold->count;
        so_far = place;
    }
    tile_store(walk->device, tiles, dtype, so_far);
}

static void average_integer_tile(const struct walk *walk, const struct matrix *tiles)
{
    const struct fold *fold = walk->context;
    __int128 sums[TILE_ELEMENTS] = {0};
    struct tile_room room;
    for (int64_t term = 0; has_term(walk, term); term++) {
        const int64_t *values = load_term(walk, tiles, term, DTYPE_I64, &room);
        for (int64_t i = 0; i < tile_elements(tiles); i++)
            sums[i] += values[i];
    }
    int64_t *averages = tile_place(tiles, DTYPE_I64, &room);
    for (int64_t i = 0; i < tile_elements(tiles); i++)
        averages[i] = (int64_t)(sums[i] / fold->count);
    tile_store(walk->device, tiles, DTYPE_I64, averages);
}

bool matrix_fold(const struct device *device, const struct fold *fold,
                 const struct matrix *matrices, struct error *error)
{
    bool exact = fold->reduction == REDUCTION_AVG && !dtype_is_float(matrices->dtype);
    struct walk walk = {device, fold->apart < 0 ? 2 : 3, exact ? average_integer_tile : fold_tile,
                        fold};
    return walk_matrices(&walk, matrices, error);
}

bool matrix_add(const struct device *device, struct matrix target, struct matrix addend,
                struct error *error)
{
    const struct fold sum = {REDUCTION_SUM, .count = 2, .apart = 1};
    return matrix_fold(device, &sum, (struct matrix[]){target, target, addend}, error);
}

bool elementwise_reduce(struct device *device, enum reduction reduction,
                        const struct operand *target, const struct operand *source,
                        struct error *error)
{
    const int64_t *extent = source->view.shape.extent;
    int64_t outer = extent[0], count = extent[1], inner = extent[2];
    enum dtype dtype = source->view.dtype;
    const struct matrix matrices[MAX_WALKED] = {
        {dtype, target->buffer->data, outer, inner, inner, 1, target->view.offset},
        {dtype, source->buffer->data, outer, inner, count * inner, 1, source->view.offset},
    };
    return matrix_fold(device, &(struct fold){reduction, count, inner, -1}, matrices, error);
}
