#include "tests/cluster/support/reference.h"

#include <math.h>
#include <string.h>

struct array reference_cast(struct array x, enum dtype dtype)
{
    struct array result = array_zeros(dtype, x.shape);
    for (int64_t i = 0, count = array_numbers(x); i < count; i++)
        array_set(result, i, array_get(x, i));
    return result;
}

static struct shape broadcast(struct shape a, struct shape b)
{
    struct shape longer = a.dims > b.dims ? a : b, shorter = a.dims > b.dims ? b : a;
    for (int dim = 0; dim < shorter.dims; dim++)
        if (shorter.extent[dim] != 1)
            longer.extent[longer.dims - shorter.dims + dim] = shorter.extent[dim];
    return longer;
}

/* Where an operand has the element that is at `position` of the broadcast shape. */
static int64_t broadcast_position(const struct shape *operand, const struct shape *result,
                                  int64_t position)
{
    int64_t index[MAX_DIMS] = {0};
    index_of(result, position, index);
    int64_t *own = index + result->dims - operand->dims;
    for (int dim = 0; dim < operand->dims; dim++)
        own[dim] %= operand->extent[dim];
    return position_of(operand, own);
}

struct array reference_arithmetic(char symbol, struct array x, struct array y)
{
    struct array result = array_zeros(DTYPE_F64, broadcast(x.shape, y.shape));
    for (int64_t i = 0, count = array_numbers(result); i < count; i++) {
        double a = array_get(x, broadcast_position(&x.shape, &result.shape, i));
        double b = array_get(y, broadcast_position(&y.shape, &result.shape, i));
        array_set(result, i,
                  symbol == '+'   ? a + b
                  : symbol == '-' ? a - b
                  : symbol == '*' ? a * b
                                  : a / b);
    }
    return result;
}

static struct shape batch_of(struct shape shape)
{
    shape.dims = shape.dims > 2 ? shape.dims - 2 : 0;
    return shape;
}

struct array reference_matmul(struct array x, struct array y)
{
    int64_t rows = x.shape.dims > 1 ? x.shape.extent[x.shape.dims - 2] : 1;
    int64_t inner = x.shape.extent[x.shape.dims - 1];
    int64_t columns = y.shape.dims > 1 ? y.shape.extent[y.shape.dims - 1] : 1;
    struct shape x_batch = batch_of(x.shape), y_batch = batch_of(y.shape);
    struct shape batch = broadcast(x_batch, y_batch), shape = batch;
    if (x.shape.dims > 1)
        shape.extent[shape.dims++] = rows;
    if (y.shape.dims > 1)
        shape.extent[shape.dims++] = columns;

    struct array result = array_zeros(DTYPE_F64, shape);
    const double *xs = reference_cast(x, DTYPE_F64).data, *ys = reference_cast(y, DTYPE_F64).data;
    double *sums = result.data;
    for (int64_t item = 0; item < shape_volume(&batch); item++) {
        const double *a = xs + broadcast_position(&x_batch, &batch, item) * rows * inner;
        const double *b = ys + broadcast_position(&y_batch, &batch, item) * inner * columns;
        for (int64_t row = 0; row < rows; row++, sums += columns)
            for (int64_t k = 0; k < inner; k++)
                for (int64_t column = 0; column < columns; column++)
                    sums[column] += a[row * inner + k] * b[k * columns + column];
    }
    return result;
}

static double combine(enum reduction reduction, double a, double b)
{
    if (isnan(a) || isnan(b))
        return NAN;
    switch (reduction) {
    case REDUCTION_MAX:
        return fmax(a, b);
    case REDUCTION_MIN:
        return fmin(a, b);
    case REDUCTION_PROD:
        return a * b;
    default:
        return a + b;
    }
}

struct array reference_reduce(struct array contributions, enum reduction reduction)
{
    int64_t members = contributions.shape.extent[0];
    struct shape shape = {contributions.shape.dims - 1};
    memcpy(shape.extent, contributions.shape.extent + 1, (size_t)shape.dims * sizeof(int64_t));
    struct array result = array_zeros(contributions.dtype, shape);
    for (int64_t i = 0, count = array_numbers(result); i < count; i++) {
        double value = array_get(contributions, i);
        for (int64_t member = 1; member < members; member++)
            value = combine(reduction, value, array_get(contributions, member * count + i));
        array_set(result, i, reduction == REDUCTION_AVG ? value / (double)members : value);
    }
    return result;
}

double reduce_tolerance(enum dtype dtype, enum reduction reduction)
{
    /* NCCL scales each contribution by a rounded 1/n, and then rounds each sum. */
    return reduction == REDUCTION_AVG ? 8 * dtype_epsilon(dtype) : 0;
}

static void copy_element(struct array target, const int64_t *target_index, struct array source,
                         int64_t source_position)
{
    int64_t size = dtype_size(source.dtype);
    memcpy((char *)target.data + position_of(&target.shape, target_index) * size,
           (char *)source.data + source_position * size, (size_t)size);
}

struct array reference_permute(struct array x, const int64_t *dims)
{
    struct shape shape = x.shape;
    for (int dim = 0; dim < shape.dims; dim++)
        shape.extent[dim] = x.shape.extent[dims[dim]];
    struct array result = array_zeros(x.dtype, shape);
    for (int64_t i = 0, count = shape_volume(&shape); i < count; i++) {
        int64_t from[MAX_DIMS] = {0}, to[MAX_DIMS] = {0};
        index_of(&x.shape, i, from);
        for (int dim = 0; dim < shape.dims; dim++)
            to[dim] = from[dims[dim]];
        copy_element(result, to, x, i);
    }
    return result;
}

struct array reference_transpose(struct array x, int first, int second)
{
    int64_t dims[MAX_DIMS];
    for (int dim = 0; dim < MAX_DIMS; dim++)
        dims[dim] = dim == first ? second : dim == second ? first : dim;
    return reference_permute(x, dims);
}

struct array reference_narrow(struct array x, int dim, int64_t start, int64_t length)
{
    struct box box = box_whole(&x.shape);
    box.offset[dim] = start;
    box.extent[dim] = length;
    return array_part(x, &box);
}

static void paste(struct array target, struct array source, int dim, int64_t start)
{
    for (int64_t i = 0, count = shape_volume(&source.shape); i < count; i++) {
        int64_t index[MAX_DIMS] = {0};
        index_of(&source.shape, i, index);
        index[dim] += start;
        copy_element(target, index, source, i);
    }
}

struct array reference_cat(struct array x, struct array y, int dim)
{
    struct shape shape = x.shape;
    shape.extent[dim] += y.shape.extent[dim];
    struct array result = array_zeros(x.dtype, shape);
    paste(result, x, dim, 0);
    paste(result, y, dim, x.shape.extent[dim]);
    return result;
}
