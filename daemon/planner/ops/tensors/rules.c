/* Calls that write a placement. They have no steps: `infer` leaves the value as argument 0. */
#include "daemon/planner/graph/arguments.h"

static bool give_rule(struct planner *planner, struct node *node, struct rule rule)
{
    node->arguments[0] =
        (struct value){.kind = VALUE_RULE, .rule = arena_copy(planner->arena, &rule, sizeof rule)};
    return true;
}

static bool infer_on(struct planner *planner, struct node *node)
{
    return give_rule(planner, node,
                     (struct rule){.kind = RULE_ON, .index = node->arguments[0].number.integer});
}

static bool infer_partial(struct planner *planner, struct node *node)
{
    enum reduction reduction = node->arguments[0].reduction;
    return give_rule(planner, node, (struct rule){.kind = RULE_PARTIAL, .reduction = reduction});
}

static bool infer_shard(struct planner *planner, struct node *node)
{
    const struct value *sizes = &node->arguments[1];
    const struct value *order = &node->arguments[2];
    struct rule rule = {.kind = RULE_SHARD, .index = node->arguments[0].number.integer};
    if (sizes->kind != VALUE_NONE) {
        rule.sizes = read_integers(planner->arena, sizes);
        rule.size_count = sizes->count;
    }
    if (order->kind != VALUE_NONE) {
        rule.order = read_integers(planner->arena, order);
        rule.order_count = order->count;
    }
    return give_rule(planner, node, rule);
}

static bool read_corner(const struct value *list, int64_t *corner)
{
    if (list->kind != VALUE_LIST || list->count > MAX_DIMS)
        return false;
    for (size_t d = 0; d < list->count; d++) {
        if (list->items[d].kind != VALUE_NUMBER || list->items[d].number.is_real)
            return false;
        corner[d] = list->items[d].number.integer;
    }
    return true;
}

static bool infer_boxes(struct planner *planner, struct node *node)
{
    const struct value *offsets = &node->arguments[0];
    const struct value *sizes = &node->arguments[1];
    if (offsets->kind != VALUE_LIST || sizes->kind != VALUE_LIST ||
        offsets->count != sizes->count || offsets->count > MAX_RANKS)
        return fail(planner->error, ERROR_INVALID,
                    "offsets and sizes must be lists with one entry for each member");
    struct box *boxes = ARENA_ARRAY(planner->arena, struct box, sizes->count);
    for (size_t i = 0; i < sizes->count; i++) {
        if (!read_corner(&offsets->items[i], boxes[i].offset) ||
            !read_corner(&sizes->items[i], boxes[i].extent) ||
            offsets->items[i].count != sizes->items[i].count)
            return fail(
                planner->error, ERROR_INVALID,
                "the offset and the size of box %zu must each list one integer for each dim", i);
        boxes[i].dims = (int)sizes->items[i].count;
    }
    return give_rule(planner, node,
                     (struct rule){.kind = RULE_BOXES, .boxes = boxes, .box_count = sizes->count});
}

const struct op rules_ops[] = {
    {"on", {{"member", PARAMETER_INTEGER}}, infer_on},
    {"partial", {{"reduction", PARAMETER_REDUCTION, OPTIONAL, "sum"}}, infer_partial},
    {"shard",
     {{"dim", PARAMETER_INTEGER},
      {"sizes", PARAMETER_INTEGERS, KEYWORD},
      {"order", PARAMETER_INTEGERS, KEYWORD}},
     infer_shard},
    {"boxes", {{"offsets", PARAMETER_DATA}, {"sizes", PARAMETER_DATA}}, infer_boxes},
    {NULL},
};
