#include "agent/cuda/elements/elementwise.h"

#include "agent/cuda/device/device.h"
#include "agent/cuda/elements/elementwise_kernels.h"

bool elementwise_copy(struct device *device, const struct operand *target,
                      const struct operand *source, struct error *error)
{
    const struct view *to = &target->view;
    const struct view *from = &source->view;
    if (to->dtype == from->dtype && view_is_dense(to) && view_is_dense(from)) {
        struct stream *stream = &device->streams[LANE_EXECUTOR];
        return stream_admit(stream, view_bytes(to), error) &&
               CALL_CUDA(error, cudaMemcpyAsync, operand_data(target), operand_data(source),
                         (size_t)view_bytes(to), cudaMemcpyDeviceToDevice, stream->handle);
    }
    struct walks plan = walks_plan((struct operand[]){*target, *source}, 2, 2);
    bool ok = true;
    for (int i = 0; i < plan.count && ok; i++)
        ok = kernel_copy(device, to->dtype, from->dtype, &plan.walks[i], error);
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
    struct walks plan = walks_plan((struct operand[]){*target, first_slice}, 2,
                                   rule.stride * dtype_size(dtype) % PACK_BYTES == 0 ? 2 : 0);
    bool ok = true;
    for (int i = 0; i < plan.count && ok; i++)
        ok = kernel_reduce(device, dtype, &plan.walks[i], &rule, error);
    return ok;
}

bool elementwise_fill(struct device *device, const struct fill *fill, struct error *error)
{
    struct walks plan = walks_plan((struct operand[]){fill->target, fill_positions(fill)}, 2, 2);
    struct fill_rule rule = {fill->kind, fill->target.view.dtype, fill->first, fill->step,
                             fill->seed};
    bool ok = true;
    for (int i = 0; i < plan.count && ok; i++)
        ok = kernel_fill(device, &plan.walks[i], &rule, error);
    return ok;
}
