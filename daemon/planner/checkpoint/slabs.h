/* What load and save share: dividing a checkpoint's bytes among the ranks that can reach its files.
 *
 * A shard that is one run of a file goes straight to or from it. Anything else passes through
 * slabs: runs of bounded size, on whichever rank has done least so far. */
#ifndef DAEMON_PLANNER_CHECKPOINT_SLABS_H
#define DAEMON_PLANNER_CHECKPOINT_SLABS_H

#include "daemon/planner/traffic/reshard.h"

enum {
    /* One read or write is at most this large, so that a job's progress shows. */
    MAX_FILE_STEP_BYTES = 64 << 20
};

struct slabs {
    struct builder *builder;
    const bool *has_files; /* these three are by rank */
    int64_t *load;         /* the bytes read or written so far */
    int64_t *held;         /* the bytes in slabs, since the last crowded one */
};

struct slab {
    struct box box;
    uint32_t rank;
    bool crowded; /* the rank's earlier slabs must be finished with first */
};

struct slabs slabs_create(struct builder *builder, const bool *has_files);
/* Whether every shard is one run of the tensor's bytes. */
bool placement_has_runs(const struct placement *placement, const struct shape *shape);
/* Gives the least loaded member of `cell` that can reach the files, or -1. If `cell` is NULL, it
 * looks at the whole group. */
int slabs_idlest(const struct slabs *slabs, const struct group *group, const struct cell *cell);
/* Gives the next slab of a run, from the position `start` in the tensor up to `end` at most. If the
 * slab is crowded, the count of held bytes starts again with it. */
struct slab slabs_next(struct slabs *slabs, const struct group *group, const struct shape *shape,
                       int64_t start, int64_t end, int64_t element_bytes);

#endif
