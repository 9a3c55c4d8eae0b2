#include "proto/tensor/placement_rules.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool rules_are_auto(const struct rules *rules)
{
    return !rules->per_axis && rules->rule[0].kind == RULE_AUTO;
}

static const char *list_text(struct arena *arena, const int64_t *items, size_t count)
{
    char *text = arena_allocate(arena, count + 1, sizeof "-9223372036854775808, ");
    char *end = stpcpy(text, "[");
    for (size_t i = 0; i < count; i++)
        end += sprintf(end, "%s%" PRId64, i ? ", " : "", items[i]);
    *end = ']';
    return text;
}

static const char *joined(struct arena *arena, const char **items, size_t count)
{
    size_t size = sizeof "[]";
    for (size_t i = 0; i < count; i++)
        size += strlen(items[i]) + 2;
    char *text = arena_allocate(arena, 1, size);
    char *end = stpcpy(text, "[");
    for (size_t i = 0; i < count; i++)
        end = stpcpy(stpcpy(end, i ? ", " : ""), items[i]);
    *end = ']';
    return text;
}

static const char *boxes_text(struct arena *arena, const struct box *boxes, size_t count)
{
    const char **offsets = ARENA_ARRAY(arena, const char *, count);
    const char **sizes = ARENA_ARRAY(arena, const char *, count);
    for (size_t i = 0; i < count; i++) {
        offsets[i] = list_text(arena, boxes[i].offset, boxes[i].dims);
        sizes[i] = list_text(arena, boxes[i].extent, boxes[i].dims);
    }
    return arena_format(arena, "boxes(offsets=%s, sizes=%s)", joined(arena, offsets, count),
                        joined(arena, sizes, count));
}

static const char *rule_text(struct arena *arena, const struct rule *rule)
{
    switch (rule->kind) {
    case RULE_AUTO:
        return "auto";
    case RULE_REPLICATE:
        return "replicate";
    case RULE_ON:
        return arena_format(arena, "on(%" PRId64 ")", rule->index);
    case RULE_PARTIAL:
        return arena_format(arena, "partial(%s)", reduction_name(rule->reduction));
    case RULE_BOXES:
        return boxes_text(arena, rule->boxes, rule->box_count);
    default:
        return arena_format(arena, "shard(%" PRId64 "%s%s%s%s)", rule->index,
                            rule->sizes ? ", sizes=" : "",
                            rule->sizes ? list_text(arena, rule->sizes, rule->size_count) : "",
                            rule->order ? ", order=" : "",
                            rule->order ? list_text(arena, rule->order, rule->order_count) : "");
    }
}

const char *rules_text(struct arena *arena, const struct rules *rules)
{
    const char *entries[MAX_MESH_AXES] = {""};
    for (int axis = 0; axis < rules->count; axis++)
        entries[axis] = rule_text(arena, &rules->rule[axis]);
    return rules->per_axis ? joined(arena, entries, rules->count) : entries[0];
}
