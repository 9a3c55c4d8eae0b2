#include "proto/tensor/box.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool shape_make(struct shape *shape, enum dtype dtype, size_t dims, const int64_t *extent,
                struct error *error)
{
    if (dims > MAX_DIMS)
        return fail(error, ERROR_INVALID, "the shape has %zu dims; the limit is %d", dims,
                    MAX_DIMS);
    struct shape made = {.dims = (int)dims};
    for (size_t d = 0; d < dims; d++)
        made.extent[d] = extent[d];
    int64_t bytes = dtype_size(dtype);
    for (size_t d = 0; d < dims; d++) {
        if (extent[d] < 0)
            return fail(error, ERROR_INVALID, "the shape %s has a negative size",
                        shape_text(&made).text);
        if (__builtin_mul_overflow(bytes, max64(extent[d], 1), &bytes) || bytes > MAX_TENSOR_BYTES)
            return fail(error, ERROR_INVALID, "the shape %s is too large; the limit is 256 TiB",
                        shape_text(&made).text);
    }
    *shape = made;
    return true;
}

int64_t shape_volume(const struct shape *shape)
{
    int64_t volume = 1;
    for (int d = 0; d < shape->dims; d++)
        volume *= shape->extent[d];
    return volume;
}

int64_t shape_bytes(const struct shape *shape, enum dtype dtype)
{
    return shape_volume(shape) * dtype_size(dtype);
}

bool shape_equal(const struct shape *a, const struct shape *b)
{
    return a->dims == b->dims && memcmp(a->extent, b->extent, a->dims * sizeof(int64_t)) == 0;
}

static struct shape_text ranges_text(int dims, const int64_t *offset, const int64_t *extent)
{
    struct shape_text result = {"["};
    char *end = result.text + 1;
    for (int d = 0; d < dims; d++) {
        end = stpcpy(end, d ? ", " : "");
        if (offset)
            end += sprintf(end, "%" PRId64 ":", offset[d]);
        end += sprintf(end, "%" PRId64, extent[d] + (offset ? offset[d] : 0));
    }
    *end = ']';
    return result;
}

struct shape_text shape_text(const struct shape *shape)
{
    return ranges_text(shape->dims, NULL, shape->extent);
}

struct shape_text box_text(const struct box *box)
{
    return ranges_text(box->dims, box->offset, box->extent);
}

struct box box_whole(const struct shape *shape)
{
    struct box box = {.dims = shape->dims};
    memcpy(box.extent, shape->extent, sizeof box.extent);
    return box;
}

struct box box_absent(int dims)
{
    return (struct box){.dims = dims, .absent = true};
}

struct shape box_shape(const struct box *box)
{
    struct shape shape = {.dims = box->dims};
    memcpy(shape.extent, box->extent, sizeof shape.extent);
    return shape;
}

int64_t box_volume(const struct box *box)
{
    int64_t volume = !box->absent;
    for (int d = 0; d < box->dims; d++)
        volume *= box->extent[d];
    return volume;
}

bool box_equal(const struct box *a, const struct box *b)
{
    return box_volume(a) == box_volume(b) && box_contains(a, b);
}

bool box_contains(const struct box *outer, const struct box *inner)
{
    if (box_volume(inner) == 0)
        return true;
    for (int d = 0; d < inner->dims; d++)
        if (inner->offset[d] < outer->offset[d] ||
            inner->offset[d] + inner->extent[d] > outer->offset[d] + outer->extent[d])
            return false;
    return !outer->absent;
}

struct box box_intersect(const struct box *a, const struct box *b)
{
    struct box both = {.dims = a->dims, .absent = a->absent || b->absent};
    for (int d = 0; d < a->dims && !both.absent; d++) {
        int64_t end = min64(a->offset[d] + a->extent[d], b->offset[d] + b->extent[d]);
        both.offset[d] = max64(a->offset[d], b->offset[d]);
        both.extent[d] = max64(end - both.offset[d], 0);
    }
    return both;
}

struct box box_within(const struct box *box, const struct box *outer)
{
    struct box inner = *box;
    for (int d = 0; d < box->dims; d++)
        inner.offset[d] -= outer->offset[d];
    return inner;
}

int64_t box_start(const struct box *box, const struct shape *shape)
{
    int64_t start = 0;
    for (int d = 0; d < box->dims; d++)
        start = start * shape->extent[d] + box->offset[d];
    return start;
}

bool box_is_run(const struct box *box, const struct shape *shape)
{
    int d = 0;
    while (d < box->dims && box->extent[d] == 1)
        d++;
    for (d++; d < box->dims; d++)
        if (box->extent[d] != shape->extent[d])
            return false;
    return true;
}

struct box box_of_run(const struct shape *shape, int64_t start, int64_t limit)
{
    struct box box = {.dims = shape->dims};
    for (int d = shape->dims - 1; d >= 0; d--) {
        box.offset[d] = start % shape->extent[d];
        start /= shape->extent[d];
        box.extent[d] = min64(shape->extent[d] - box.offset[d], limit);
        limit = box.extent[d] == shape->extent[d] ? limit / box.extent[d] : 1;
    }
    return box;
}

struct box box_run_at(const struct box *box, const struct shape *shape, int64_t position)
{
    int64_t length = 1;
    for (int d = box->dims - 1; d >= 0; d--) {
        length *= box->extent[d];
        if (box->extent[d] != shape->extent[d])
            break;
    }
    struct shape own = box_shape(box);
    struct box run = box_of_run(&own, position, length);
    for (int d = 0; d < box->dims; d++)
        run.offset[d] += box->offset[d];
    return run;
}
