/* Pooling, as reductions over windows. */
#include <inttypes.h>

#include "daemon/planner/windows.h"

enum {
    INPUT,
    KERNEL,
    STRIDE,
    PADDING,
    DILATION,
    CEIL_MODE
};

static int64_t along(const struct node *node, int parameter, int axis)
{
    return node->arguments[parameter].items[axis].number.integer;
}

static bool infer_max_pool2d(struct builder *builder, struct node *node)
{
    struct error *error = builder->error;
    if (!require_images(node, error))
        return false;
    struct slide slides[2];
    for (int axis = 0; axis < 2; axis++) {
        struct slide *slide = &slides[axis];
        *slide = (struct slide){
            .kernel = along(node, KERNEL, axis),
            .stride = along(node, argument_is_given(node, STRIDE) ? STRIDE : KERNEL, axis),
            .dilation = along(node, DILATION, axis),
            .padding = along(node, PADDING, axis)};
        if (!slide_check(slide, error))
            return false;
        if (slide->padding > slide->kernel / 2)
            return fail(error, ERROR_INVALID,
                        "padding is %" PRId64 "; it may be at most half of the kernel's %" PRId64,
                        slide->padding, slide->kernel);
        if (!slide_count(node, axis, slide, node->arguments[CEIL_MODE].number.integer, error))
            return false;
    }
    define_slides(builder, node, slides);
    return true;
}

static bool infer_adaptive_avg_pool2d(struct builder *builder, struct node *node)
{
    if (!require_images(node, builder->error))
        return false;
    const struct shape *input = argument_shape(node, INPUT);
    struct slide slides[2];
    bool divides = true;
    for (int axis = 0; axis < 2; axis++) {
        const struct value *size = &node->arguments[1].items[axis];
        if (!require_between(size, "output_size", 1, INT32_MAX, builder->error))
            return false;
        int64_t extent = input->extent[input->dims - 2 + axis];
        int64_t kernel = extent / size->number.integer;
        slides[axis] = (struct slide){kernel, kernel, 1, 0, size->number.integer};
        divides &= extent % size->number.integer == 0;
    }
    define_slides(builder, node, slides);
    if (slides[0].count == 1 && slides[1].count == 1)
        node->definition = "mean(input, [-2, -1], true)";
    else if (divides)
        node->definition = "mean(windows(input, slides), [-4, -3])";
    return true;
}

/* Bins of unequal width are padded to one, with the index -1, which picks 0. */
static bool infer_average_bins(struct builder *builder, struct node *node)
{
    struct shape binned = *argument_shape(node, INPUT);
    struct shape line = {binned.dims, {1, 1, 1}};
    int last = binned.dims - 1;
    int64_t bins = node->arguments[1].number.integer;
    int64_t widest = binned.extent[last] / bins + 2;
    line.extent[last] = bins * widest;
    binned.extent[last] = bins;
    binned.extent[binned.dims++] = widest;
    define_integer(builder, node, "widest", widest);
    define_shape(builder, node, "line", &line);
    define_shape(builder, node, "binned", &binned);
    return true;
}

static const char max_pool_gradient[] =
    "taps = [-4, -3]; area = count(cells, taps);"
    "order = arange(area, dtype=i32, placement=replicate);"
    "order = reshape(order, size(cells, -4), size(cells, -3), 1, 1);"
    "hit = logical_or(cells == unreduce(result, cells, taps), cells != cells);"
    "first = amin(where(hit, order, area), taps, true);"
    "fold(where(order == first, unreduce(grad, cells, taps), 0), slides, input)";

static const char average_bins[] =
    "n = size(input, -1); bin = arange(bins, dtype=f64, placement=replicate);"
    "start = cast(bin * n / bins, i64); end = cast((bin * n + (n + bins - 1)) / bins, i64);"
    "index = unsqueeze(start, 1) + arange(widest, dtype=i64, placement=replicate);"
    "index = reshape(where(index < unsqueeze(end, 1), index, -1), line);"
    "sum(reshape(take(input, index, -1), binned), -1) / (end - start)";

const struct op pooling_ops[] = {
    {"max_pool2d",
     {{"input", PARAMETER_TENSOR, .gradient = max_pool_gradient},
      {"kernel_size", PARAMETER_PAIR},
      {"stride", PARAMETER_PAIR, OPTIONAL},
      {"padding", PARAMETER_PAIR, OPTIONAL, "0"},
      {"dilation", PARAMETER_PAIR, OPTIONAL, "1"},
      {"ceil_mode", PARAMETER_BOOLEAN, OPTIONAL, "false"},
      {"return_indices", PARAMETER_FALSE, OPTIONAL}},
     infer_max_pool2d,
     .definition = "cells = windows(input, slides, true); amax(cells, [-4, -3])"},
    {"adaptive_avg_pool2d",
     {{"input", PARAMETER_FLOATING}, {"output_size", PARAMETER_PAIR}},
     infer_adaptive_avg_pool2d,
     .definition = "y = transpose(average_bins(input, at(output_size, 1)), -2, -1);"
                   "transpose(average_bins(y, at(output_size, 0)), -2, -1)",
     .widens = true},
    {"average_bins",
     {{"input", PARAMETER_FLOATING}, {"bins", PARAMETER_INTEGER}},
     infer_average_bins,
     .definition = average_bins,
     .is_internal = true},
    {NULL},
};
