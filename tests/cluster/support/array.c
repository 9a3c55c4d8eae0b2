#include "tests/cluster/support/array.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "proto/tensor/half.h"

struct arena scratch;

const char *list_text(int count, const int64_t *items)
{
    const char *text = "";
    for (int i = 0; i < count; i++)
        text = TEXT("%s%s%" PRId64, text, i ? ", " : "", items[i]);
    return TEXT("[%s]", text);
}

int64_t random_extent(void)
{
    static const int64_t extents[] = {0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 6, 7, 8, 9, 11, 13, 16, 17};
    return PICK(extents);
}

struct shape random_shape(int least_dims, int most_dims)
{
    struct shape shape = {(int)random_between(least_dims, most_dims)};
    for (int dim = 0; dim < shape.dims; dim++)
        shape.extent[dim] = random_extent();
    return shape;
}

enum dtype random_arithmetic_dtype(void)
{
    return (enum dtype)random_between(DTYPE_F64, DTYPE_I32);
}

enum reduction random_reduction(void)
{
    return (enum reduction)random_between(REDUCTION_SUM, REDUCTION_PROD);
}

void random_permutation(int count, int64_t *items)
{
    for (int i = 0; i < count; i++) {
        int64_t other = random_between(0, i);
        items[i] = other == i ? i : items[other];
        items[other] = i;
    }
}

struct shape shape_stacked(int64_t count, struct shape shape)
{
    struct shape stacked = {shape.dims + 1, {count}};
    memcpy(stacked.extent + 1, shape.extent, (size_t)shape.dims * sizeof(int64_t));
    return stacked;
}

struct array array_zeros(enum dtype dtype, struct shape shape)
{
    struct array array = {dtype, shape};
    array.data = arena_allocate(&scratch, array_bytes(array) + 1, 1);
    return array;
}

struct array array_of(enum dtype dtype, struct shape shape, const double *values)
{
    struct array array = array_zeros(dtype, shape);
    for (int64_t i = 0; i < array_numbers(array); i++)
        // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it cannot see the count
        array_set(array, i, values[i]);
    return array;
}

struct array array_noise(enum dtype dtype, struct shape shape)
{
    struct array array = array_zeros(dtype, shape);
    uint8_t *bytes = array.data;
    uint64_t state = random_bits();
    for (size_t i = 0, size = array_bytes(array); i < size; i += 4) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        uint32_t bits = (uint32_t)(state >> 32) & (dtype == DTYPE_BOOL ? 0x01010101 : UINT32_MAX);
        if (size - i >= 4)
            memcpy(bytes + i, &bits, 4);
        else
            memcpy(bytes + i, &bits, size - i);
    }
    return array;
}

struct array array_random(enum dtype dtype, struct shape shape)
{
    struct array array = array_zeros(dtype, shape);
    for (int64_t i = 0, count = array_numbers(array); i < count; i++)
        array_set(array, i, random_real() * (dtype_epsilon(dtype) > 0 ? 1 : 10));
    return array;
}

struct array array_exact(enum dtype dtype, struct shape shape)
{
    static const double values[] = {-2, -2, -1, -1, 0, 1, 1, 2, 2, 3};
    struct array array = array_zeros(dtype, shape);
    /* A product with many threes would need more digits than the 16-bit types have. */
    int64_t last = (int64_t)COUNT_OF(values) - (dtype_size(dtype) == 2 ? 2 : 1);
    for (int64_t i = 0, count = array_numbers(array); i < count; i++)
        array_set(array, i, values[random_between(0, last)]);
    return array;
}

size_t array_bytes(struct array array)
{
    return (size_t)(shape_volume(&array.shape) * dtype_size(array.dtype));
}

int64_t array_numbers(struct array array)
{
    return shape_volume(&array.shape) * (array.dtype == DTYPE_C64 ? 2 : 1);
}

double array_get(struct array array, int64_t number)
{
    switch (array.dtype) {
    case DTYPE_F64:
        return ((double *)array.data)[number];
    case DTYPE_F32:
    case DTYPE_C64:
        return ((float *)array.data)[number];
    case DTYPE_BF16:
        return bf16_to_f32(((uint16_t *)array.data)[number]);
    case DTYPE_F16:
        return f16_to_f32(((uint16_t *)array.data)[number]);
    case DTYPE_I64:
        return (double)((int64_t *)array.data)[number];
    case DTYPE_I32:
        return ((int32_t *)array.data)[number];
    default:
        ck_abort_msg("%s has no arithmetic", dtype_name(array.dtype));
    }
}

void array_set(struct array array, int64_t number, double value)
{
    switch (array.dtype) {
    case DTYPE_F64:
        ((double *)array.data)[number] = value;
        break;
    case DTYPE_F32:
    case DTYPE_C64:
        ((float *)array.data)[number] = (float)value;
        break;
    case DTYPE_BF16:
        ((uint16_t *)array.data)[number] = bf16_from_f32((float)value);
        break;
    case DTYPE_F16:
        ((uint16_t *)array.data)[number] = f16_from_f32((float)value);
        break;
    case DTYPE_I64:
        ((int64_t *)array.data)[number] = (int64_t)value;
        break;
    case DTYPE_I32:
        ((int32_t *)array.data)[number] = (int32_t)value;
        break;
    default:
        ck_abort_msg("%s has no arithmetic", dtype_name(array.dtype));
    }
}

void index_of(const struct shape *shape, int64_t position, int64_t *index)
{
    for (int dim = shape->dims - 1; dim >= 0; dim--) {
        index[dim] = position % shape->extent[dim];
        position /= shape->extent[dim];
    }
}

int64_t position_of(const struct shape *shape, const int64_t *index)
{
    int64_t position = 0;
    for (int dim = 0; dim < shape->dims; dim++)
        position = position * shape->extent[dim] + index[dim];
    return position;
}

struct array array_part(struct array array, const struct box *box)
{
    struct array part = array_zeros(array.dtype, box_shape(box));
    int64_t size = dtype_size(array.dtype);
    int64_t row = box->dims ? box->extent[box->dims - 1] : 1;
    for (int64_t i = 0, count = shape_volume(&part.shape); i < count; i += row) {
        int64_t index[MAX_DIMS] = {0};
        index_of(&part.shape, i, index);
        for (int dim = 0; dim < box->dims; dim++)
            index[dim] += box->offset[dim];
        memcpy((char *)part.data + i * size,
               (char *)array.data + position_of(&array.shape, index) * size, (size_t)(row * size));
    }
    return part;
}

double dtype_epsilon(enum dtype dtype)
{
    static const double epsilons[DTYPE_COUNT] = {
        [DTYPE_F64] = DBL_EPSILON, [DTYPE_F32] = FLT_EPSILON, [DTYPE_C64] = FLT_EPSILON,
        [DTYPE_BF16] = 0x1p-7,     [DTYPE_F16] = 0x1p-10,
    };
    return epsilons[dtype];
}

static void expect_type(const char *what, struct array actual, enum dtype dtype, struct shape shape)
{
    ck_assert_msg(actual.dtype == dtype && shape_equal(&actual.shape, &shape),
                  "%s: it is %s %s, not %s %s", what, dtype_name(actual.dtype),
                  shape_text(&actual.shape).text, dtype_name(dtype), shape_text(&shape).text);
}

void expect_bytes(const char *what, struct array actual, struct array expected)
{
    expect_type(what, actual, expected.dtype, expected.shape);
    const uint8_t *got = actual.data, *wanted = expected.data;
    if (memcmp(got, wanted, array_bytes(expected)) == 0)
        return;
    size_t i = 0;
    while (got[i] == wanted[i])
        i++;
    ck_abort_msg("%s: byte %zu is 0x%02x, not 0x%02x", what, i, got[i], wanted[i]);
}

void expect_close(const char *what, struct array actual, enum dtype dtype, struct array expected,
                  double tolerance)
{
    expect_type(what, actual, dtype, expected.shape);
    for (int64_t i = 0, count = array_numbers(actual); i < count; i++) {
        double got = array_get(actual, i), wanted = array_get(expected, i);
        if (!(got == wanted || fabs(got - wanted) <= tolerance || (isnan(got) && isnan(wanted))))
            ck_abort_msg("%s: number %" PRId64 " is %.17g, not within %g of %.17g", what, i, got,
                         tolerance, wanted);
    }
}

void expect_equal(const char *what, struct array actual, struct array expected)
{
    expect_close(what, actual, expected.dtype, expected, 0);
}
