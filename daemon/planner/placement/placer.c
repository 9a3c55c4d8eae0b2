/* The second pass, and the nodes that a program's names and statements make. */
#include "daemon/planner/graph/graph.h"

static bool is_store(const struct node *node)
{
    return node->op == &store_op || node->op == &keep_op;
}

/* Replacing a tensor of the same shape keeps its place, unless the program asks for another. */
static bool keeps_place(const struct builder *builder, const struct tensor *value,
                        const struct layout *old)
{
    const struct group *named = builder->world->group;
    struct error unsuitable;
    return old && old->placement && !value->placed &&
           shape_equal(&old->shape, &value->layout.shape) &&
           !(value->input && named && named != old->group) &&
           reduction_check(value->layout.dtype, old->placement->reduction, &unsuitable);
}

static bool place_upload(struct builder *builder, struct node *node, const struct rules *rules,
                         struct layout *layout)
{
    const struct tensor *input = node->results[0];
    /* An input that replaces a tensor goes straight to that tensor's place. */
    if (keeps_place(builder, input, input->replaces)) {
        layout->group = input->replaces->group;
        layout->placement = input->replaces->placement;
    }
    if (!layout->placement && !layout_place(builder, layout, rules))
        return false;
    layout->placement = placement_without_terms(builder->arena, layout->placement);
    for (int member = 0; member < layout->placement->size; member++) {
        const struct shape shape = box_shape(&layout->placement->shards[member].box);
        builder_require_room(builder, layout->group->members.ranks[member], layout->dtype, &shape);
    }
    layout_promise(builder, layout);
    node->access.awaited = arena_copy(builder->arena, layout, sizeof *layout);
    return !builder->failed;
}

static bool lower_input(struct builder *builder, struct node *node)
{
    struct tensor *input = node->results[0];
    const struct rules *rules = input->placed ? node->arguments[0].rules : NULL;
    if (input->input->upload) {
        struct reference lookup;
        const struct layout *uploaded =
            builder_look_up(builder, node->access.name, SCOPE_JOB, &lookup);
        struct layout layout = uploaded ? *uploaded : node_layout(node, 0);
        if (!uploaded && !place_upload(builder, node, rules, &layout))
            return false;
        node_set_result(node, 0, tensor_of_value(builder, &layout, lookup));
        input->base.kind = REFERENCE_NONE;
    }
    if (!rules)
        return true;
    struct layout layout = node_layout(node, 0);
    if (!layout_place(builder, &layout, rules))
        return false;
    node_set_result(node, 0,
                    reshard_now(builder, tensor_near(builder, input, layout.group), &layout));
    return true;
}

static bool lower_stored(struct builder *builder, struct node *node)
{
    node_set_result(node, 0, tensor_of_value(builder, node->access.found, node->access.lookup));
    return true;
}

static bool lower_store(struct builder *builder, struct node *node)
{
    struct tensor *value = node->arguments[0].tensor;
    struct layout layout = value->layout;
    if (keeps_place(builder, value, node->access.found)) {
        layout.group = node->access.found->group;
        layout.placement = node->access.found->placement;
    } else if (!layout.group) {
        layout.group = node->group;
        layout.placement = placement_auto(builder, &layout);
    }
    if (!*layout.group->name)
        return fail(builder->error, ERROR_INVALID,
                    "a job that lists its ranks cannot leave tensors there; create a group");
    const struct reference source = tensor_source(value, &layout);
    if (layout.group != value->layout.group || layout.placement != value->layout.placement)
        value = reshard_now(builder, tensor_near(builder, value, layout.group), &layout);
    plan_add_write(builder, node->access.name, node->access.scope, tensor_keep(builder, value));
    node_set_result(node, 0, value);
    builder->plan->writes[builder->plan->write_count - 1].source = source;
    node->results[0]->source = source;
    return true;
}

static bool lower_return(struct builder *builder, struct node *node)
{
    const struct value *list = &node->arguments[0];
    struct tensor **tensors = ARENA_ARRAY(builder->arena, struct tensor *, list->count);
    for (size_t i = 0; i < list->count; i++)
        tensors[i] = list->items[i].tensor;
    plan_add_results(builder, tensors, list->count, -1);
    return true;
}

const struct op input_op = {"input", .lower = lower_input};
const struct op stored_op = {"tensor", .lower = lower_stored};
const struct op store_op = {
    "store", {{"value", .gradient = "grad"}}, .lower = lower_store, .has_effect = true};
const struct op keep_op = {
    "keep", {{"value", .gradient = "grad"}}, .lower = lower_store, .has_effect = true};
const struct op return_op = {"return", .lower = lower_return, .has_effect = true};

/* An op runs where its largest operand is, unless that is a stored tensor which --group asks to
 * bring over. So only reshard(..., group=) takes work away from the job's group. */
static const struct group *group_of_node(struct builder *builder, struct node *node)
{
    const struct group *group = builder->plan->group;
    int64_t largest = -1;
    for (int p = 0; p < MAX_PARAMETERS; p++) {
        if (node->op->parameters[p].kind == PARAMETER_GROUP &&
            node->arguments[p].kind != VALUE_NONE)
            return builder->world->find_group(builder->world->context, node->arguments[p].string,
                                              builder->error);
        struct value *values;
        for (size_t i = 0, count = value_tensors(&node->arguments[p], &values); i < count; i++) {
            const struct tensor *tensor = values[i].tensor;
            if (values[i].kind != VALUE_TENSOR || !tensor->layout.group ||
                (tensor->base.kind == REFERENCE_LOOKUP &&
                 tensor->layout.group != builder->plan->group))
                continue;
            if (tensor_bytes(tensor) > largest) {
                largest = tensor_bytes(tensor);
                group = tensor->layout.group;
            }
        }
    }
    return group;
}

static bool lower_node(struct builder *builder, struct node *node)
{
    for (size_t i = 0; node->defined && i < node->result_count; i++)
        if (node->results[i]->is_read)
            node_set_result(node, i,
                            tensor_near(builder, node->defined[i].tensor, builder->plan->group));
    if (node->defined)
        return true;
    node->group = group_of_node(builder, node);
    if (!node->group)
        return false;
    builder_use_group(builder, node->group);
    /* A collective does what it says, whatever has been fetched before. */
    bool is_literal = node->result_count > 0 && node->results[0]->placed;
    for (int p = 0; p < MAX_PARAMETERS && !is_store(node); p++) {
        struct value *values;
        for (size_t i = 0, count = value_tensors(&node->arguments[p], &values); i < count; i++) {
            if (values[i].kind != VALUE_TENSOR)
                continue;
            struct tensor *tensor = tensor_near(builder, values[i].tensor, node->group);
            values[i].tensor = is_literal ? tensor : tensor_as_known(builder, tensor);
        }
    }
    return node->op->lower(builder, node) && builder_spend(builder, 0);
}

static bool is_needed(const struct node *node)
{
    bool needed = node->op->has_effect;
    for (size_t i = 0; i < node->result_count; i++)
        needed |= node->results[i]->is_read;
    return needed;
}

static void mark_reads(struct node *node)
{
    for (size_t i = 0; node->defined && i < node->result_count; i++)
        node->defined[i].tensor->is_read |= node->results[i]->is_read;
    for (int p = 0; p < MAX_PARAMETERS && !node->defined; p++) {
        struct value *values;
        for (size_t i = 0, count = value_tensors(&node->arguments[p], &values); i < count; i++)
            if (values[i].kind == VALUE_TENSOR)
                values[i].tensor->is_read = true;
    }
}

static void mark_wanted(struct builder *builder, const struct node *node)
{
    for (size_t i = 0; i < node->result_count; i++) {
        const struct tensor *result = node->results[i];
        int members = result->is_wanted && result->parts ? result->layout.placement->size : 0;
        for (int member = 0; member < members; member++) {
            const struct part *part = &result->parts[member];
            if (layout_shard_bytes(&result->layout, member) > 0)
                builder->ranks[part->rank]->buffers[part->buffer].is_wanted = true;
        }
    }
}

bool lower_nodes(struct builder *builder, struct node *first, struct node *last)
{
    builder_use_group(builder, builder->plan->group);
    for (struct node *node = last; node; node = node->previous)
        if (is_needed(node))
            mark_reads(node);
    size_t call = 0;
    for (struct node *node = first; node; node = node->next) {
        if (!is_needed(node))
            continue;
        const char *name = node->caller ? node->caller : node->op->name;
        if (node->call != call)
            builder_begin(builder, name, node->position.line);
        call = node->call;
        builder->node_number++;
        if (lower_node(builder, node)) {
            mark_wanted(builder, node);
            continue;
        }
        if (node->op == &input_op)
            return fail_within(builder->error, "input %s", node->access.name);
        if (node->op == &stored_op)
            return fail_within(builder->error, "%s", node->results[0]->name);
        error_prefix(builder->error, "%s", name);
        return fail_at(builder->error, node->position);
    }
    return true;
}
