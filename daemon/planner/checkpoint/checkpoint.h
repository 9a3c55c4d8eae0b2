/* Plans that read and write checkpoints. Each function gives NULL or false if it refuses. */
#ifndef DAEMON_PLANNER_CHECKPOINT_CHECKPOINT_H
#define DAEMON_PLANNER_CHECKPOINT_CHECKPOINT_H

#include "daemon/planner/plan/plan.h"

/* `readers` says, for each rank, whether it can see the files. */
struct plan *plan_load(const struct world *world, const Wire__Load *load,
                       const Wire__Manifest *manifest, const bool *readers, struct error *error);

/* Says in which file of a checkpoint each tensor goes, and at which offset. */
struct save_layout {
    Wire__Staging *staging;
    const char *const *names; /* the tensors' names in SCOPE_JOB */
    size_t count;
    size_t *file;
    int64_t *offset;
};

bool save_layout_make(struct arena *arena, const struct world *world, const Wire__Save *save,
                      uint64_t token, struct save_layout *layout, struct error *error);
/* `writers` says, for each rank, whether it can write in the staging folder. Member 0 can. */
struct plan *plan_save(const struct world *world, const struct save_layout *layout,
                       const bool *writers, struct error *error);

#endif
