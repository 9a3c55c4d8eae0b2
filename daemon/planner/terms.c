#include "daemon/planner/terms.h"

#include "daemon/planner/graph/graph.h"

void layout_widen_terms(struct layout *layout)
{
    bool widens = layout->placement->partial && dtype_is_half(layout->dtype);
    layout->rounding = widens ? layout->dtype : NO_ROUNDING;
}

bool layout_awaits_rounding(const struct layout *layout)
{
    return layout->placement->partial &&
           (dtype_is_half(layout->dtype) || layout->rounding != NO_ROUNDING);
}

/* The tensor's terms under a layout that differs only in its types. */
static struct tensor *with_types(struct builder *builder, const struct tensor *tensor,
                                 enum dtype dtype, enum dtype rounding)
{
    struct layout layout = tensor->layout;
    layout.dtype = dtype;
    layout.rounding = rounding;
    enum dtype held = layout_held_type(&layout);
    struct tensor *result = tensor_create(builder, &layout);
    for (int member = 0; member < layout.placement->size; member++) {
        const struct part *term = &tensor->parts[member];
        if (layout_shard_bytes(&layout, member) > 0)
            result->parts[member] =
                term->view.dtype == held ? *term : part_dense(builder, term, held);
    }
    return result;
}

const struct tensor *tensor_cast_unreduced(struct builder *builder, const struct tensor *tensor,
                                           enum dtype dtype)
{
    const struct layout *layout = &tensor->layout;
    enum dtype awaited = dtype_is_half(layout->dtype) ? layout->dtype : layout->rounding;
    bool widens = dtype_is_half(layout->dtype) && dtype == DTYPE_F32;
    bool narrows = layout->dtype == DTYPE_F32 && dtype_is_half(dtype) &&
                   (awaited == NO_ROUNDING || awaited == dtype);
    if (layout->placement->partial && (widens || narrows))
        return with_types(builder, tensor, dtype, widens ? awaited : dtype);
    return tensor_cast(builder, tensor, dtype);
}

struct tensor *tensor_show_terms(struct builder *builder, struct tensor *tensor)
{
    enum dtype dtype = tensor->layout.dtype;
    return layout_held_type(&tensor->layout) == dtype
               ? tensor
               : with_types(builder, tensor, dtype, NO_ROUNDING);
}
