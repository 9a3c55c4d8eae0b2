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
#include "proto/tensor/placement_rules.h"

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

int mesh_coordinate(const struct mesh *mesh, int member, int axis);

/* To derive a placement: create it, set each shard's box and term, and finish it. */
struct placement *placement_create(struct arena *arena, int size, enum reduction reduction);
const struct placement *placement_finish(struct arena *arena, struct placement *placement);
/* Returns a placement of the same boxes, with every term's holder as a replica. */
const struct placement *placement_without_terms(struct arena *arena,
                                                const struct placement *placement);
const struct placement *placement_copy(struct arena *arena, const struct placement *placement);
/* Returns whether each member holds the same box and term in both. */
bool placement_equal(const struct placement *a, const struct placement *b);
/* Returns whether the cells cover the shape without overlap. It only compares volumes, so the
 * caller must know that one of those two conditions holds. */
bool placement_tiles(const struct placement *placement, const struct shape *shape);

/* Returns NULL if the rules, which must not be `auto`, do not suit the shape or the mesh. */
const struct placement *placement_from_rules(struct arena *arena, const struct rules *rules,
                                             const struct shape *shape, const struct mesh *mesh,
                                             struct error *error);
/* Applies one rule, which must suit the shape and the mesh. */
const struct placement *placement_from_rule(struct arena *arena, struct rule rule,
                                            const struct shape *shape, const struct mesh *mesh);
/* Finds a rule for each axis of `mesh` that gives this placement, if there is one. */
bool placement_to_rules(struct arena *arena, const struct placement *placement,
                        const struct shape *shape, const struct mesh *mesh, struct rules *rules);
/* Returns the placement as its user wrote it, or else in the plainest rules that give it. */
const char *placement_text(struct arena *arena, const struct placement *placement,
                           const struct shape *shape, const struct mesh *mesh);

#endif
