/* A placement as a user writes it: a rule for each axis of the mesh, or one for the whole group.
 * Rules borrow their arrays. placement.h turns them into boxes. */
#ifndef PROTO_TENSOR_PLACEMENT_RULES_H
#define PROTO_TENSOR_PLACEMENT_RULES_H

#include "proto/base/arena.h"
#include "proto/tensor/box.h"

struct rule {
    enum {
        RULE_AUTO,
        RULE_REPLICATE,
        RULE_ON,
        RULE_SHARD,
        RULE_BOXES,
        RULE_PARTIAL,
    } kind;
    enum reduction reduction;
    int64_t index;                /* the member of `on`, or the dim of `shard` */
    const int64_t *sizes, *order; /* NULL unless given */
    size_t size_count, order_count;
    const struct box *boxes;
    size_t box_count;
};

struct rules {
    bool per_axis;
    int count;
    struct rule rule[MAX_MESH_AXES];
};

bool rules_are_auto(const struct rules *rules);
const char *rules_text(struct arena *arena, const struct rules *rules);

#endif
