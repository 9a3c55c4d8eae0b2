#include "daemon/planner/ops/layers/window.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "daemon/planner/placement/piece.h"

enum {
    SLIDE_FIELDS = 5
};

static int64_t image_extent(const struct shape *shape, int axis)
{
    return shape->extent[shape->dims - 2 + axis];
}

bool require_images(const struct node *node, struct error *error)
{
    const struct shape *shape = argument_shape(node, 0);
    if (!require_arithmetic(node->arguments[0].tensor, "input", error))
        return false;
    if (shape->dims != 3 && shape->dims != 4)
        return refuse_shape(node, 0, "it must be [N, C, H, W] or [C, H, W]", error);
    for (int d = shape->dims - 3; d < shape->dims; d++)
        if (shape->extent[d] == 0)
            return refuse_shape(node, 0, "only its batch may be empty", error);
    return true;
}

bool slide_check(struct planner *planner, const struct slide *slide)
{
    static const char *const names[] = {"the kernel's size", "stride", "dilation", "padding"};
    const int64_t given[] = {slide->kernel, slide->stride, slide->dilation, slide->padding};
    for (size_t i = 0; i < COUNT_OF(given); i++) {
        const struct value value = value_of_integer(given[i]);
        if (!require_between(planner, &value, names[i], i < 3, INT32_MAX))
            return false;
    }
    return true;
}

int64_t slide_reach(const struct slide *slide)
{
    return (slide->kernel - 1) * slide->dilation + 1;
}

bool slide_count(const struct node *node, int axis, struct slide *slide, bool rounds_up,
                 struct error *error)
{
    int64_t extent = image_extent(argument_shape(node, 0), axis);
    int64_t padded = extent + 2 * slide->padding;
    int64_t room = padded - slide_reach(slide) + (rounds_up ? slide->stride - 1 : 0);
    if (room < 0)
        return fail(error, ERROR_INVALID,
                    "%s is %s, so its padded %s is %" PRId64 ", but the kernel spans %" PRId64
                    "; use more padding or a smaller kernel",
                    argument_label(node, 0), shape_text(argument_shape(node, 0)).text,
                    axis ? "width" : "height", padded, slide_reach(slide));
    slide->count = room / slide->stride + 1;
    /* As in PyTorch, rounding up adds no window that starts past the image. */
    if (rounds_up && (slide->count - 1) * slide->stride >= extent + slide->padding)
        slide->count--;
    return true;
}

void define_slides(struct planner *planner, struct node *node, const struct slide slides[2])
{
    int64_t fields[2 * SLIDE_FIELDS];
    static_assert(sizeof fields == 2 * sizeof *slides, "a slide is a list of integers");
    memcpy(fields, slides, sizeof fields);
    node_define(planner, node, "slides",
                value_of_integers(planner->arena, fields, COUNT_OF(fields)));
}

static void read_slides(struct arena *arena, const struct node *node, struct slide slides[2])
{
    memcpy(slides, read_integers(arena, &node->arguments[1]), 2 * sizeof *slides);
}

/* Gives the shape that holds both the images and all windows, and where the images are in it. */
static struct shape padded_shape(const struct shape *images, const struct slide slides[2],
                                 struct box *inside)
{
    struct shape padded = *images;
    *inside = box_whole(images);
    for (int axis = 0, d = images->dims - 2; axis < 2; axis++, d++) {
        const struct slide *slide = &slides[axis];
        inside->offset[d] = slide->padding;
        padded.extent[d] = max64(slide->padding + images->extent[d],
                                 (slide->count - 1) * slide->stride + slide_reach(slide));
    }
    return padded;
}

static struct part windows_of(struct part padded, const struct slide slides[2])
{
    struct view *view = &padded.view;
    for (int axis = 0, d = view->shape.dims - 2; axis < 2; axis++, d++) {
        const struct slide *slide = &slides[axis];
        view->shape.extent[d] = slide->kernel;
        view->shape.extent[d + 2] = slide->count;
        view->stride[d + 2] = view->stride[d] * (slide->count > 1 ? slide->stride : 1);
        view->stride[d] *= slide->kernel > 1 ? slide->dilation : 1;
    }
    view->shape.dims += 2;
    return padded;
}

static bool infer_windows(struct planner *planner, struct node *node)
{
    struct slide slides[2];
    struct box inside;
    read_slides(planner->arena, node, slides);
    struct part part = {.view.shape = padded_shape(argument_shape(node, 0), slides, &inside)};
    struct shape checked;
    if (!shape_make(&checked, DTYPE_F64, part.view.shape.dims, part.view.shape.extent,
                    planner->error))
        return false;
    part = windows_of(part, slides);
    return node_add_result(planner, node, argument_dtype(node, 0), &part.view.shape);
}

static struct part compute_windows(const struct piece *piece)
{
    struct builder *builder = piece->builder;
    const struct part *images = &piece->operands[0];
    struct slide slides[2];
    struct box inside;
    read_slides(builder->arena, piece->node, slides);
    const struct shape shape = padded_shape(&images->view.shape, slides, &inside);
    if (shape_equal(&shape, &images->view.shape))
        return windows_of(*images, slides);
    const struct part padded = part_allocate(builder, images->rank, images->view.dtype, &shape);
    const struct part place = {padded.rank, padded.buffer, view_slice(&padded.view, &inside)};
    emit_identity(builder, &padded,
                  piece->node->arguments[2].number.integer ? REDUCTION_MAX : REDUCTION_SUM);
    emit_copy(builder, &place, images);
    return windows_of(padded, slides);
}

static bool infer_fold(struct planner *planner, struct node *node)
{
    return node_add_result(planner, node, argument_dtype(node, 0), argument_shape(node, 2));
}

/* No step may write an element twice, so where windows overlap, each of a kernel's positions takes
 * a step of its own. */
static void add_windows(struct builder *builder, const struct part *sums, const struct part *values,
                        const struct slide slides[2])
{
    const struct part places = windows_of(*sums, slides);
    const struct box whole = box_whole(&values->view.shape);
    struct box box = whole;
    int row = box.dims - 4;
    int column = row + 1;
    for (int axis = 0; axis < 2; axis++)
        if (slides[axis].count > 1 && slides[axis].stride < slide_reach(&slides[axis]))
            box.extent[row + axis] = 1;
    for (; box.offset[row] < whole.extent[row]; box.offset[row] += box.extent[row]) {
        for (box.offset[column] = 0; box.offset[column] < whole.extent[column];
             box.offset[column] += box.extent[column]) {
            const struct part place = part_slice(&places, &whole, &box);
            const struct part added = part_slice(values, &whole, &box);
            emit_operation(builder, OPERATION_ADD, &place, &place, &added, (struct scalar){0});
            if (builder->planner->failed)
                return;
        }
    }
}

static struct part compute_fold(const struct piece *piece)
{
    struct builder *builder = piece->builder;
    const struct part *values = &piece->operands[0];
    const struct shape images = box_shape(&piece->share->box);
    struct slide slides[2];
    struct box inside;
    read_slides(builder->arena, piece->node, slides);
    const struct shape shape = padded_shape(&images, slides, &inside);
    struct part sums =
        part_allocate(builder, values->rank, computing_type(values->view.dtype), &shape);
    emit_constant(builder, &sums, (struct scalar){0});
    add_windows(builder, &sums, values, slides);
    sums.view = view_slice(&sums.view, &inside);
    return part_dense(builder, &sums, values->view.dtype);
}

const struct op window_ops[] = {
    {"windows",
     {{"input", PARAMETER_TENSOR, .gradient = "fold(grad, slides, input)"},
      {"slides", PARAMETER_INTEGERS},
      {"pads_with_lowest", PARAMETER_BOOLEAN, OPTIONAL, "false"}},
     infer_windows,
     .factors = "*HW->*IJYX",
     .compute = compute_windows,
     .is_internal = true},
    {"fold",
     {{"values", PARAMETER_TENSOR, .gradient = "windows(grad, slides)"},
      {"slides", PARAMETER_INTEGERS},
      {"like", PARAMETER_TENSOR}},
     infer_fold,
     .factors = "*IJYX->*HW",
     .terms = TERMS_COMBINED,
     compute_fold,
     .is_internal = true},
    {NULL},
};
