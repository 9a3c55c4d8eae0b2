/* Where the parts of a tensor are in a group: a box for each member.
 *
 * Members with the same box form a cell, and the cells tile the tensor. Each member of a cell
 * holds one of its terms: those with the same term are replicas, and the cell's value is the
 * reduction of its terms. Chunks, meshes, sizes and explicit boxes are only ways to write this.
 *
 * Placements are immutable once finished, and live in the arena that they were made in. */
#ifndef PROTO_TENSOR_PLACEMENT_H
#define PROTO_TENSOR_PLACEMENT_H

#include "proto/base/arena.h"
#include "proto/tensor/box.h"

/* Members are in row-major order. A group with no mesh has one axis. */
struct mesh {
    int axes;
    int extent[MAX_MESH_AXES];
};

struct shard {
    struct box box;
    int term; /* from 0, with no gaps in a cell */
    int cell; /* -1 if the box is empty */
};

struct cell {
    const struct box *box;
    int terms;
    int count;
    const int *members; /* ascending */
};

struct placement {
    int size;
    enum reduction reduction;
    struct shard *shards;
    int cell_count;
    struct cell *cells;
    bool partial;     /* some cell has more than one term */
    const char *text; /* as a user wrote it; NULL if it was derived */
};

/* A placement as it is written: a rule for each axis of the mesh, or one for the whole group. */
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
int mesh_coordinate(const struct mesh *mesh, int member, int axis);

/* To derive a placement: create it, set each shard's box and term, and finish it. */
struct placement *placement_create(struct arena *arena, int size, enum reduction reduction);
const struct placement *placement_finish(struct arena *arena, struct placement *placement);
/* The same boxes, with every term's holder as a replica. */
const struct placement *placement_without_terms(struct arena *arena,
                                                const struct placement *placement);
const struct placement *placement_copy(struct arena *arena, const struct placement *placement);
/* Whether the same members hold the same things. */
bool placement_equal(const struct placement *a, const struct placement *b);
/* For cells that are known either to cover the shape or not to overlap: whether they do both. */
bool placement_tiles(const struct placement *placement, const struct shape *shape);

/* NULL if the rules, which are not `auto`, do not suit the shape or the mesh. */
const struct placement *placement_from_rules(struct arena *arena, const struct rules *rules,
                                             const struct shape *shape, const struct mesh *mesh,
                                             struct error *error);
/* For one rule that is known to suit. */
const struct placement *placement_from_rule(struct arena *arena, struct rule rule,
                                            const struct shape *shape, const struct mesh *mesh);
/* Finds a rule for each axis of `mesh` that gives this placement, if there is one. */
bool placement_to_rules(struct arena *arena, const struct placement *placement,
                        const struct shape *shape, const struct mesh *mesh, struct rules *rules);
/* The plainest way to write it. */
const char *placement_text(struct arena *arena, const struct placement *placement,
                           const struct shape *shape, const struct mesh *mesh);
const char *rules_text(struct arena *arena, const struct rules *rules);

#endif
