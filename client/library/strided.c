#include "client/library/strided.h"

#include <string.h>

enum {
    TO,
    FROM,
    BLOCK_ELEMENTS = 1024, /* a transposed block of this size stays in the first-level cache */
};

/* Where this is inlined with a constant size, the memcpy() becomes one move. */
static inline void copy_spaced(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                               int64_t count, int size)
{
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_stride * size, from + i * from_stride * size, size);
}

static void copy_row(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                     int64_t count, int size)
{
    if (to_stride == 1 && from_stride == 1)
        memcpy(to, from, count * size);
    else if (size == 1)
        copy_spaced(to, to_stride, from, from_stride, count, 1);
    else if (size == 2)
        copy_spaced(to, to_stride, from, from_stride, count, 2);
    else if (size == 4)
        copy_spaced(to, to_stride, from, from_stride, count, 4);
    else
        copy_spaced(to, to_stride, from, from_stride, count, 8);
}

static void copy_rows(char *to, const char *from, const struct view views[2], int dim, int size)
{
    int64_t count = views[TO].shape.extent[dim];
    int64_t to_stride = views[TO].stride[dim], from_stride = views[FROM].stride[dim];
    if (dim == views[TO].shape.dims - 1)
        copy_row(to, to_stride, from, from_stride, count, size);
    else
        for (int64_t i = 0; i < count; i++)
            copy_rows(to + i * to_stride * size, from + i * from_stride * size, views, dim + 1,
                      size);
}

/* Halves a transposition until its blocks are small. It leaves the views as it found them. */
static void copy_blocks(char *to, const char *from, struct view views[2], int size)
{
    struct shape *shape = &views[TO].shape;
    int last = shape->dims - 1, longest = 0;
    if (last == 0 || (views[TO].stride[last] == 1 && views[FROM].stride[last] == 1) ||
        shape_volume(shape) <= BLOCK_ELEMENTS) {
        copy_rows(to, from, views, 0, size);
        return;
    }
    for (int d = 1; d <= last; d++)
        longest = shape->extent[d] > shape->extent[longest] ? d : longest;
    int64_t whole = shape->extent[longest], half = whole / 2;
    shape->extent[longest] = half;
    copy_blocks(to, from, views, size);
    shape->extent[longest] = whole - half;
    copy_blocks(to + half * views[TO].stride[longest] * size,
                from + half * views[FROM].stride[longest] * size, views, size);
    shape->extent[longest] = whole;
}

void strided_copy(void *to, const struct view *to_view, const void *from,
                  const struct view *from_view)
{
    struct view views[2] = {[TO] = *to_view, [FROM] = *from_view};
    int size = dtype_size(to_view->dtype);
    view_coalesce(views, 2);
    copy_blocks((char *)to + to_view->offset * size, (const char *)from + from_view->offset * size,
                views, size);
}
