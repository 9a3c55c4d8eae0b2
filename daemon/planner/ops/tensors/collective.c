/* reshard, the collectives that are reshards by their usual names, as_partial, and the ops
 * that are about the whole job. */
#include <inttypes.h>

#include "daemon/planner/graph/graph.h"

enum collective {
    TO_ALL,
    TO_ROOT,
    TO_ROWS,
    TO_COLUMNS,
};

static bool add_placed_result(struct builder *builder, struct node *node, enum dtype dtype,
                              const struct shape *shape)
{
    if (!node_add_result(builder, node, dtype, shape))
        return false;
    node->results[node->result_count - 1]->placed = true;
    return true;
}

static void set_moved_result(struct builder *builder, struct node *node, size_t index,
                             const struct tensor *input, const struct tensor *result)
{
    tensor_remember(builder, input, result);
    node_set_result(node, index, result);
    node->results[index]->source = tensor_source(input, &result->layout);
}

static bool infer_reshard(struct builder *builder, struct node *node)
{
    const struct layout *input = &node->arguments[0].tensor->layout;
    return add_placed_result(builder, node, input->dtype, &input->shape);
}

static bool lower_reshard(struct builder *builder, struct node *node)
{
    struct layout layout = node_layout(node, 0);
    if (!layout_place(builder, &layout, node->arguments[1].rules))
        return false;
    const struct tensor *result = reshard_now(builder, node->arguments[0].tensor, &layout);
    set_moved_result(builder, node, 0, node->arguments[0].tensor, result);
    return true;
}

static bool read_axis(const struct value *value, const struct group *group, int *axis,
                      struct error *error)
{
    int64_t given = value->number.integer;
    int axes = group->mesh.axes;
    if (given < -axes || given >= axes)
        return fail(error, ERROR_INVALID,
                    "there is no axis %" PRId64 ": the mesh of group \"%s\" has %d", given,
                    group->name, axes);
    *axis = (int)(given + axes) % axes;
    return true;
}

static bool infer_collective(struct builder *builder, struct node *node)
{
    const struct value *inputs = &node->arguments[0];
    for (size_t i = 0; i < inputs->count; i++) {
        const struct layout *input = &inputs->items[i].tensor->layout;
        if (!add_placed_result(builder, node, input->dtype, &input->shape))
            return false;
    }
    return true;
}

/* What each axis of the group's mesh does to a tensor; `replicate` if it is not placed that way. */
static struct rules rules_by_axis(struct builder *builder, const struct layout *layout,
                                  const struct group *group)
{
    struct rules rules;
    if (layout->group == group &&
        placement_to_rules(builder->arena, layout->placement, &layout->shape, &group->mesh, &rules))
        return rules;
    rules = (struct rules){.per_axis = group->mesh.axes > 1, .count = group->mesh.axes};
    for (int axis = 0; axis < rules.count; axis++)
        rules.rule[axis].kind = RULE_REPLICATE;
    return rules;
}

/* Only the second may count its dim from the end. */
static bool shard_one_dim(const struct rule *a, const struct rule *b, const struct tensor *tensor)
{
    return a->kind == RULE_SHARD && b->kind == RULE_SHARD &&
           (a->index == b->index || a->index - tensor->layout.shape.dims == b->index);
}

/* The collective's rule for the whole group, or along one axis with the others left as they are. */
static bool collective_rules(struct builder *builder, const struct node *node,
                             const struct tensor *input, struct rules *rules)
{
    enum collective collective = node->op->variant;
    const struct value *index = &node->arguments[1];
    const struct value *along = &node->arguments[collective == TO_ALL ? 1 : 2];
    struct rule rule = {.kind = RULE_REPLICATE};
    if (collective != TO_ALL) {
        rule.kind = collective == TO_ROOT ? RULE_ON : RULE_SHARD;
        rule.index = index->kind == VALUE_NONE ? collective == TO_COLUMNS : index->number.integer;
    }
    int axis = 0;
    if (along->kind != VALUE_NONE && !read_axis(along, node->group, &axis, builder->error))
        return false;
    *rules = along->kind == VALUE_NONE ? (struct rules){.count = 1}
                                       : rules_by_axis(builder, &input->layout, node->group);
    /* Explicit sizes add up only within the chunks that the axes before them make. */
    for (int later = axis + 1; later < rules->count; later++)
        if (shard_one_dim(&rules->rule[later], &rules->rule[axis], input) ||
            shard_one_dim(&rules->rule[later], &rule, input))
            rules->rule[later].sizes = NULL;
    rules->rule[axis] = rule;
    return true;
}

static bool lower_collective(struct builder *builder, struct node *node)
{
    struct exchange exchange = {.builder = builder};
    for (size_t i = 0; i < node->result_count && builder_spend(builder, 0); i++) {
        const struct tensor *input = node->arguments[0].items[i].tensor;
        struct layout layout = node_layout(node, i);
        struct rules *rules = ARENA_NEW(builder->arena, struct rules);
        if (!collective_rules(builder, node, input, rules) ||
            !layout_place(builder, &layout, rules))
            return false;
        set_moved_result(builder, node, i, input, reshard(&exchange, input, &layout));
    }
    exchange_run(&exchange);
    return true;
}

static bool infer_as_partial(struct builder *builder, struct node *node)
{
    const struct tensor *input = node->arguments[0].tensor;
    if (input->layout.shape.dims == 0)
        return fail(builder->error, ERROR_INVALID,
                    "%s is 0-d; its first dim must have one contribution for each member",
                    tensor_label(input, "the input"));
    struct shape shape = {.dims = input->layout.shape.dims - 1};
    for (int d = 0; d < shape.dims; d++)
        shape.extent[d] = input->layout.shape.extent[d + 1];
    return reduction_check(input->layout.dtype, node->arguments[1].reduction, builder->error) &&
           add_placed_result(builder, node, input->layout.dtype, &shape);
}

/* What the other axes of the mesh do to the contributions, so that they need not move. */
static struct rules rules_of_rows(struct builder *builder, const struct layout *input,
                                  const struct group *group)
{
    struct rules rules = rules_by_axis(builder, input, group);
    for (int axis = 0; axis < rules.count; axis++) {
        struct rule *rule = &rules.rule[axis];
        if (rule->kind == RULE_SHARD && rule->index > 0 && !rule->sizes)
            rule->index--;
        else
            *rule = (struct rule){.kind = RULE_REPLICATE};
    }
    return rules;
}

static bool lower_as_partial(struct builder *builder, struct node *node)
{
    const struct tensor *input = node->arguments[0].tensor;
    const struct group *group = node->group;
    bool on_axis = node->arguments[2].kind != VALUE_NONE;
    int axis = 0;
    if (on_axis && !read_axis(&node->arguments[2], group, &axis, builder->error))
        return false;
    int terms = on_axis ? group->mesh.extent[axis] : group->members.count;
    if (input->layout.shape.extent[0] != terms)
        return fail(builder->error, ERROR_INVALID,
                    "%s is %s, but its first dim must be %d: one contribution for each member%s",
                    tensor_label(input, "the input"), shape_text(&input->layout.shape).text, terms,
                    on_axis ? " along the axis" : "");
    struct rules rules =
        on_axis ? rules_of_rows(builder, &input->layout, group) : (struct rules){.count = 1};
    rules.rule[axis] =
        (struct rule){.kind = RULE_PARTIAL, .reduction = node->arguments[1].reduction};
    struct layout layout = node_layout(node, 0);
    if (!layout_place(builder, &layout, arena_copy(builder->arena, &rules, sizeof rules)))
        return false;

    struct placement *rows = placement_create(builder->arena, group->members.count, REDUCTION_NONE);
    for (int member = 0; member < rows->size; member++) {
        const struct shard *shard = &layout.placement->shards[member];
        struct box *row = &rows->shards[member].box;
        *row = (struct box){.dims = shard->box.dims + 1, .offset = {shard->term}, .extent = {1}};
        for (int d = 0; d < shard->box.dims; d++) {
            row->offset[d + 1] = shard->box.offset[d];
            row->extent[d + 1] = shard->box.extent[d];
        }
    }
    const struct layout stacked = {layout.dtype, input->layout.shape, group,
                                   placement_finish(builder->arena, rows)};
    const struct tensor *fetched = reshard_now(builder, input, &stacked);
    struct tensor *result = tensor_create(builder, &layout);
    for (int member = 0; member < rows->size; member++) {
        struct part *part = &result->parts[member];
        *part = fetched->parts[member];
        part->view.shape = box_shape(tensor_box(result, member));
        for (int d = 0; d < layout.shape.dims; d++)
            part->view.stride[d] = part->view.stride[d + 1];
    }
    node_set_result(node, 0, result);
    return true;
}

static bool lower_unfused(struct builder *builder, struct node *node)
{
    (void)node;
    builder->is_unfused = true;
    return true;
}

/* NCCL drops a collective of no elements without waiting, so this reduces one. */
static bool lower_barrier(struct builder *builder, struct node *node)
{
    struct layout layout = {.dtype = DTYPE_I32, .group = node->group};
    layout.placement = placement_from_rule(
        builder->arena, (struct rule){.kind = RULE_PARTIAL, .reduction = REDUCTION_SUM},
        &layout.shape, &node->group->mesh);
    const struct tensor *token = tensor_allocate(builder, &layout);
    for (int member = 0; member < layout.placement->size; member++)
        emit_constant(builder, &token->parts[member], (struct scalar){0});
    tensor_reduced(builder, token);
    return true;
}

/* Of a product it is that of the other terms, which cannot be had by dividing by a zero. */
static const char contribution_gradient[] =
    "zero = input == 0; factors = where(zero, 1, input); best = input == result;"
    "if(reduction == sum, expand_like(grad, input),"
    "if(reduction == avg, expand_like(grad / size(input, 0), input),"
    "if(reduction != prod, best * (grad / sum(best, 0)),"
    "   where(sum(zero, 0) == zero, grad * as_partial(factors, prod, axis=axis) / factors, 0))))";

// clang-format off
#define INPUTS {"input", PARAMETER_TENSORS, .gradient = "grad"}
#define AXIS {"axis", PARAMETER_INTEGER, KEYWORD}
#define DIM {"dim", PARAMETER_INTEGER, OPTIONAL}
#define ROOT {"root", PARAMETER_INTEGER, OPTIONAL}
// clang-format on

const struct op collective_ops[] = {
    {"reshard",
     {{"input", PARAMETER_TENSOR, .gradient = "grad"},
      {"placement", PARAMETER_PLACEMENT},
      {"group", PARAMETER_GROUP, OPTIONAL}},
     infer_reshard,
     lower_reshard},
    {"as_partial",
     {{"input", PARAMETER_TENSOR, .gradient = contribution_gradient},
      {"reduction", PARAMETER_REDUCTION, OPTIONAL, "sum"},
      AXIS},
     infer_as_partial,
     lower_as_partial},
    {"all_reduce", {INPUTS, AXIS}, infer_collective, lower_collective, TO_ALL},
    {"all_gather", {INPUTS, AXIS}, infer_collective, lower_collective, TO_ALL},
    {"broadcast", {INPUTS, AXIS}, infer_collective, lower_collective, TO_ALL},
    {"reduce", {INPUTS, ROOT, AXIS}, infer_collective, lower_collective, TO_ROOT},
    {"gather", {INPUTS, ROOT, AXIS}, infer_collective, lower_collective, TO_ROOT},
    {"reduce_scatter", {INPUTS, DIM, AXIS}, infer_collective, lower_collective, TO_ROWS},
    {"scatter", {INPUTS, DIM, AXIS}, infer_collective, lower_collective, TO_ROWS},
    {"all_to_all", {INPUTS, DIM, AXIS}, infer_collective, lower_collective, TO_COLUMNS},
    {"barrier", .lower = lower_barrier, .has_effect = true, .has_no_result = true},
    {"unfused", .lower = lower_unfused, .has_effect = true, .has_no_result = true},
    {NULL},
};
