/* conv2d, as a product of the weight with the input's windows. Both are first given a dim for the
 * groups: the input is [N, G, C/G, H, W] and the weight [G, O/G, C/G, kh, kw]. conv1d is
 * conv2d on images of one row. */
#include <inttypes.h>
#include <string.h>

#include "daemon/planner/ops/layers/window.h"
#include "daemon/planner/placement/fetch.h"

enum {
    INPUT,
    WEIGHT,
    BIAS,
    STRIDE,
    PADDING,
    DILATION,
    GROUPS
};

/* The input and the weight end with `axes` dims that the kernel slides over. */
static bool check_channels(const struct node *node, int axes, struct error *error)
{
    const struct shape *input = argument_shape(node, INPUT);
    const struct shape *weight = argument_shape(node, WEIGHT);
    int64_t groups = node->arguments[GROUPS].number.integer;
    if (weight->dims != 2 + axes)
        return refuse_shape(node, WEIGHT,
                            axes == 2 ? "it must be [out channels, in channels / groups, kh, kw]"
                                      : "it must be [out channels, in channels / groups, k]",
                            error);
    int64_t channels = input->extent[input->dims - 1 - axes];
    if (groups < 1 || channels % groups != 0 || weight->extent[0] % groups != 0)
        return fail(error, ERROR_INVALID,
                    "groups is %" PRId64 "; it must divide the %" PRId64 " in and the %" PRId64
                    " out channels",
                    groups, channels, weight->extent[0]);
    if (weight->extent[1] != channels / groups)
        return refuse_shapes(node, INPUT, WEIGHT,
                             "a weight's dim 1 must be the input's channels over groups", error);
    return require_shape(node, BIAS, &(struct shape){1, {weight->extent[0]}}, WEIGHT, error) &&
           require_type_of(node, WEIGHT, INPUT, error) && require_type_of(node, BIAS, INPUT, error);
}

static bool is_word(const struct value *value, const char *word)
{
    return value->kind == VALUE_STRING && strcmp(value->string, word) == 0;
}

static bool read_slide(struct planner *planner, const struct node *node, int axis,
                       struct slide *slide)
{
    struct error *error = planner->error;
    const struct value *padding = &node->arguments[PADDING];
    bool same = is_word(padding, "same");
    const struct shape *weight = argument_shape(node, WEIGHT);
    *slide = (struct slide){.kernel = weight->extent[weight->dims - 2 + axis],
                            .stride = node->arguments[STRIDE].items[axis].number.integer,
                            .dilation = node->arguments[DILATION].items[axis].number.integer};
    if (padding->kind == VALUE_LIST && (padding->count == 1 || padding->count == 2))
        padding = &padding->items[axis % padding->count];
    if (padding->kind == VALUE_NUMBER && !padding->number.is_real)
        slide->padding = padding->number.integer;
    else if (!same && !is_word(&node->arguments[PADDING], "valid"))
        return fail(error, ERROR_INVALID,
                    "padding must be an integer, a list of two, \"same\" or \"valid\"");
    if (!slide_check(planner, slide))
        return false;
    if (!same)
        return slide_count(node, axis, slide, false, error);
    const struct shape *input = argument_shape(node, INPUT);
    slide->padding = (slide_reach(slide) - 1) / 2;
    slide->count = input->extent[input->dims - 2 + axis];
    return slide->stride == 1 ||
           fail(error, ERROR_INVALID,
                "stride is %" PRId64 ", but padding \"same\" needs 1; give the padding as a number",
                slide->stride);
}

static bool infer_conv2d(struct planner *planner, struct node *node)
{
    struct error *error = planner->error;
    struct slide slides[2];
    if (!require_images(node, error) || !check_channels(node, 2, error) ||
        !read_slide(planner, node, 0, &slides[0]) || !read_slide(planner, node, 1, &slides[1]))
        return false;
    const struct shape *input = argument_shape(node, INPUT);
    /* A channel's group follows from its position, and a bias must be added once. */
    if (node->arguments[GROUPS].number.integer > 1)
        node->factors = "*CHW,OCIJ,O->*OYX";
    else
        node->factors = argument_is_given(node, BIAS) ? "*CHW,oCIJ,o->*oYX" : "*cHW,ocIJ->*oYX";
    define_slides(planner, node, slides);
    define_integer(planner, node, "batch", input->dims == 4 ? input->extent[0] : 1);
    define_integer(planner, node, "height", slides[0].count);
    define_integer(planner, node, "width", slides[1].count);
    define_integer(planner, node, "outputs",
                   argument_shape(node, WEIGHT)->extent[0] /
                       node->arguments[GROUPS].number.integer);
    return true;
}

/* Turns an argument of conv1d into the pair that conv2d takes, with `height` first. */
static bool make_pair(struct planner *planner, struct node *node, int parameter, int64_t height)
{
    const char *name = node->op->parameters[parameter].name;
    const struct value *given = &node->arguments[parameter];
    if (given->kind == VALUE_LIST && given->count == 1)
        given = given->items;
    if (given->kind != VALUE_NUMBER || given->number.is_real)
        return fail(planner->error, ERROR_INVALID, "%s must be one integer%s", name,
                    parameter == PADDING ? ", \"same\" or \"valid\"" : "");
    node->arguments[parameter] =
        value_of_integers(planner->arena, (int64_t[]){height, given->number.integer}, 2);
    return true;
}

static bool infer_conv1d(struct planner *planner, struct node *node)
{
    const struct shape *input = argument_shape(node, INPUT);
    const struct value *padding = &node->arguments[PADDING];
    if (input->dims != 2 && input->dims != 3)
        return refuse_shape(node, INPUT, "it must be [N, C, L] or [C, L]", planner->error);
    if (input->extent[input->dims - 2] == 0 || input->extent[input->dims - 1] == 0)
        return refuse_shape(node, INPUT, "only its batch may be empty", planner->error);
    return require_arithmetic(node->arguments[INPUT].tensor, "input", planner->error) &&
           check_channels(node, 1, planner->error) && make_pair(planner, node, STRIDE, 1) &&
           make_pair(planner, node, DILATION, 1) &&
           (is_word(padding, "same") || is_word(padding, "valid") ||
            make_pair(planner, node, PADDING, 0)) &&
           read_slide(planner, node, 1, &(struct slide){0});
}

/* Whether members that keep their own images still meet every shard of the weight with all images,
 * as they do when the two are split along different axes of a mesh. */
static bool batch_can_stay(struct arena *arena, const struct placed *input,
                           const struct placed *weight)
{
    if (input->layout.group != weight->layout.group)
        return false;
    const struct placement *shards = weight->layout.placement;
    int size = shards->size;
    struct placement *batches = placement_create(arena, size, REDUCTION_NONE);
    struct placement *meetings = placement_create(arena, size, REDUCTION_NONE);
    for (int member = 0; member < size; member++) {
        const struct box *images = placed_box(input, member);
        int cell = shards->shards[member].cell;
        batches->shards[member].box =
            (struct box){1, images->absent, {images->offset[0]}, {images->extent[0]}};
        meetings->shards[member].box = (struct box){
            2, images->absent || cell < 0, {images->offset[0], cell}, {images->extent[0], 1}};
    }
    int64_t batch = input->layout.shape.extent[0];
    return placement_tiles(placement_finish(arena, batches), &(struct shape){1, {batch}}) &&
           placement_tiles(placement_finish(arena, meetings),
                           &(struct shape){2, {batch, shards->cell_count}});
}

/* Brings each member the channels that its shard of the weight needs. Left to the product, the
 * windows would move, which are many times as large, or else the weight. */
static bool place_facing(struct placer *placer, const struct node *node)
{
    (void)node;
    struct arena *arena = placer->planner->arena;
    const struct placed *input = placer_operand(placer, INPUT);
    const struct placed *weight = placer_operand(placer, WEIGHT);
    if (weight->layout.group != placer->group || weight->layout.placement->cell_count <= 1)
        return placer_set_result(placer, 0, input);
    struct layout layout = placer_layout(placer, 0);
    bool stays = batch_can_stay(arena, input, weight);
    struct placement *needs = placement_create(arena, placer->group->members.count, REDUCTION_NONE);
    for (int member = 0; member < needs->size; member++) {
        const struct box *own = placed_box(weight, member);
        struct box need = box_whole(&layout.shape);
        if (stays) {
            need.offset[0] = placed_box(input, member)->offset[0];
            need.extent[0] = placed_box(input, member)->extent[0];
        }
        need.offset[1] = own->offset[0];
        need.extent[1] = own->extent[0];
        need.offset[2] = own->offset[2];
        need.extent[2] = own->extent[2];
        needs->shards[member].box = box_volume(own) > 0 ? need : box_absent(need.dims);
    }
    layout.placement = placement_finish(arena, needs);
    if (!placement_tiles(needs, &layout.shape))
        layout.placement = placement_replicated(placer->planner, &layout);
    return placer_set_result(placer, 0, placer_move(placer, input, &layout));
}

static const char convolution[] =
    "inputs = size(weight, 1); kh = size(weight, 2); kw = size(weight, 3);"
    "w = reshape(weight, groups, outputs, inputs, kh, kw);"
    "x = reshape(input, batch, groups, inputs, size(input, -2), size(input, -1));"
    "columns = permute(windows(facing(x, w), slides), 1, 2, 3, 4, 0, 5, 6);"
    "depth = inputs * kh * kw;"
    "a = reshape(w, groups, outputs, depth);"
    "b = reshape(columns, groups, depth, batch * height * width);"
    "y = if(given(bias), unrounded_matmul(a, b), a @ b);"
    "y = transpose(reshape(y, size(weight, 0), batch, height, width), 0, 1);"
    "y = if(given(bias), cast(y + reshape(bias, size(bias, 0), 1, 1), dtype(bias)), y);"
    "if(dims(input) == 4, y, squeeze(y, 0))";

const struct op convolution_ops[] = {
    {"conv2d",
     {{"input", PARAMETER_TENSOR},
      {"weight", PARAMETER_TENSOR},
      {"bias", PARAMETER_TENSOR, OPTIONAL},
      {"stride", PARAMETER_PAIR, OPTIONAL, "1"},
      {"padding", PARAMETER_ANY, OPTIONAL, "0"},
      {"dilation", PARAMETER_PAIR, OPTIONAL, "1"},
      {"groups", PARAMETER_INTEGER, OPTIONAL, "1"}},
     infer_conv2d,
     .definition = convolution},
    {"conv1d",
     {{"input", PARAMETER_TENSOR},
      {"weight", PARAMETER_TENSOR},
      {"bias", PARAMETER_TENSOR, OPTIONAL},
      {"stride", PARAMETER_ANY, OPTIONAL, "1"},
      {"padding", PARAMETER_ANY, OPTIONAL, "0"},
      {"dilation", PARAMETER_ANY, OPTIONAL, "1"},
      {"groups", PARAMETER_INTEGER, OPTIONAL, "1"}},
     infer_conv1d,
     .definition = "x = unsqueeze(input, -2); w = unsqueeze(weight, -2);"
                   "squeeze(conv2d(x, w, bias, stride, padding, dilation, groups), -2)"},
    {"facing",
     {{"input", PARAMETER_TENSOR, .gradient = "grad"}, {"weight", PARAMETER_TENSOR}},
     infer_same,
     place_facing,
     .is_internal = true},
    {NULL},
};
