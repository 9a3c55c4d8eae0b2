/* Pooling, as reductions over windows. */
#include <inttypes.h>

#include "daemon/planner/ops/layers/window.h"

enum {
    INPUT,
    KERNEL,
    STRIDE,
    PADDING,
    DILATION,
    CEIL_MODE,
    RETURN_INDICES
};

/* `spots` has the place of each cell in its image, and is negative in the padding. PyTorch chooses
 * a window's last NaN, or else its first maximum, so that cell is given the least key. */
#define MAX_POOL                                                                                   \
    "taps = [-4, -3]; cells = windows(input, slides, true); top = amax(cells, taps);"              \
    "area = count(input, [-2, -1]); spots = arange(area, dtype=i64, placement=replicate);"         \
    "spots = windows(reshape(spots, size(input, -2), size(input, -1)), slides, true);"             \
    "is_top = logical_and(cells == unreduce(top, cells, taps), spots >= 0);"                       \
    "key = amin(where(cells != cells, -1 - spots, where(is_top, spots, area)), taps);"             \
    "chosen = where(key < 0, -1 - key, key);"

static const char max_pool_gradient[] =
    "is_chosen = spots == unreduce(chosen, cells, taps);"
    "fold(where(is_chosen, unreduce(grad, cells, taps), 0), slides, input)";

static int64_t along(const struct node *node, int parameter, int axis)
{
    return node->arguments[parameter].items[axis].number.integer;
}

static bool infer_max_pool2d(struct planner *planner, struct node *node)
{
    struct error *error = planner->error;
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
        if (!slide_check(planner, slide))
            return false;
        if (slide->padding > slide->kernel / 2)
            return fail(error, ERROR_INVALID,
                        "padding is %" PRId64 "; it may be at most half of the kernel's %" PRId64,
                        slide->padding, slide->kernel);
        if (!slide_count(node, axis, slide, node->arguments[CEIL_MODE].number.integer, error))
            return false;
    }
    define_slides(planner, node, slides);
    if (node->arguments[RETURN_INDICES].number.integer)
        node->definition = MAX_POOL "return top, chosen";
    return true;
}

/* An entry that is `none` keeps the input's size. */
static bool read_output_size(struct planner *planner, const struct node *node, int axis,
                             int64_t extent, int64_t *size)
{
    const struct value *given = &node->arguments[1];
    bool is_list = given->kind == VALUE_LIST && (given->count == 1 || given->count == 2);
    if (is_list)
        given = &given->items[axis % given->count];
    *size = given->kind == VALUE_NUMBER ? given->number.integer : extent;
    if (given->kind == VALUE_NUMBER ? given->number.is_real : !is_list || given->kind != VALUE_NONE)
        return fail(planner->error, ERROR_INVALID,
                    "output_size must be an integer, or a list of two that are integers or none");
    return require_between(planner, given, "output_size", 0, INT32_MAX);
}

static bool infer_adaptive_avg_pool2d(struct planner *planner, struct node *node)
{
    if (!require_images(node, planner->error))
        return false;
    const struct shape *input = argument_shape(node, INPUT);
    struct slide slides[2];
    bool divides = true;
    for (int axis = 0; axis < 2; axis++) {
        int64_t extent = input->extent[input->dims - 2 + axis], size;
        if (!read_output_size(planner, node, axis, extent, &size))
            return false;
        int64_t kernel = extent / max64(size, 1);
        slides[axis] = (struct slide){kernel, kernel, 1, 0, size};
        divides &= kernel * size == extent;
        define_integer(planner, node, axis ? "width" : "height", size);
    }
    define_slides(planner, node, slides);
    if (slides[0].count == 0 || slides[1].count == 0)
        node->definition =
            "y = narrow(narrow(input, -2, 0, height > 0), -1, 0, width > 0);"
            "expand(y, if(dims(y) == 4, [-1, -1, height, width], [-1, height, width]))";
    else if (slides[0].count == 1 && slides[1].count == 1)
        node->definition = "mean(input, [-2, -1], true)";
    else if (divides)
        node->definition = "mean(windows(input, slides), [-4, -3])";
    return true;
}

/* Bins of unequal width are padded to one, with the index -1, which picks 0. */
static bool infer_average_bins(struct planner *planner, struct node *node)
{
    struct shape binned = *argument_shape(node, INPUT);
    struct shape line = {binned.dims, {1, 1, 1}};
    int last = binned.dims - 1;
    int64_t bins = node->arguments[1].number.integer;
    int64_t widest = binned.extent[last] / bins + 2;
    line.extent[last] = bins * widest;
    binned.extent[last] = bins;
    binned.extent[binned.dims++] = widest;
    define_integer(planner, node, "widest", widest);
    define_shape(planner, node, "line", &line);
    define_shape(planner, node, "binned", &binned);
    return true;
}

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
      {"return_indices", PARAMETER_BOOLEAN, OPTIONAL, "false"}},
     infer_max_pool2d,
     .definition = MAX_POOL "top",
     .result_count = 2,
     .results_with = {"return_indices"}},
    {"adaptive_avg_pool2d",
     {{"input", PARAMETER_FLOATING}, {"output_size", PARAMETER_ANY}},
     infer_adaptive_avg_pool2d,
     .definition = "y = transpose(average_bins(input, width), -2, -1);"
                   "transpose(average_bins(y, height), -2, -1)",
     .widens = true},
    {"average_bins",
     {{"input", PARAMETER_FLOATING}, {"bins", PARAMETER_INTEGER}},
     infer_average_bins,
     .definition = average_bins,
     .is_internal = true},
    {NULL},
};
