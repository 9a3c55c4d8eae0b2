#include "agent/cuda/kernel/walk.h"

#include "agent/backend.h"

/* Makes the walk over `packs` packs of each row, from column `start` on. */
static struct walk walk_columns(const struct operand *operands, const struct view *views, int count,
                                int64_t start, int64_t packs, int width)
{
    const struct shape *shape = &views[0].shape;
    int last = shape->dims - 1;
    struct walk walk = {.dims = shape->dims, .wide = width > 1, .packs = 1};
    for (int d = 0; d <= last; d++) {
        walk.extent[d] = d == last ? packs : shape->extent[d];
        walk.packs *= walk.extent[d];
    }
    for (int i = 0; i < count; i++) {
        walk.data[i] = operands[i].buffer ? operands[i].buffer->data : NULL;
        walk.step[i] = views[i].stride[last];
        walk.start[i] = views[i].offset + start * walk.step[i];
        for (int d = 0; d <= last; d++)
            walk.stride[i][d] = views[i].stride[d] * (d == last ? width : 1);
    }
    return walk;
}

static bool holds_packs(const struct view *view)
{
    int last = view->shape.dims - 1;
    int64_t steps = view->offset;
    for (int d = 0; d < last; d++)
        steps |= view->stride[d];
    return view->stride[last] == 1 && steps * dtype_size(view->dtype) % PACK_BYTES == 0;
}

struct walks walks_plan(const struct operand *operands, int count, int packed)
{
    struct view views[WALK_OPERANDS] = {0};
    for (int i = 0; i < count; i++)
        views[i] = operands[i].view;
    view_coalesce(views, count);
    int last = views[0].shape.dims - 1;
    bool wide = packed > 0;
    for (int i = 0; i < count; i++)
        wide = wide && (views[i].stride[last] == 0 ||
                        (i < packed && (!operands[i].buffer || holds_packs(&views[i]))));
    int width = PACK_BYTES / (int)min64(dtype_size(views[0].dtype), dtype_size(views[1].dtype));
    int64_t columns = views[0].shape.extent[last];
    int64_t packs = wide ? columns / width : 0;
    int64_t done = packs * width;
    struct walks plan = {0};
    if (packs > 0)
        plan.walks[plan.count++] = walk_columns(operands, views, count, 0, packs, width);
    if (done < columns)
        plan.walks[plan.count++] = walk_columns(operands, views, count, done, columns - done, 1);
    return plan;
}
