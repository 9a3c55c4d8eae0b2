#include "daemon/planner/placement/fetch.h"

enum {
    MOVED_FORM_NODES = 256 /* for how many nodes a value that moved is remembered */
};

bool layouts_have_same_boxes(const struct layout *a, const struct layout *b)
{
    if (a->group != b->group)
        return false;
    for (int member = 0; a->placement != b->placement && member < a->placement->size; member++)
        if (!box_equal(&a->placement->shards[member].box, &b->placement->shards[member].box))
            return false;
    return true;
}

static bool has_all(const struct tensor *form, const struct layout *wanted)
{
    if (!form || form->layout.group != wanted->group || form->layout.placement->partial)
        return false;
    for (int member = 0; member < wanted->placement->size; member++)
        if (!box_contains(tensor_box(form, member), &wanted->placement->shards[member].box))
            return false;
    return true;
}

static const struct tensor *view_within(struct builder *builder, const struct tensor *form,
                                        const struct layout *layout)
{
    struct tensor *view = tensor_create(builder, layout);
    for (int member = 0; member < layout->placement->size; member++)
        if (layout->placement->shards[member].cell >= 0)
            view->parts[member] = part_slice(&form->parts[member], tensor_box(form, member),
                                             tensor_box(view, member));
    return view;
}

void tensor_remember(struct builder *builder, const struct tensor *source,
                     const struct tensor *form)
{
    struct forms *forms = source->forms;
    if (form->layout.placement->partial || form->layout.group != source->layout.group)
        return;
    if (source->layout.placement->partial && !has_all(forms->reduced, &form->layout) &&
        (!forms->reduced || layouts_have_same_boxes(&source->layout, &form->layout))) {
        forms->reduced = form;
        forms->reduced_at = builder->node_number;
    } else if (tensor_bytes(source) <= builder->scratch_bytes && !has_all(source, &form->layout)) {
        forms->moved = form;
        forms->moved_at = builder->node_number;
    }
}

const struct tensor *tensor_fetch(struct exchange *exchange, const struct tensor *source,
                                  const struct layout *layout)
{
    struct builder *builder = exchange->builder;
    const struct forms *forms = source->forms;
    if (has_all(forms->reduced, layout))
        return view_within(builder, forms->reduced, layout);
    if (builder->node_number - forms->moved_at <= MOVED_FORM_NODES && has_all(forms->moved, layout))
        return view_within(builder, forms->moved, layout);
    /* What this node has asked for may still be on its way, and so cannot be sent on. */
    bool is_reduced =
        forms->reduced && forms->reduced_at < builder->node_number &&
        placement_tiles(forms->reduced->layout.placement, &forms->reduced->layout.shape);
    const struct tensor *fetched = reshard(exchange, is_reduced ? forms->reduced : source, layout);
    if (layout->placement->cell_count > 0)
        tensor_remember(builder, source, fetched);
    return fetched;
}

const struct tensor *tensor_fetch_now(struct builder *builder, const struct tensor *source,
                                      const struct layout *layout)
{
    struct exchange exchange = {.builder = builder};
    const struct tensor *fetched = tensor_fetch(&exchange, source, layout);
    exchange_run(&exchange);
    return fetched;
}

const struct tensor *tensor_reduced(struct builder *builder, const struct tensor *tensor)
{
    if (tensor->layout.placement->reduction == REDUCTION_NONE)
        return tensor;
    struct layout layout = tensor->layout;
    layout.placement = placement_without_terms(builder->arena, layout.placement);
    return tensor_fetch_now(builder, tensor, &layout);
}

struct tensor *tensor_as_known(struct builder *builder, struct tensor *tensor)
{
    const struct tensor *reduced = tensor->forms->reduced;
    if (!reduced || !layouts_have_same_boxes(&tensor->layout, &reduced->layout))
        return tensor;
    struct tensor *known = arena_copy(builder->arena, reduced, sizeof *reduced);
    known->name = tensor->name;
    return known;
}
