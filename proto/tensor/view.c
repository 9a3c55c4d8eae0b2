#include "proto/tensor/view.h"

struct view view_dense(enum dtype dtype, const struct shape *shape)
{
    struct view view = {.dtype = dtype, .shape = *shape};
    int64_t stride = 1;
    for (int d = shape->dims - 1; d >= 0; d--) {
        view.stride[d] = stride;
        stride *= shape->extent[d];
    }
    return view;
}

struct view view_flat(enum dtype dtype, int64_t offset, int64_t count)
{
    return (struct view){.dtype = dtype, .offset = offset, .shape = {1, {count}}, .stride = {1}};
}

struct view view_slice(const struct view *view, const struct box *box)
{
    struct view slice = *view;
    for (int d = 0; d < view->shape.dims; d++) {
        slice.offset += box->offset[d] * view->stride[d];
        slice.shape.extent[d] = box->extent[d];
    }
    return slice;
}

bool view_is_dense(const struct view *view)
{
    int64_t stride = 1;
    for (int d = view->shape.dims - 1; d >= 0; d--) {
        if (view->shape.extent[d] != 1 && view->stride[d] != stride)
            return false;
        stride *= view->shape.extent[d];
    }
    return true;
}

bool view_is_ordered(const struct view *view)
{
    int64_t outer = INT64_MAX;
    for (int d = 0; d < view->shape.dims; d++) {
        if (view->stride[d] > outer)
            return false;
        outer = view->stride[d] ? view->stride[d] : outer;
    }
    return true;
}

int64_t view_bytes(const struct view *view)
{
    return shape_bytes(&view->shape, view->dtype);
}

void view_coalesce(struct view *views, int count)
{
    const struct shape original = views[0].shape;
    struct shape merged = {0};
    for (int d = 0; d < original.dims; d++) {
        if (original.extent[d] == 1)
            continue;
        bool joins = merged.dims > 0;
        for (int v = 0; v < count && joins; v++)
            joins = views[v].stride[merged.dims - 1] == views[v].stride[d] * original.extent[d];
        if (!joins)
            merged.extent[merged.dims++] = 1;
        merged.extent[merged.dims - 1] *= original.extent[d];
        for (int v = 0; v < count; v++)
            views[v].stride[merged.dims - 1] = views[v].stride[d];
    }
    for (int v = 0; v < count; v++) {
        if (merged.dims == 0)
            views[v] = view_flat(views[v].dtype, views[v].offset, 1);
        else
            views[v].shape = merged;
    }
}
