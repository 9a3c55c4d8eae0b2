/* Turns views into the walks that kernels make, with 16-byte accesses wherever the views allow. */
#include "agent/cuda/device.h"
#include "agent/cuda/kernels.h"

/* A wide walk over all that fills whole packs, and a narrow one over the rest of each row. */
struct walks {
    int count;
    struct walk walks[2];
};

/* Over `packs` packs of each row, from column `start`. */
static struct walk walk_columns(const struct operand *operands, int count, int64_t start,
                                int64_t packs, int width)
{
    const struct shape *shape = &operands[0].view.shape;
    int last = shape->dims - 1;
    struct walk walk = {.dims = shape->dims, .wide = width > 1, .packs = 1};
    for (int d = 0; d <= last; d++) {
        walk.extent[d] = d == last ? packs : shape->extent[d];
        walk.packs *= walk.extent[d];
    }
    for (int i = 0; i < count; i++) {
        struct operand operand = operands[i];
        operand.view.offset += start * operand.view.stride[last];
        walk.data[i] = operand_data(&operand);
        walk.repeats[i] = operand.view.stride[last] == 0;
        for (int d = 0; d <= last; d++)
            walk.stride[i][d] = operand.view.stride[d] * (d == last ? width : 1);
    }
    return walk;
}

static bool allows_packs(const struct operand *operand)
{
    const struct view *view = &operand->view;
    int last = view->shape.dims - 1;
    int64_t steps = view->offset;
    for (int d = 0; d < last; d++)
        steps |= view->stride[d];
    return view->stride[last] == 0 ||
           (view->stride[last] == 1 && steps * dtype_size(view->dtype) % PACK_BYTES == 0);
}

/* Rewrites the operands with as few dims as possible. */
static struct walks plan_walks(struct operand *operands, int count, bool may_pack)
{
    struct view views[WALK_OPERANDS];
    for (int i = 0; i < count; i++)
        views[i] = operands[i].view;
    view_coalesce(views, count);
    int width = 1;
    for (int i = 0; i < count; i++) {
        operands[i].view = views[i];
        may_pack = may_pack && allows_packs(&operands[i]);
        width = (int)max64(width, PACK_BYTES / dtype_size(views[i].dtype));
    }
    int64_t columns = views[0].shape.extent[views[0].shape.dims - 1];
    int64_t packs = may_pack ? columns / width : 0;
    int64_t packed = packs * width;
    struct walks plan = {0};
    if (packs > 0)
        plan.walks[plan.count++] = walk_columns(operands, count, 0, packs, width);
    if (packed < columns)
        plan.walks[plan.count++] = walk_columns(operands, count, packed, columns - packed, 1);
    return plan;
}

bool elementwise_copy(struct device *device, const struct operand *target,
                      const struct operand *source, struct error *error)
{
    if (!device_enter(device, error))
        return false;
    const struct view *to = &target->view;
    const struct view *from = &source->view;
    if (to->dtype == from->dtype && view_is_dense(to) && view_is_dense(from)) {
        struct stream *stream = &device->streams[LANE_EXECUTOR];
        return stream_admit(stream, view_bytes(to), error) &&
               CALL_CUDA(error, cudaMemcpyAsync, operand_data(target), operand_data(source),
                         (size_t)view_bytes(to), cudaMemcpyDeviceToDevice, stream->handle);
    }
    struct walks plan = plan_walks((struct operand[]){*target, *source}, 2, true);
    bool ok = true;
    for (int i = 0; i < plan.count && ok; i++)
        ok = kernel_copy(device, to->dtype, from->dtype, &plan.walks[i], error);
    return ok;
}

bool elementwise_map(struct device *device, const struct map *map, struct error *error)
{
    const struct view *target = &map->target.view;
    struct operand operands[WALK_OPERANDS] = {map->target};
    struct map_rule rule = {.function = map->function};
    for (int i = 0; i < MAX_MAP_OPERANDS; i++) {
        struct operand scalar = {.view = {.dtype = target->dtype, .shape = target->shape}};
        operands[1 + i] = map->operands[i].buffer ? map->operands[i] : scalar;
        rule.scalars[i] = map->scalars[i];
    }
    struct walks plan = plan_walks(operands, WALK_OPERANDS, true);
    bool ok = device_enter(device, error);
    for (int i = 0; i < plan.count && ok; i++)
        ok = kernel_map(device, target->dtype, &plan.walks[i], &rule, error);
    return ok;
}

bool elementwise_reduce(struct device *device, enum reduction reduction,
                        const struct operand *target, const struct operand *source,
                        struct error *error)
{
    enum dtype dtype = target->view.dtype;
    const int64_t *extent = source->view.shape.extent;
    struct reduce_rule rule = {reduction, .count = extent[1], .stride = extent[2]};
    struct operand first_slice = {
        source->buffer,
        {dtype, source->view.offset, target->view.shape, {rule.count * rule.stride, 1}},
    };
    struct walks plan = plan_walks((struct operand[]){*target, first_slice}, 2,
                                   rule.stride * dtype_size(dtype) % PACK_BYTES == 0);
    bool ok = device_enter(device, error);
    for (int i = 0; i < plan.count && ok; i++)
        ok = kernel_reduce(device, dtype, &plan.walks[i], &rule, error);
    return ok;
}

bool elementwise_fill(struct device *device, const struct fill *fill, struct error *error)
{
    const struct view *target = &fill->target.view;
    struct operand positions = {.view = {.dtype = target->dtype, .shape = target->shape}};
    for (int d = 0; d < target->shape.dims; d++)
        positions.view.stride[d] = fill->position_stride[d];
    struct walks plan = plan_walks((struct operand[]){fill->target, positions}, 2, false);
    struct fill_rule rule = {fill->kind, target->dtype, fill->first,
                             fill->step, fill->seed,    fill->position};
    return device_enter(device, error) && kernel_fill(device, &plan.walks[0], &rule, error);
}
